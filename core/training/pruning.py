"""Pruning gives up on a tuning trial that is unlikely to beat the best trial so far."""

from collections.abc import Sequence

from .history import EpochRecord

_MAX_LAG = 0.01  # behind the best trial after as many epochs, as a share of that trial's value
_MIN_EPOCHS_AHEAD = 2
_MIN_STEPS = 100  # fewer say little about a trial, and cost little

#: The monitored value after each epoch, signed so that lower is better.
Curve = list[float]


def curve_of(epochs: Sequence[EpochRecord]) -> Curve:
    return [epoch.monitor_value for epoch in epochs]


class Pruned(Exception):
    """Ends a trial's training. It leaves a checkpoint, but no model for a later run to reuse."""

    def __init__(self, epochs: int, gap: float) -> None:
        super().__init__(f"pruned after epoch {epochs}")
        self.gap = gap  # by how much it trailed the best trial's final value


class Pruner:
    """Compares one trial with the best one, fold by fold. It looks only at validation users."""

    def __init__(self, best_curves: list[Curve]) -> None:
        self._best_curves = best_curves  # one for each fold
        self._gaps: list[float] = []  # to the best trial, in each fold that is finished

    def finish_fold(self, epochs: Sequence[EpochRecord]) -> None:
        best = self._best_curves[len(self._gaps)]
        self._gaps.append(min(curve_of(epochs)) - min(best))

    def check(self, epochs: Sequence[EpochRecord]) -> None:
        """Raises Pruned if the fold in training, with those before it, leaves no hope."""
        if epochs[-1].step < _MIN_STEPS:
            return
        curve, best = curve_of(epochs), self._best_curves[len(self._gaps)]
        handicap = sum(self._gaps)
        if is_hopeless([value + handicap for value in curve], best):
            gap = (min(curve) + handicap - min(best)) / (len(self._gaps) + 1)
            raise Pruned(len(curve), gap)


def is_hopeless(curve: Curve, best: Curve) -> bool:
    """A trial is hopeless if it lags well behind the best, or gains too slowly to catch up."""
    count, value, target = len(curve), min(curve), min(best)
    if value <= target:
        return False
    if value > min(best[:count]) + _MAX_LAG * abs(target):
        return True
    if count == 1:
        return False
    recent = max(count // 4, 1)  # many epochs are short ones, which are noisy
    gain_per_epoch = (min(curve[:-recent]) - value) / recent
    epochs_ahead = max(best.index(target) + 1 - count, _MIN_EPOCHS_AHEAD * recent)
    return value - gain_per_epoch * epochs_ahead > target
