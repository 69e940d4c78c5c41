"""Computes weighted means over rows for bootstrap resamples of the users.

A resample is just a count of how often each user was drawn, so it copies and sorts no rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

#: Takes counts of shape [resamples, users], and returns each metric's value in each resample.
#: The value is NaN where the metric is undefined.
MetricFunction = Callable[[np.ndarray], dict[str, np.ndarray]]


class RowWeights(NamedTuple):
    """Holds the user and the weight of each row."""

    users: np.ndarray  # numbered from 0 without gaps
    weights: np.ndarray

    @classmethod
    def plain(cls, n_rows: int) -> "RowWeights":
        """Returns rows that all have weight 1 and belong to one user."""
        return cls(np.zeros(n_rows, np.int64), np.ones(n_rows))

    @property
    def n_users(self) -> int:
        return int(self.users.max()) + 1

    def sum_by_user(self, values: np.ndarray | float = 1.0) -> np.ndarray:
        """Returns each user's weighted sum of `values`, which by default is their total weight."""
        return np.bincount(self.users, self.weights * values)

    def normalized_per_user(self) -> "RowWeights":
        """Returns the rows reweighted so that each user has the same total weight."""
        user_totals = self.sum_by_user()[self.users]
        return RowWeights(self.users, np.nan_to_num(safe_divide(self.weights, user_totals)))


def mean_function(rows: RowWeights, **row_values: np.ndarray) -> MetricFunction:
    """Returns the function that computes the weighted mean of each named array of row values."""
    user_weights = rows.sum_by_user()
    user_sums = {name: rows.sum_by_user(values) for name, values in row_values.items()}

    def compute(counts: np.ndarray) -> dict[str, np.ndarray]:
        total_weight = counts @ user_weights
        return {name: safe_divide(counts @ sums, total_weight) for name, sums in user_sums.items()}

    return compute


def safe_divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divides elementwise, and gives NaN where the denominator is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)
