"""From the splits to stored weights."""

import torch

from ...core.documents import seed_from
from ...core.errors import Failure
from ...core.features.splits import Splits
from ...core.runs.outputs import Draft
from ...core.runs.step import Step
from ...core.spec import Spec
from .course import Training
from .device import require_compilers
from .distributed.ranks import ALONE, Ranks
from .federated.rounds import Federation
from .federated.simulation import SimulatedClients
from .feed import Feed
from .learner import Learner
from .loop import Trainer
from .loss import Loss
from .order import Order


def train_model(step: Step, order: Order, draft: Draft, ranks: Ranks = ALONE) -> None:
    try:
        _train_model(step, order, draft, ranks)
    except torch.OutOfMemoryError as error:
        raise Failure(
            "The GPU ran out of memory. Lower train.batch_size or the model's size. Torch said: "
            + str(error).partition("\n")[0][:300]
        ) from None


def _train_model(step: Step, order: Order, draft: Draft, ranks: Ranks) -> None:
    spec, splits = step.spec, Splits(step.store, order.splits)
    training = Training(step, order, draft, ranks)
    if spec.train.epochs == 0:
        pass
    elif spec.train.federated:
        clients = SimulatedClients(splits, training.predictor, spec, training.device)
        Federation(training, clients, spec.train).fit()
    else:
        draft.summary = _train_centrally(training, splits, spec)
    if ranks.leads:
        training.finish()


def _train_centrally(training: Training, splits: Splits, spec: Spec) -> dict[str, object]:
    device, ranks, start = training.device, training.ranks, training.start
    if spec.train.compile:
        require_compilers(device)
    feed = Feed(splits, training.predictor.layout, spec, device, ranks)
    settings = spec.train.model_copy(update={"epochs": feed.epochs})
    loss = Loss(spec.targets).to(device)
    learner = Learner(training.predictor.to(device), loss, settings, feed.batch_size, ranks)
    if start:
        learner.restore(start.tensors, same_optimizer=start.header.optimizer == settings.optimizer)
    steps_before = training.progress.step
    if not ranks.leads:  # or all would drop out the same units
        torch.manual_seed(seed_from(settings.seed, ranks.rank, steps_before))
    trainer = Trainer(training, learner, feed, settings)
    trainer.fit()
    examples = (training.progress.step - steps_before) * feed.batch_size
    return {
        "precision": str(learner.precision).removeprefix("torch."),
        "streamed": feed.is_streamed,
        "batch_size": feed.batch_size,
        "examples_per_second": examples and round(examples / trainer.seconds),
    }
