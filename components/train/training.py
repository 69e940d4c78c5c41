"""From the splits to stored weights."""

import torch

from ...core.documents import seed_from
from ...core.errors import Failure
from ...core.outputs.model import TrainingSummary
from ...core.outputs.split_reader import Splits
from ...core.outputs.step_output import PendingOutput
from ...core.runs.step_context import StepContext
from ...core.spec import Spec
from .batches import BatchStream
from .device import require_compilers
from .distributed.ranks import SINGLE_PROCESS, Ranks
from .federated.rounds import FederatedTrainer
from .federated.simulation import SimulatedClients
from .learner import Learner
from .loop import Trainer
from .loss import Loss
from .request import TrainRequest
from .session import TrainingSession


def train_model(
    step: StepContext, request: TrainRequest, pending: PendingOutput, ranks: Ranks = SINGLE_PROCESS
) -> TrainingSummary:
    """Trains, and writes the best weights. With several processes, the main one calls this."""
    session = TrainingSession(step, request, pending, ranks)
    details = fit(step, request, session)
    return session.finish().model_copy(update=details)


def fit(step: StepContext, request: TrainRequest, session: TrainingSession) -> dict[str, object]:
    """Returns the fields of the summary that only centralised training has."""
    spec = step.spec
    splits = Splits(step.store, request.splits)
    if spec.train.epochs == 0:
        return {}
    try:
        if spec.train.federated:
            clients = SimulatedClients(splits, session.predictor, spec, session.device)
            FederatedTrainer(session, clients, spec.train).fit()
            return {}
        return _train_centrally(session, splits, spec)
    except torch.OutOfMemoryError as error:
        raise Failure(
            "The GPU ran out of memory. Lower train.batch_size or the model's size. Torch said: "
            + str(error).partition("\n")[0][:300]
        ) from None


def _train_centrally(training: TrainingSession, splits: Splits, spec: Spec) -> dict[str, object]:
    device, ranks, start = training.device, training.ranks, training.start
    if spec.train.compile:
        require_compilers(device)
    feed = BatchStream(splits, training.predictor.schema, spec, device, ranks)
    settings = spec.train.model_copy(update={"epochs": feed.epochs})
    loss = Loss(spec.targets).to(device)
    learner = Learner(training.predictor.to(device), loss, settings, feed.batch_size, ranks)
    if start:
        learner.restore(start.tensors, same_optimizer=start.header.optimizer == settings.optimizer)
    steps_before = training.progress.step
    if not ranks.is_main:  # or all would drop out the same units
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
