"""This module sets up centralised or federated training, runs it, and stores the best weights."""

import torch

from ...core.documents import seed_from
from ...core.errors import Failure
from ...core.nn.loss import Loss
from ...core.progress import emit
from ...core.runs.outputs.model import TrainingSummary
from ...core.runs.outputs.split_reader import Splits
from ...core.runs.outputs.step_output import PendingOutput
from ...core.runs.step_context import StepContext
from ...core.spec import Spec
from ...core.spec.feasibility import require_compilers
from ...core.training.batches import BatchStream
from ...core.training.devices import SINGLE_PROCESS, Ranks
from ...core.training.federated.rounds import FederatedTrainer
from ...core.training.federated.simulation import SimulatedClients
from ...core.training.fit import gain_of_cold_start, is_cold_start_kept, needs_cold_start_too
from ...core.training.learner import Learner
from ...core.training.loop import Trainer
from ...core.training.optimizer import count_warmup_steps
from ...core.training.session import TrainingSession
from .request import TrainRequest


def train_model(
    step: StepContext, request: TrainRequest, pending: PendingOutput, ranks: Ranks = SINGLE_PROCESS
) -> TrainingSummary:
    """Trains, and writes the best weights. With several processes, the main one calls this."""
    session, summary_fields = fit(step, request, pending, ranks)
    return session.finish().model_copy(update=summary_fields)


def fit(
    step: StepContext, request: TrainRequest, pending: PendingOutput, ranks: Ranks
) -> tuple[TrainingSession, dict[str, object]]:
    """Trains once, or both warm and cold. Returns the session to keep, and its summary fields."""
    session = TrainingSession(step, request, pending, ranks)
    summary_fields = _fit_session(step, request, session)
    if not needs_cold_start_too(step.spec.train, session):
        return session, summary_fields

    session.checkpoints.flush()
    emit("note", "training from a cold start too, to compare")
    cold_session = TrainingSession(step, request, pending, ranks, cold=True)
    cold_summary_fields = _fit_session(step, request, cold_session)
    gain = gain_of_cold_start(session, cold_session)
    change = f"{abs(gain):.1%} {'lower' if gain > 0 else 'higher'}"
    comparison = f"the cold start's validation loss is {change} than the warm start's"
    emit("note", comparison)
    if is_cold_start_kept(step.spec.train, session, gain):
        if step.spec.train.warm_start is True:
            pending.warnings.append(
                f"train.warm_start is true, but the cold start was kept, because {comparison}."
            )
        return cold_session, cold_summary_fields
    cold_session.checkpoints.flush()
    session.checkpoints.record_with_run()
    return session, summary_fields


def _fit_session(
    step: StepContext, request: TrainRequest, session: TrainingSession
) -> dict[str, object]:
    """Trains, and returns the fields of the summary that only centralised training has."""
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
        cause = str(error).partition("\n")[0][:300]
        raise Failure(
            "The GPU ran out of memory. Lower train.batch_size or the model's size. "
            f"Torch said: {cause}"
        ) from None


def _train_centrally(session: TrainingSession, splits: Splits, spec: Spec) -> dict[str, object]:
    device, ranks = session.device, session.ranks
    if spec.train.compile:
        require_compilers(on_gpu=device.type == "cuda")
    stream = BatchStream(splits, session.predictor.schema, spec, device, ranks)
    length = {"epochs": stream.epochs, "steps_per_epoch": stream.steps_per_epoch}
    settings = spec.train.model_copy(update=length)
    total_steps = stream.epochs * stream.steps_per_epoch
    if (settings.warmup_steps or 0) > total_steps:
        session.warn(
            f"Training has at most {total_steps:,} steps, so it ends within the warm-up and never "
            "reaches train.learning_rate. Lower train.warmup_steps."
        )
    warmup_steps = count_warmup_steps(settings, stream.steps_per_epoch)
    if settings.schedule != "constant" and warmup_steps >= total_steps:
        session.warn("train.schedule has no effect, because training ends within the warm-up.")
    loss = Loss(list(spec.output_targets.values())).to(device)
    learner = Learner(session.predictor.to(device), loss, settings, stream.batch_size, ranks)
    if checkpoint := session.resumed_from:
        same_optimizer = checkpoint.header.optimizer == settings.optimizer
        learner.load_state_dict(checkpoint.tensors, load_optimizer=same_optimizer)
    first_step = session.history.step
    if not ranks.is_main:  # otherwise every rank would draw the same dropout masks
        torch.manual_seed(seed_from(settings.seed, ranks.rank, first_step))

    trainer = Trainer(session, learner, stream, settings)
    trainer.fit()

    examples = (session.history.step - first_step) * stream.batch_size
    return {
        "precision": str(learner.precision).removeprefix("torch."),
        "streamed": stream.is_streamed,
        "batch_size": stream.batch_size,
        "examples_per_second": round(examples / trainer.train_seconds) if examples else 0,
    }
