"""Computes weighted means over rows for bootstrap resamples of the users.

A resample is just a count of how often each user was drawn, so it copies and sorts no rows.
Sums are taken a block of rows at a time, so that temporary arrays stay small.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

#: Takes counts of shape [resamples, users], and returns each metric's value in each resample.
#: The value is NaN where the metric is undefined.
MetricFunction = Callable[[np.ndarray], dict[str, np.ndarray]]

_ROWS_PER_BLOCK = 1 << 16


def row_blocks(n_rows: int) -> list[slice]:
    return [slice(start, start + _ROWS_PER_BLOCK) for start in range(0, n_rows, _ROWS_PER_BLOCK)]


class RowWeights(NamedTuple):
    """Holds the user and the weight of each row."""

    users: np.ndarray  # numbered from 0 without gaps
    weights: np.ndarray

    @classmethod
    def plain(cls, n_rows: int) -> "RowWeights":
        """Returns rows that all have weight 1 and belong to one user."""
        return cls(np.zeros(n_rows, np.int32), np.broadcast_to(1.0, n_rows))

    @property
    def n_users(self) -> int:
        return int(self.users.max()) + 1

    def sum_by_user(self) -> np.ndarray:
        """Returns each user's total weight."""
        return self.sum_by_group(self.users, self.n_users)

    def sum_by_group(
        self, groups: np.ndarray, n_groups: int, user_counts: np.ndarray | None = None
    ) -> np.ndarray:
        """Returns each group's total weight, in the resample with `user_counts` if it is given."""
        sums = np.zeros(n_groups)
        for block in row_blocks(len(groups)):
            weights = self.weights[block]
            if user_counts is not None:
                weights = user_counts[self.users[block]] * weights
            np.add.at(sums, groups[block], weights)
        return sums

    def normalized_per_user(self) -> "RowWeights":
        """Returns the rows reweighted so that each user has the same total weight."""
        user_totals = self.sum_by_user()
        user_totals[user_totals == 0] = 1  # the weights of such a user stay 0
        return RowWeights(self.users, self.weights / user_totals[self.users])


def mean_function(
    rows: RowWeights, row_values: Callable[..., dict[str, np.ndarray]], *arrays: np.ndarray
) -> MetricFunction:
    """Returns the function that computes the weighted mean of each value of `row_values(*arrays)`.

    It keeps only a sum for each user, and none of the arrays.
    """
    user_weights = rows.sum_by_user()
    user_sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(user_weights)))
    for block in row_blocks(len(rows.users)):
        for name, values in row_values(*(array[block] for array in arrays)).items():
            np.add.at(user_sums[name], rows.users[block], rows.weights[block] * values)

    def compute(counts: np.ndarray) -> dict[str, np.ndarray]:
        total_weight = counts @ user_weights
        return {name: safe_divide(counts @ sums, total_weight) for name, sums in user_sums.items()}

    return compute


def safe_divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divides elementwise, and gives NaN where the denominator is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def point_estimates(compute_metrics: MetricFunction, rows: RowWeights) -> dict[str, float]:
    """Returns the metrics on the original rows, without those that are undefined."""
    metrics = compute_metrics(np.ones((1, rows.n_users)))
    return {name: float(value[0]) for name, value in metrics.items() if np.isfinite(value[0])}
