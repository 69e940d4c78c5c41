"""The batch size, the length of training, the learning rate at each step, and early stopping."""

import math

from ..errors import InputError
from ..features.schema import FeatureSchema
from ..spec import Spec
from ..spec.feasibility import resolve_monitor
from ..spec.train import Train
from ..tasks import all_metrics
from .history import TrainingHistory

_DEFAULT_WARMUP_STEPS = 20
_MAX_DEFAULT_WARMUP_EPOCHS = 5
_EXAMPLE_BUDGET = 6_000_000  # the default model takes about a minute for these on two cores
_MIN_DEFAULT_EPOCHS = 20
_MAX_DEFAULT_EPOCHS = 100
_MIN_DEFAULT_STEPS = 500  # with very few steps in an epoch, this allows more epochs
_DEFAULT_PATIENCE_ROUNDS = 5
_DEFAULT_PATIENCE_EPOCHS = 2  # the average of the weights makes the validation curve smooth
_MIN_DEFAULT_PATIENCE_STEPS = 100  # a few steps without improvement may be no more than noise
_MIN_DEFAULT_GAIN = 0.001  # of the loss: a smaller gain is not worth waiting for
_MANY_FEATURES = 128
_FEW_ROWS_PER_FEATURE = 100


def is_short_and_wide(schema: FeatureSchema) -> bool:
    """Says whether a model would memorise the table within a few passes."""
    features = len(schema.numeric)
    is_short = schema.rows < _FEW_ROWS_PER_FEATURE * features
    return features > _MANY_FEATURES and is_short and not schema.view.is_sequence


def default_batch_size(example_count: int, is_small: bool) -> int:
    """Returns the power of two from 64 to 1,024 nearest to twice the examples' square root.

    Smaller batches spend most of a step on the weights, and larger ones need more passes.
    A small batch is a quarter of that. It suits windows, each of which is many rows' worth of
    work, and a short and wide table, whose few passes would have too few steps.
    """
    factor = 0.5 if is_small else 2
    exponent = round(math.log2(factor * math.sqrt(max(example_count, 1))))
    return 2 ** min(max(exponent, 6), 10)


def default_epochs(steps_per_epoch: int, batch_size: int) -> int:
    most_epochs = max(_MAX_DEFAULT_EPOCHS, _MIN_DEFAULT_STEPS // steps_per_epoch)
    affordable_epochs = _EXAMPLE_BUDGET // (steps_per_epoch * batch_size)
    return min(max(affordable_epochs, _MIN_DEFAULT_EPOCHS), most_epochs)


def count_warmup_steps(settings: Train, steps_per_epoch: int) -> int:
    if settings.federated:
        return 0
    if settings.warmup_steps is not None:
        return settings.warmup_steps
    return min(_DEFAULT_WARMUP_STEPS, _MAX_DEFAULT_WARMUP_EPOCHS * steps_per_epoch)


# Torch's schedulers keep state, which would tie a checkpoint to its learning rate and schedule,
# and federated clients get a new optimizer each round. A function of the step suits both.
def learning_rate_at(step: int, settings: Train, steps_per_epoch: int) -> float:
    warmup_steps = count_warmup_steps(settings, steps_per_epoch)
    if step < warmup_steps:
        return settings.learning_rate * (step + 1) / warmup_steps
    steps_since_warmup = step - warmup_steps
    if settings.schedule == "exponential":
        return settings.learning_rate * settings.decay ** (steps_since_warmup / steps_per_epoch)
    if settings.schedule == "cosine":
        total_steps = (settings.epochs or 0) * steps_per_epoch
        decay_steps = max(total_steps - warmup_steps, 1)
        angle = math.pi * steps_since_warmup / decay_steps
        return settings.learning_rate * (1 + math.cos(angle)) / 2
    return settings.learning_rate


class EarlyStopping:
    """Applies `train.monitor`, `train.patience` and `train.tolerance`.

    It keeps no state of its own and reads the history, so a resumed run stops at the same epoch.
    """

    def __init__(self, spec: Spec) -> None:
        self.monitor = resolve_monitor(spec)
        metric = self.monitor.rpartition("/")[2]
        self._lower_is_better = metric == "loss" or all_metrics()[metric].lower_is_better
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
            if epoch.monitor_value < best_value - self._tolerance(epoch.monitor_value):
                best_value = epoch.monitor_value
                epochs_without_improvement = 0
            elif epoch.step >= warmup_steps:  # earlier steps may be too small to improve anything
                epochs_without_improvement += 1
        epochs_since_reset = len(history.epochs) - history.patience_reset_at
        return min(epochs_without_improvement, epochs_since_reset) >= self._patience(
            steps_per_epoch
        )

    def _tolerance(self, monitor_value: float) -> float:
        settings = self._settings
        if settings.tolerance or settings.patience or settings.federated or self.monitor != "loss":
            return settings.tolerance
        return _MIN_DEFAULT_GAIN * abs(monitor_value)

    def _patience(self, steps_per_epoch: int) -> int:
        if self._settings.patience:
            return self._settings.patience
        if self._settings.federated:
            return _DEFAULT_PATIENCE_ROUNDS
        epochs_for_min_steps = math.ceil(_MIN_DEFAULT_PATIENCE_STEPS / steps_per_epoch)
        return max(_DEFAULT_PATIENCE_EPOCHS, epochs_for_min_steps)
