"""Decides when a warm start is checked against a cold start, and which of the two is kept."""

from ....core.spec.train import Train
from ..session import TrainingSession

_SMALL_DATA_ROWS = 10_000  # below this, a warm start may overfit, and training twice is cheap
_DRIFTED_LOSS_SHARE = 0.1  # if training lowers the loss by more, the live model no longer fitted
_MARGIN = 0.01
_MARGIN_IF_REQUESTED = 0.05  # for `warm_start: true`


def needs_cold_start_too(settings: Train, session: TrainingSession) -> bool:
    """Says whether a finished warm start may be worse than a cold one: on small or drifted data."""
    initial_loss = session.history.initial_loss
    if settings.resume or initial_loss is None:
        return False
    is_small = session.predictor.schema.rows < _SMALL_DATA_ROWS
    return is_small or _is_lower(session.history.best_loss(), initial_loss, _DRIFTED_LOSS_SHARE)


def is_cold_start_better(settings: Train, warm_loss: float, cold_loss: float) -> bool:
    margin = _MARGIN_IF_REQUESTED if settings.warm_start is True else _MARGIN
    return _is_lower(cold_loss, warm_loss, margin)


def _is_lower(loss: float, other: float, by_share: float) -> bool:
    return other - loss > by_share * abs(other)  # a user's own loss may be negative
