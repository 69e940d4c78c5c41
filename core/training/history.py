"""The training history records how far training has come. Every checkpoint stores it."""

import math
from typing import Annotated

from pydantic import Field

from ..documents import Record, stored_as
from ..errors import InputError
from ..runs.outputs.model import EpochRecord, RoundRecord
from ..spec import Spec
from ..spec.evaluation import LOWER_IS_BETTER
from ..spec.feasibility import resolve_monitor
from .batches import StreamPosition
from .optimizer import count_warmup_steps

_DEFAULT_PATIENCE_EPOCHS = 5
_MIN_DEFAULT_PATIENCE_STEPS = 50  # a few steps without improvement may be no more than noise


class TrainingHistory(Record):
    """Holds the step counters, the position in the data, and each epoch's or round's results."""

    step: int = 0  # federated training counts rounds here
    step_in_epoch: int = 0
    position: StreamPosition = Field(default_factory=StreamPosition)
    epochs: list[EpochRecord] = []
    rounds: list[RoundRecord] = []
    #: Early stopping does not count this many first epochs against the patience.
    patience_reset_at: Annotated[int, stored_as("patient_from")] = 0
    #: After a warm start, this is the validation loss of the weights that training began with.
    initial_loss: float | None = None

    def steps_in_last_epoch(self) -> int:
        previous_end = self.epochs[-2].step if len(self.epochs) > 1 else 0
        return self.epochs[-1].step - previous_end

    def best_validation(self) -> dict[str, float]:
        """Returns the validation loss and metrics of the epoch whose weights are exported."""
        return self.best_epochs(1)[0].validation

    def best_epochs(self, count: int) -> list[EpochRecord]:
        """Returns the best epochs by the monitored metric, starting with the very best."""
        return sorted(self.epochs, key=lambda epoch: epoch.monitor_value)[:count]


class EarlyStopping:
    """Applies `train.monitor`, `train.patience` and `train.tolerance`.

    It keeps no state of its own and reads the history, so a resumed run stops at the same epoch.
    """

    def __init__(self, spec: Spec) -> None:
        self.monitor = resolve_monitor(spec)
        self._lower_is_better = self.monitor.rpartition("/")[2] in LOWER_IS_BETTER
        self._settings = spec.train

    def monitor_value(self, metrics: dict[str, float]) -> float:
        """Returns the monitored metric, negated if necessary so that lower is always better."""
        if self.monitor not in metrics:
            raise InputError(
                f"{self.monitor} is undefined on the validation users, perhaps because their "
                "labels have only one class. Set train.monitor: loss."
            )
        value = metrics[self.monitor]
        return value if self._lower_is_better else -value

    def should_stop(self, history: TrainingHistory) -> bool:
        if not history.epochs:
            return False
        steps_per_epoch = history.steps_in_last_epoch()
        warmup_steps = count_warmup_steps(self._settings, steps_per_epoch)
        best_value = math.inf
        epochs_without_improvement = 0
        for epoch in history.epochs:
            if epoch.monitor_value < best_value - self._settings.tolerance:
                best_value = epoch.monitor_value
                epochs_without_improvement = 0
            elif epoch.step >= warmup_steps:  # earlier steps may be too small to improve anything
                epochs_without_improvement += 1
        epochs_since_reset = len(history.epochs) - history.patience_reset_at
        return min(epochs_without_improvement, epochs_since_reset) >= self._patience(
            steps_per_epoch
        )

    def _patience(self, steps_per_epoch: int) -> int:
        if self._settings.patience:
            return self._settings.patience
        if self._settings.federated:
            return _DEFAULT_PATIENCE_EPOCHS
        epochs_for_min_steps = math.ceil(_MIN_DEFAULT_PATIENCE_STEPS / steps_per_epoch)
        return max(_DEFAULT_PATIENCE_EPOCHS, epochs_for_min_steps)
