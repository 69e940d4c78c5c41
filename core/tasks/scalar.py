"""Holds what the tasks share whose prediction is one number, the expected value of the label."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..io.column_types.cells import as_numbers
from ..metrics.metric import Curves, is_clearly_positive
from .base import Baseline, Task, TrainingSample

_BINS = 20


class ColumnRule(NamedTuple):
    """Predicts from one column: the value itself, or training users' mean label at that value."""

    column: str
    if_missing: float
    values: np.ndarray | None = None
    mean_labels: np.ndarray | None = None

    def predict(self, table: pa.Table) -> np.ndarray:
        y_pred = values = as_numbers(table[self.column])
        if self.values is not None and self.mean_labels is not None:
            y_pred = np.interp(values, self.values, self.mean_labels)
        return np.where(np.isnan(values), self.if_missing, y_pred)[:, None]


class ScalarTask(Task):
    """The predictions can be ranked, averaged and compared with the labels directly."""

    def follows_labels(self, users: np.ndarray, y_true: np.ndarray, y_pred: np.ndarray) -> bool:
        # Between users, ranks keep a few very large labels from hiding what the others show.
        between_users = _user_ranks(users, y_true) * _user_ranks(users, y_pred[:, 0])
        within_users = _centre_by_user(users, y_true) * _centre_by_user(users, y_pred[:, 0])
        return is_clearly_positive(between_users) or is_clearly_positive(within_users)

    def quantities(self, y_pred: np.ndarray) -> dict[str, np.ndarray]:
        return {f"the predicted “{self.name}”": y_pred[:, 0]}

    @classmethod
    def lift_deciles(cls, curves: Curves) -> list[tuple[float, float]]:
        return curves.calibration

    def cutoff_baselines(
        self, recency: str | None, previous_label: str, sample: TrainingSample
    ) -> dict[str, Baseline]:
        rules: dict[str, Baseline] = {"recency": self.fit_rule(recency, sample)} if recency else {}
        return rules | {"last_span": self.last_span_rule(previous_label, sample)}

    def last_span_rule(self, column: str, sample: TrainingSample) -> ColumnRule:
        return ColumnRule(column, if_missing=self.constant[0])

    def fit_rule(self, column: str, sample: TrainingSample) -> ColumnRule:
        """Finds the mean label in each quantile bin of a column."""
        table = sample([column, self.column])
        values, labels = as_numbers(table[column]), self.labels(table)
        is_usable = ~np.isnan(values) & ~np.isnan(labels)
        values, labels, constant = values[is_usable], labels[is_usable], self.constant[0]
        if not len(values):
            return ColumnRule(column, constant, np.zeros(1), np.array([constant]))
        edges = np.unique(np.quantile(values, np.linspace(0, 1, _BINS + 1), method="lower"))
        _, bins = np.unique(np.searchsorted(edges, values), return_inverse=True)
        counts = np.bincount(bins)
        # One more row with the constant's label keeps probabilities away from 0 and 1.
        mean_labels = (np.bincount(bins, labels) + constant) / (counts + 1)
        return ColumnRule(column, constant, np.bincount(bins, values) / counts, mean_labels)

    def forecast_baselines(self, forecasts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: values[:, None] for name, values in forecasts.items()}

    def score_drift(
        self, scores: pa.ChunkedArray, curves: Curves | None, predicted: dict[str, int]
    ) -> float:
        if curves is None:  # federated sites do not send their curves
            return 0.0
        # Between k and k + 1 tenths of the test scores lie below the mean of decile k.
        means = np.array([mean for mean, _ in curves.calibration], np.float32)
        ordered = np.sort(as_numbers(scores).astype(np.float32))
        below = np.searchsorted(ordered, means - 1e-5 * abs(means), "left") / len(ordered)
        at_most = np.searchsorted(ordered, means + 1e-5 * abs(means), "right") / len(ordered)
        shares = np.arange(len(means) + 1) / len(means)
        return float(max((below - shares[1:]).max(), (shares[:-1] - at_most).max(), 0))

    def is_stuck(self, scores: pa.ChunkedArray) -> bool:
        return pc.count_distinct(scores).as_py() == 1


def _user_ranks(users: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Ranks the users by their mean value. Equal means share a rank, and the ranks sum to 0."""
    counts = np.bincount(users)
    means = np.bincount(users, values)[counts > 0] / counts[counts > 0]
    ordered = np.sort(means)
    below, up_to = np.searchsorted(ordered, means), np.searchsorted(ordered, means, "right")
    return (below + up_to - len(means)) / 2


def _centre_by_user(users: np.ndarray, values: np.ndarray) -> np.ndarray:
    # Subtracting one of the user's own values first leaves exact zeros where none varies.
    one_value = np.zeros(users.max() + 1)
    one_value[users] = values
    offsets = values - one_value[users]
    return offsets - np.bincount(users, offsets)[users] / np.bincount(users)[users]
