"""Intervals from resampling users. One user's rows are alike, so resampling rows would flatter."""

from statistics import NormalDist

import numpy as np

from ...core.evaluation.metrics import MetricFunction, RowWeights
from ...core.evaluation.results import Estimate

_FEWEST_DRAWS, _MOST_DRAWS = 100, 1000
_ROWS_TO_WEIGH = 30_000_000  # over all draws
_COUNTS_AT_ONCE = 2_000_000


def bootstrap(
    measures: dict[str, MetricFunction], rows: RowWeights
) -> dict[str, dict[str, np.ndarray]]:
    """Each measure on the same draws of users, so that their differences are paired."""
    users = int(rows.users.max()) + 1
    draws = int(np.clip(_ROWS_TO_WEIGH // len(rows.users), _FEWEST_DRAWS, _MOST_DRAWS))
    random, at_once = np.random.default_rng(0), max(_COUNTS_AT_ONCE // users, 1)
    pieces: dict[str, list[dict[str, np.ndarray]]] = {who: [] for who in measures}
    for done in range(0, draws, at_once):
        picks = random.integers(users, size=(min(at_once, draws - done), users))
        counts = np.array([np.bincount(draw, minlength=users) for draw in picks], np.float64)
        for who, measure in measures.items():
            pieces[who].append(measure(counts))
    return {
        who: {name: np.concatenate([piece[name] for piece in found]) for name in found[0]}
        for who, found in pieces.items()
    }


def confidence_interval(value: float, draws: np.ndarray, users: int) -> Estimate:
    defined, tail = draws[np.isfinite(draws)], _tail(users)
    low = high = value
    if len(defined):
        low, high = np.quantile(defined, [tail, 1 - tail], method="weibull")
    return Estimate(value=value, low=min(low, value), high=max(high, value))


def _tail(users: int) -> float:
    """Under 2.5% with few users, as a t interval is wider than a normal one.

    This is the expanded percentile interval, with t from its Cornish-Fisher series.
    """
    z, freedom = NormalDist().inv_cdf(0.975), max(users - 1, 1)
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    return NormalDist().cdf(-t * (users / freedom) ** 0.5)
