"""Decides when a warm start is checked against a cold start, and which of the two is kept."""

from statistics import fmean

from ..spec.evaluation import LOSSES
from ..spec.train import Train
from .session import TrainingSession

_SMALL_DATA_ROWS = 10_000  # below this, a warm start may overfit, and training twice is cheap
_NO_GAIN = 0.005  # if training lowers the loss by less, the live model's weights may hold it back
_DRIFTED_GAIN = 0.1  # if training lowers the loss by more, the live model no longer fitted
_MARGIN = 0.01
_MARGIN_IF_REQUESTED = 0.05  # for `warm_start: true`


def needs_cold_start_too(settings: Train, session: TrainingSession) -> bool:
    """Says whether a finished warm start may be worse than a cold one."""
    if settings.resume or session.history.initial_loss is None:
        return False
    is_small = session.predictor.schema.rows < _SMALL_DATA_ROWS
    return is_small or not _NO_GAIN <= _gain_of_warm_start(session) <= _DRIFTED_GAIN


def gain_of_cold_start(warm: TrainingSession, cold: TrainingSession) -> float:
    """Returns the share by which the cold start's validation loss is lower than the warm one's."""
    warm_metrics, cold_metrics = (session.history.best_validation() for session in (warm, cold))
    targets, cold_targets = (session.predictor.schema.targets for session in (warm, cold))
    if [target.std for target in targets] == [target.std for target in cold_targets]:
        return _gain(warm_metrics["loss"], cold_metrics["loss"])
    # A warm start keeps its parent's scale of the labels, so the two losses have different units.
    names = [f"{target.name}/{LOSSES[target.task]}" for target in targets]
    return fmean(
        _gain(warm_metrics[name], cold_metrics[name]) for name in names if name in warm_metrics
    )


def is_cold_start_kept(settings: Train, warm: TrainingSession, gain: float) -> bool:
    """A warm start gets a margin, because the gate passes a model near the live one more easily."""
    if settings.warm_start is True:
        return gain > _MARGIN_IF_REQUESTED
    return gain > (_MARGIN if _gain_of_warm_start(warm) >= _NO_GAIN else 0)


def _gain_of_warm_start(session: TrainingSession) -> float:
    history = session.history
    assert history.initial_loss is not None
    return _gain(history.initial_loss, history.best_validation()["loss"])


def _gain(loss_before: float, loss: float) -> float:
    return (loss_before - loss) / max(abs(loss_before), 1e-12)  # a user's own loss may be negative
