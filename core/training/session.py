"""A training session does what centralised and federated training have in common."""

import hashlib
import math
import time
from typing import NoReturn

import torch
from torch import Tensor

from ...components.train.checkpoints import (
    EVENTS_FILE,
    Checkpoint,
    CheckpointHeader,
    Checkpoints,
    add_prefix,
    encode_events,
    read_checkpoint,
    select_prefix,
)
from ...components.train.live_parent import choose_parent
from ...components.train.request import TrainRequest
from ..documents import fingerprint
from ..errors import Failure, InputError
from ..features.schema import SCHEMA_FILE, FeatureSchema
from ..nn.defaults import unused_model_settings, with_defaults
from ..nn.predictor import WEIGHTS_FILE, Predictor
from ..progress import emit
from ..runs.checkpoint_paths import model_fingerprint, require_resumable
from ..runs.outputs.model import EpochRecord, TrainingSummary
from ..runs.outputs.split_reader import Splits
from ..runs.outputs.step_output import PendingOutput
from ..runs.step_context import StepContext
from .batches import StreamPosition
from .devices import SINGLE_PROCESS, Ranks, choose_device, prepare_process
from .history import EarlyStopping, TrainingHistory
from .validation import calibrate_intervals
from .warm_start import CannotWarmStart, warm_start_from_live


class TrainingSession:
    """Builds the model, records each epoch with its checkpoints, and writes the best weights.

    The model starts from a checkpoint if there is one, else from the live model if a warm start
    is possible and `cold` is not set, and else from random weights.
    """

    def __init__(
        self,
        step: StepContext,
        request: TrainRequest,
        pending: PendingOutput,
        ranks: Ranks = SINGLE_PROCESS,
        cold: bool = False,
    ) -> None:
        settings = step.spec.train
        self._step = step
        self._pending = pending
        self.ranks = ranks
        self.device = choose_device(settings.device, request.gpus)
        self.early_stopping = EarlyStopping(step.spec)
        prepare_process()
        self._splits = Splits(step.store, request.splits)
        # Models that start from other weights make a better average.
        self._seed = settings.seed + (request.stats.fold.number if request.stats.fold else 0)
        torch.manual_seed(self._seed)
        schema = request.stats.load_schema(step.store)
        self._stats = request.stats.load_stats(step.store)
        self.checkpoints = Checkpoints(step, request.key, is_writer=ranks.is_main, cold=cold)
        self._header = self._new_header(request, schema)
        self._best_weights: dict[str, Tensor] = {}
        self.resumed_from = self._find_checkpoint(schema)
        if self.resumed_from:
            self.predictor = self._resume(self.resumed_from, schema)
        else:
            predictor = None if cold else self._try_warm_start(request, schema)
            self.predictor = predictor or Predictor(self._header.model, schema)

    @property
    def history(self) -> TrainingHistory:
        return self._header.history

    @property
    def is_warm_started(self) -> bool:
        return self._header.feature_schema is not None

    def _new_header(self, request: TrainRequest, schema: FeatureSchema) -> CheckpointHeader:
        spec = self._step.spec
        settings = spec.train
        return CheckpointHeader(
            run=self._step.snapshot.run,
            model_fingerprint=model_fingerprint(spec, schema),
            model=with_defaults(spec.model, schema, on_gpu=self.device.type == "cuda"),
            optimizer=settings.optimizer,
            monitor=self.early_stopping.monitor,
            stream_fingerprint=fingerprint(
                request.splits.digest, settings.batch_size, settings.memory, self.device.type
            ),
            history=TrainingHistory(),
        )

    def _find_checkpoint(self, schema: FeatureSchema) -> Checkpoint | None:
        """Returns an earlier attempt's checkpoint, or else the one that `train.resume` names."""
        if checkpoint := self.checkpoints.load_latest():
            return checkpoint
        if self._step.snapshot.resume is None:
            return None
        require_resumable(self._step.snapshot.resume, self._step.spec, schema)
        checkpoint = read_checkpoint(self._step.snapshot.resume)
        # That run may have stopped early, and would otherwise stop again at once.
        history = checkpoint.header.history
        history.patience_reset_at = len(history.epochs)
        return checkpoint

    def _resume(self, checkpoint: Checkpoint, schema: FeatureSchema) -> Predictor:
        """Takes over a checkpoint's history, and builds its model for the trainer to restore."""
        header, saved = self._header, checkpoint.header
        header.model = saved.model
        header.feature_schema = saved.feature_schema
        if header.feature_schema:
            header.feature_schema.copy_missing_rules(schema)
        header.history = saved.history
        if saved.stream_fingerprint != header.stream_fingerprint:
            # The saved position refers to other batches, so the next pass over the data begins.
            self.history.position = StreamPosition(data_pass=saved.history.position.data_pass + 1)
        self._best_weights = select_prefix(checkpoint.tensors, "best")
        unit = "round" if self.history.rounds else "step"
        emit("note", f"resumed at {unit} {self.history.step:,}")
        return Predictor(saved.model, saved.feature_schema or schema)

    def _try_warm_start(self, request: TrainRequest, schema: FeatureSchema) -> Predictor | None:
        """Returns a model initialised from the live one, or None if training must start cold."""
        step = self._step
        if not choose_parent(step, request.stats):
            return None
        on_gpu = self.device.type == "cuda"
        try:
            predictor = warm_start_from_live(step, schema, self._stats, on_gpu, request.stats.fold)
        except CannotWarmStart as cause:
            self._pending.warnings.append(
                f"Training starts cold, because the weights of version "
                f"{step.snapshot.live_version} cannot be reused: {cause}."
            )
            torch.manual_seed(self._seed)  # the attempt may have drawn random numbers
            return None
        self._header.model = predictor.model
        self._header.feature_schema = predictor.schema
        return predictor

    def warn(self, text: str) -> None:
        if text not in self._pending.warnings:  # a warm and a cold start share their output
            self._pending.warnings.append(text)

    def should_stop_early(self) -> bool:
        return self.early_stopping.should_stop(self.history)

    def require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise InputError(
                f"The loss diverged by step {self.history.step:,}. Lower train.learning_rate "
                f"(currently {self._step.spec.train.learning_rate:g}), set train.clip_norm, or "
                "give unscaled features a `zscore` transform."
            )

    def record_epoch(
        self,
        number: int,
        learning_rate: float,
        train_loss: float,
        metrics: dict[str, float],
        candidate: Predictor,
        state: dict[str, Tensor],
    ) -> None:
        """Adds a validated epoch or round to the history, and updates the stored checkpoints."""
        self.require_finite(metrics["loss"])
        epoch = EpochRecord(
            number=number,
            step=self.history.step,
            learning_rate=learning_rate,
            train_loss=train_loss,
            validation=metrics,
            monitor_value=self.early_stopping.monitor_value(metrics),
            ended=time.time(),
        )
        self.history.epochs.append(epoch)
        best_epochs = self.history.best_epochs(self._step.spec.train.keep_best)
        if epoch is best_epochs[0]:
            weights = candidate.state_dict().items()
            self._best_weights = {name: value.to("cpu", copy=True) for name, value in weights}
        self._queue_tensorboard_log()
        self.save_checkpoint(state, best_epoch=number if epoch in best_epochs else None)
        self.checkpoints.keep_only_epochs([best.number for best in best_epochs])

    def save_checkpoint(self, state: dict[str, Tensor], best_epoch: int | None = None) -> None:
        tensors = state | add_prefix(self._best_weights, "best")
        self.checkpoints.save(Checkpoint(self._header, tensors), best_epoch)

    def stop(self) -> NoReturn:
        """Ends the step after a stop signal, once the latest checkpoint is in the store."""
        self.checkpoints.flush()
        raise Failure("Training was stopped, and its checkpoint is saved. Run again to resume.")

    def _queue_tensorboard_log(self) -> None:
        self.checkpoints.queue_file(f"tensorboard/{EVENTS_FILE}", encode_events(self.history))

    def finish(self) -> TrainingSummary:
        """Writes the best epoch's weights to the step's output, and returns the summary."""
        if not self._best_weights:
            raise InputError(
                "The checkpoint has no validated weights, and no rounds are left to train. Raise "
                "train.federated.rounds."
            )
        pending, history = self._pending, self.history
        for target in self._step.spec.tasks:
            if missing := self._stats.columns[target].missing:
                pending.warnings.append(f"{target}: {missing:,} train rows have no label.")
        pending.warnings += unused_model_settings(self._step.spec.model, self.predictor.schema)
        self.predictor.load_state_dict(self._best_weights)
        if self.predictor.schema.interval_targets:
            calibrate_intervals(self.predictor.cpu().eval(), self._splits, self._step.spec)
        weights = self.predictor.to_bytes()
        pending.write(WEIGHTS_FILE, weights)
        pending.write(SCHEMA_FILE, self.predictor.schema.to_bytes())
        pending.content_hash = hashlib.sha256(weights).hexdigest()
        self._queue_tensorboard_log()
        self.checkpoints.flush()
        return TrainingSummary(
            model=self._header.model,
            weights_hash=pending.content_hash,
            device=self.device.type,
            processes=self.ranks.size,
            warm_started=self.is_warm_started,
            unit="round" if history.rounds else "epoch",
            epochs=(history.rounds or history.epochs)[-1].number,
            best_epoch=history.best_epochs(1)[0].number,
            history=history.epochs,
            rounds=history.rounds,
            checkpoints=self.checkpoints.folder,
        )
