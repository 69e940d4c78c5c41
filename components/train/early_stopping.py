"""Early stopping ends training once the monitored validation metric stops improving."""

import math

from ...core.errors import InputError, did_you_mean
from ...core.spec import Spec
from ...core.spec.evaluation import LOWER_IS_BETTER, metric_names
from .history import TrainingHistory


class EarlyStopping:
    """Applies `train.monitor`, `train.patience` and `train.tolerance`.

    It keeps no state of its own and reads the history, so a resumed run stops at the same epoch.
    """

    def __init__(self, spec: Spec) -> None:
        self.monitor = _resolve_monitor(spec)
        self._lower_is_better = self.monitor.rpartition("/")[2] in LOWER_IS_BETTER
        self._patience = spec.train.patience
        self._tolerance = spec.train.tolerance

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
        best_value = math.inf
        epochs_without_improvement = 0
        for epoch in history.epochs:
            if epoch.monitor_value < best_value - self._tolerance:
                best_value = epoch.monitor_value
                epochs_without_improvement = 0
            else:
                epochs_without_improvement += 1
        epochs_since_reset = len(history.epochs) - history.patience_reset_at
        return min(epochs_without_improvement, epochs_since_reset) >= self._patience


def _resolve_monitor(spec: Spec) -> str:
    """Returns the key that `train.monitor` has among the validation metrics."""
    keys = {}
    for name, (column, metric) in metric_names(spec.tasks).items():
        if metric != "user_auc":  # validation does not compute it
            keys[name] = f"{column}/{metric}"
    keys["loss"] = "loss"
    monitor = spec.train.monitor
    if monitor not in keys:
        raise InputError(
            f"train.monitor: there is no metric {monitor!r}. {did_you_mean(monitor, keys)}"
        )
    return keys[monitor]
