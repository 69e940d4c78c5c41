"""A training session is one member's progress. Centralised and federated training share it."""

import math
import time
from typing import NoReturn

import torch
from torch import Tensor

from ..documents import fingerprint
from ..errors import Failure, InputError
from ..nn.defaults import with_defaults
from ..nn.predictor import Predictor
from ..progress import emit
from .devices import Ranks
from .history import EpochRecord, StreamPosition, TrainingHistory
from .member import Checkpoint, Member, TrainingState, add_prefix, select_prefix
from .pruning import Pruned
from .schedule import EarlyStopping, count_warmup_steps
from .warm_start import CannotWarmStart, warm_start_from_parent


class TrainingSession:
    """Builds the model, records each epoch with its checkpoint, and remembers the best weights.

    The model starts from a checkpoint if there is one, else from the member's parent if a warm
    start is possible and `cold` is not set, and else from random weights.
    """

    def __init__(
        self, member: Member, data_digest: str, device: torch.device, ranks: Ranks, cold: bool
    ) -> None:
        self.member = member
        self.device = device
        self.ranks = ranks
        self.early_stopping = EarlyStopping(member.spec)
        self.warnings: list[str] = []
        self._settings = settings = member.spec.train
        self._best_weights: dict[str, Tensor] = {}
        self._state = TrainingState(
            model=with_defaults(member.spec.model, member.schema),
            optimizer=settings.optimizer,
            monitor=self.early_stopping.monitor,
            stream_fingerprint=fingerprint(
                data_digest, settings.batch_size, settings.memory, device.type
            ),
            history=TrainingHistory(),
        )
        torch.manual_seed(member.seed)
        self.resumed_from = member.checkpoints.open(cold)
        if self.resumed_from:
            self.predictor = self._resume(self.resumed_from)
        else:
            predictor = None if cold else self._try_warm_start()
            self.predictor = predictor or Predictor(self._state.model, member.schema)

    @property
    def history(self) -> TrainingHistory:
        return self._state.history

    @property
    def is_warm_started(self) -> bool:
        return self._state.feature_schema is not None

    def _resume(self, checkpoint: Checkpoint) -> Predictor:
        """Takes over a checkpoint's history, and builds its model for the trainer to restore."""
        state, saved = self._state, checkpoint.state
        state.model = saved.model
        state.feature_schema = saved.feature_schema
        if state.feature_schema:
            state.feature_schema.copy_missing_rules(self.member.schema)
        state.history = saved.history
        if saved.stream_fingerprint != state.stream_fingerprint:
            # The saved position refers to other batches, so the next pass over the data begins.
            self.history.position = StreamPosition(data_pass=saved.history.position.data_pass + 1)
        self._best_weights = select_prefix(checkpoint.tensors, "best")
        unit = "round" if self.history.rounds else "step"
        emit("note", f"resumed at {unit} {self.history.step:,}")
        return Predictor(saved.model, saved.feature_schema or self.member.schema)

    def _try_warm_start(self) -> Predictor | None:
        """Returns a model initialised from the parent, or None if training must start cold."""
        member = self.member
        if member.parent is None:
            return None
        try:
            predictor = warm_start_from_parent(member, self._state.model)
        except CannotWarmStart as cause:
            self.warnings.append(
                f"Training starts cold, because the weights of {member.parent.name} cannot be "
                f"reused: {cause}."
            )
            torch.manual_seed(member.seed)  # the attempt may have drawn random numbers
            return None
        self._state.model = predictor.model
        self._state.feature_schema = predictor.schema
        return predictor

    def should_stop_early(self) -> bool:
        """Raises Pruned instead, if training would go on but the member is a hopeless trial."""
        if self.early_stopping.should_stop(self.history):
            return True
        if self.member.pruner and self._is_warmed_up():
            try:
                self.member.pruner.check(self.history.epochs)
            except Pruned:
                self.member.checkpoints.close(self.history)
                raise
        return False

    def _is_warmed_up(self) -> bool:
        if not self.history.epochs:
            return False
        warmup_steps = count_warmup_steps(self._settings, self.history.steps_in_last_epoch())
        return self.history.epochs[-1].step >= warmup_steps

    def require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise InputError(
                f"The loss diverged by step {self.history.step:,}. Lower train.learning_rate "
                f"(currently {self._settings.learning_rate:g}), set train.clip_norm, or "
                "give unscaled features a `zscore` transform."
            )

    def record_epoch(
        self,
        number: int,
        learning_rate: float,
        train_loss: float,
        metrics: dict[str, float],
        candidate: Predictor,
        tensors: dict[str, Tensor],
    ) -> None:
        """Adds a validated epoch or round to the history, and saves a checkpoint."""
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
        if epoch is self.history.best_epochs(1)[0]:
            weights = candidate.state_dict().items()
            self._best_weights = {name: value.to("cpu", copy=True) for name, value in weights}
        self.save_checkpoint(tensors, ends_epoch=True)

    def save_checkpoint(self, tensors: dict[str, Tensor], ends_epoch: bool = False) -> None:
        checkpoint = Checkpoint(self._state, tensors | add_prefix(self._best_weights, "best"))
        self.member.checkpoints.save(checkpoint, ends_epoch)

    def stop(self) -> NoReturn:
        """Ends training after a stop signal, once the latest checkpoint is saved."""
        self.member.checkpoints.close(self.history)
        raise Failure("Training was stopped, and its checkpoint is saved. Run again to resume.")

    def best_predictor(self) -> Predictor:
        """Returns the model with the weights of the best epoch."""
        if not self._best_weights:
            raise InputError(
                "The checkpoint has no validated weights, and no rounds are left to train. Raise "
                "train.federated.rounds."
            )
        self.predictor.load_state_dict(self._best_weights)
        return self.predictor
