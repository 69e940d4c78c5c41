"""Intervals from resampling users. One user's rows are alike, so resampling rows would flatter."""

from collections.abc import Hashable, Mapping
from typing import TypeVar

import numpy as np

from ...core.evaluation import Estimate
from ...core.metrics import Metric

Key = TypeVar("Key", bound=Hashable)

_FEWEST_DRAWS, _MOST_DRAWS = 100, 1000
_ROWS_TO_WEIGH = 30_000_000  # over all draws


def resample(metrics: Mapping[Key, Metric], users: np.ndarray) -> dict[Key, np.ndarray]:
    """Each metric on the same draws of users, so that their differences are paired."""
    count = users.max() + 1
    draws = int(np.clip(_ROWS_TO_WEIGH // len(users), _FEWEST_DRAWS, _MOST_DRAWS))
    random = np.random.default_rng(0)
    values = {key: np.empty(draws) for key in metrics}
    for draw in range(draws):
        times_drawn = np.bincount(random.integers(count, size=count), minlength=count)
        weights = times_drawn.astype(np.float64)[users]
        for key, metric in metrics.items():
            values[key][draw] = metric(weights)
    return values


def estimate(value: float, draws: np.ndarray) -> Estimate:
    defined = draws[np.isfinite(draws)]
    low, high = np.quantile(defined, [0.025, 0.975]) if len(defined) else (value, value)
    return Estimate(value=value, low=min(low, value), high=max(high, value))
