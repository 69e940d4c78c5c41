"""How any training begins and ends: afresh, from the live model, or from a checkpoint."""

import hashlib
import math
import time
from typing import NoReturn

import torch
from torch import Tensor

from ...core.documents import fingerprint
from ...core.errors import Failure, InputError
from ...core.features.schema import SCHEMA_FILE, FeatureSchema
from ...core.features.stats import Stats
from ...core.models.defaults import with_defaults
from ...core.models.predictor import WEIGHTS_FILE, Predictor
from ...core.outputs.model import EpochRecord, TrainingSummary
from ...core.outputs.step_output import PendingOutput
from ...core.progress import emit
from ...core.runs.step_context import StepContext
from .batches import StreamPosition
from .checkpoints import Checkpoint, CheckpointHeader, Checkpoints, read_checkpoint
from .device import choose_device, prepare_process
from .distributed.ranks import SINGLE_PROCESS, Ranks
from .history import TrainingHistory
from .learner import with_prefix
from .request import TrainRequest
from .tensorboard import EVENTS_FILE, event_file
from .validation import Monitor
from .warm_start.parent import choose_parent
from .warm_start.weights import CannotWarmStart, warm_start_from_live


class TrainingSession:
    def __init__(
        self,
        step: StepContext,
        request: TrainRequest,
        pending: PendingOutput,
        ranks: Ranks = SINGLE_PROCESS,
    ) -> None:
        spec, settings = step.spec, step.spec.train
        self._step, self._pending, self.ranks = step, pending, ranks
        self.device, self.monitor = choose_device(settings.device, request.gpus), Monitor(spec)
        prepare_process()
        torch.manual_seed(settings.seed)
        schema = request.stats.load_schema(step.store)
        stats = request.stats.load_stats(step.store)
        for name in spec.tasks:
            if missing := stats.columns[name].missing:
                pending.warnings.append(f"{name}: {missing:,} train rows have no label.")
        self.checkpoints = Checkpoints(step, request.key, writes=ranks.is_main)
        stream = (request.splits.digest, settings.batch_size, settings.memory, self.device.type)
        self.header = header = CheckpointHeader(
            run=step.snapshot.run,
            fits=fingerprint(spec.name, spec.model, schema, bool(settings.federated)),
            model=with_defaults(spec.model, schema, on_gpu=self.device.type == "cuda"),
            optimizer=settings.optimizer,
            monitor=self.monitor.name,
            key=fingerprint(*stream),
            progress=TrainingHistory(),
        )
        self.start = self._checkpoint()
        if warm := None if self.start else self._warm_started(request, schema, stats):
            header.model, header.feature_schema = warm.model, warm.schema
        self.predictor = warm or Predictor(header.model, header.feature_schema or schema)
        self._best_weights = with_prefix(self.start.tensors, "best") if self.start else {}

    @property
    def progress(self) -> TrainingHistory:
        return self.header.progress

    def _checkpoint(self) -> Checkpoint | None:
        header, named = self.header, self._step.snapshot.resume
        if (start := self.checkpoints.interrupted()) is None:
            if named is None:
                return None
            start = read_checkpoint(named)
            # It may have stopped for want of progress, and deserves another try.
            start.header.progress.patient_from = len(start.header.progress.epochs)
        if start.header.fits != header.fits:
            raise InputError(
                "train.resume: that checkpoint is of another name, model, data or features. Resume "
                "with the spec and data that made it; only `train` settings may differ."
            )
        if start.header.monitor != header.monitor:
            raise InputError(
                f"train.resume: that checkpoint needs train.monitor: {start.header.monitor}."
            )
        header.model, header.feature_schema = start.header.model, start.header.feature_schema
        header.progress = progress = start.header.progress
        if start.header.key != header.key:  # its place in the stream means nothing here
            progress.position = StreamPosition(sweep=progress.position.sweep + 1)
        emit("note", f"resumed at {'round' if progress.rounds else 'step'} {progress.step:,}")
        return start

    def _warm_started(
        self, request: TrainRequest, schema: FeatureSchema, stats: Stats
    ) -> Predictor | None:
        snapshot = self._step.snapshot
        if not choose_parent(self._step, request.stats):
            return None
        try:
            return warm_start_from_live(
                self._step, schema, stats, on_gpu=self.device.type == "cuda"
            )
        except CannotWarmStart as cause:
            cold = f"Training starts cold. Version {snapshot.live_version} does not fit: {cause}."
            self._pending.warnings.append(cold)
            torch.manual_seed(snapshot.spec.train.seed)
            return None

    def should_stop_early(self) -> bool:
        settings = self._step.spec.train
        return self.progress.epochs_without_progress(settings.tolerance) >= settings.patience

    def require_finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            raise InputError(
                f"The loss diverged by step {self.progress.step:,}. Lower train.learning_rate, "
                f"now {self._step.spec.train.learning_rate:g}; set train.clip_norm; or scale "
                "features whose transform does not."
            )
        return loss

    def record(
        self,
        number: int,
        rate: float,
        train_loss: float,
        measured: dict[str, float],
        candidate: Predictor,
        state: dict[str, Tensor],
    ) -> None:
        """Notes a validation, and keeps the checkpoints that it calls for."""
        self.require_finite(measured["loss"])
        epoch = EpochRecord(
            number=number,
            step=self.progress.step,
            learning_rate=rate,
            train_loss=train_loss,
            validation=measured,
            monitor_value=self.monitor.monitor_value(measured),
            ended=time.time(),
        )
        self.progress.epochs.append(epoch)
        best = self.progress.best(self._step.spec.train.keep_best)
        if epoch is best[0]:
            weights = candidate.state_dict().items()
            self._best_weights = {name: value.to("cpu", copy=True) for name, value in weights}
        self._write_board()
        # `latest` comes last: if it is written, so is all that it counts on.
        self.save(state, *[f"epoch-{epoch.number}"] * (epoch in best))
        self.checkpoints.keep_only([f"epoch-{kept.number}" for kept in best])

    def save(self, state: dict[str, Tensor], *names: str) -> None:
        best = {f"best/{name}": value for name, value in self._best_weights.items()}
        self.checkpoints.save(Checkpoint(self.header, state | best), *names, "latest")

    def stop(self) -> NoReturn:
        """Ends the step after a stop signal, once the latest checkpoint is in the store."""
        self.checkpoints.flush()
        raise Failure("Training was stopped. Its checkpoint is saved: run again.")

    def _write_board(self) -> None:
        self.checkpoints.write(f"tensorboard/{EVENTS_FILE}", event_file(self.progress))

    def finish(self) -> TrainingSummary:
        if not self._best_weights:
            raise InputError(
                "That checkpoint is from before the first validation. Train on from it."
            )
        pending, progress = self._pending, self.progress
        self.predictor.load_state_dict(self._best_weights)
        weights = self.predictor.to_bytes()
        pending.write(WEIGHTS_FILE, weights)
        pending.write(SCHEMA_FILE, self.predictor.schema.to_bytes())
        pending.content_hash = hashlib.sha256(weights).hexdigest()
        self._write_board()
        self.checkpoints.flush()
        return TrainingSummary(
            model=self.header.model,
            weights_hash=pending.content_hash,
            device=self.device.type,
            processes=self.ranks.size,
            warm_started=self.header.feature_schema is not None,
            unit="round" if progress.rounds else "epoch",
            epochs=progress.epochs[-1].number,
            best_epoch=progress.best()[0].number,
            history=progress.epochs,
            rounds=progress.rounds,
            checkpoints=self.checkpoints.folder,
        )
