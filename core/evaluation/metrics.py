"""Metrics as functions of how often each user is drawn, so resampling copies and sorts nothing."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..spec.evaluation import Task

#: From counts shaped [draws, users] to each metric's value in each draw, NaN where undefined.
MetricFunction = Callable[[np.ndarray], dict[str, np.ndarray]]

WHY_UNDEFINED = {
    "r2": "the target is the same in all test rows",
    "roc_auc": "test users have only one class",
    "rce": "test users have only one class",
    "pr_auc": "test users have no positive rows",
    "user_auc": "no test user has rows of both classes",
}
_SMALLEST_PROBABILITY = 1e-7
_CALIBRATION_BINS = 10
_RANKS = 1 << 12  # beyond this many scores, draws are ranked more coarsely


class RowWeights(NamedTuple):
    users: np.ndarray  # numbered from 0 without gaps
    weights: np.ndarray

    @classmethod
    def plain(cls, count: int) -> "RowWeights":
        return cls(np.zeros(count, np.int64), np.ones(count))

    def sums(self, values: np.ndarray | float = 1.0) -> np.ndarray:
        return np.bincount(self.users, self.weights * values)

    def per_user(self) -> "RowWeights":
        """Reweighted so that each user counts the same."""
        return RowWeights(self.users, np.nan_to_num(_ratio(self.weights, self.sums()[self.users])))


def metric_function(
    task: Task, y_true: np.ndarray, predicted: np.ndarray, rows: RowWeights
) -> MetricFunction:
    """`predicted` is [rows, 1], or [rows, classes] for multiclass."""
    if task == "multiclass":
        return _multiclass(y_true.astype(np.int64), predicted, rows)
    make = _regression if task == "regression" else _binary
    return make(y_true, predicted[:, 0].astype(np.float64), rows)


def loss_function(
    task: Task, y_true: np.ndarray, predicted: np.ndarray, rows: RowWeights
) -> MetricFunction:
    """The gate's loss alone, as `loss`, which is far cheaper to resample."""
    if task == "regression":
        means = _means(rows, loss=(predicted[:, 0] - y_true) ** 2)
        return lambda counts: {"loss": means(counts)["loss"] ** 0.5}
    return _means(rows, loss=_surprise(y_true, predicted))


def point_estimates(measure: MetricFunction, rows: RowWeights) -> dict[str, float]:
    """Those that are defined, with each user taken once."""
    found = measure(np.ones((1, rows.users.max() + 1)))
    return {name: float(value[0]) for name, value in found.items() if np.isfinite(value[0])}


def pool_metric(name: str, values: Sequence[float], sizes: Sequence[float]) -> float:
    """Of several groups of rows. Exact for a mean over rows or its root; else the groups' mean."""
    power = 2 if name in ("rmse", "rmsle") else 1
    return float(np.average(np.power(values, power), weights=sizes) ** (1 / power))


def relative_cross_entropy(log_loss: np.ndarray | float, rate: np.ndarray | float) -> np.ndarray:
    return 100 * (1 - log_loss / (-rate * np.log(rate) - (1 - rate) * np.log1p(-rate)))


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.nan)


def _means(rows: RowWeights, **values: np.ndarray) -> MetricFunction:
    sizes, sums = rows.sums(), {name: rows.sums(cells) for name, cells in values.items()}
    return lambda counts: {name: _ratio(counts @ of, counts @ sizes) for name, of in sums.items()}


def _surprise(y_true: np.ndarray, chances: np.ndarray) -> np.ndarray:
    if (classes := chances.shape[1]) == 1:
        chance = np.abs(1 - y_true - chances[:, 0].astype(np.float64))
    else:  # a class that training never saw was given no chance at all
        chance = chances[np.arange(len(y_true)), y_true.astype(np.int64) % classes] * (
            y_true < classes
        )
    return -np.log(np.maximum(chance, _SMALLEST_PROBABILITY), dtype=np.float64)


def _regression(y_true: np.ndarray, predicted: np.ndarray, rows: RowWeights) -> MetricFunction:
    shifted, errors = y_true - y_true[0], predicted - y_true
    cells = {"squared": errors**2, "mae": np.abs(errors), "first": shifted, "second": shifted**2}
    if y_true.min() >= 0:
        cells["logs"] = (np.log1p(predicted.clip(min=0)) - np.log1p(y_true)) ** 2
    means = _means(rows, **cells)

    def measure(counts: np.ndarray) -> dict[str, np.ndarray]:
        mean = means(counts)
        variance = mean["second"] - mean["first"] ** 2
        variance[variance <= 1e-12 * mean["second"]] = 0
        found = {"rmse": mean["squared"] ** 0.5, "mae": mean["mae"]}
        found["r2"] = 1 - _ratio(mean["squared"], variance)
        return found | ({"rmsle": mean["logs"] ** 0.5} if "logs" in mean else {})

    return measure


class Ranking:
    """Negative and positive weight at each distinct score, highest score first."""

    def __init__(self, y_true: np.ndarray, scores: np.ndarray) -> None:
        negated, self.ranks = np.unique(-scores, return_inverse=True)
        self.thresholds, self._truth = -negated, y_true.astype(np.int64)

    def cells(self, ranks: int) -> np.ndarray:
        """Each row's place among two lists of that many ranks."""
        return self.ranks * ranks // len(self.thresholds) + self._truth * ranks

    def weigh(self, weights: np.ndarray) -> np.ndarray:
        ranks = len(self.thresholds)
        return np.bincount(self.cells(ranks), weights, 2 * ranks).reshape(2, -1)


def _areas(negative: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Under the ROC and the precision-recall curve."""
    above, total = positive.cumsum(), positive.sum()
    precision = above / np.maximum(negative.cumsum() + above, 1e-300)
    areas = np.array([negative @ (above - positive / 2), positive @ precision])
    return _ratio(areas, np.array([negative.sum() * total, total]))


def _ranking_areas(ranking: Ranking, rows: RowWeights) -> MetricFunction:
    exact = _areas(*ranking.weigh(rows.weights))
    ranks = min(len(ranking.thresholds), _RANKS)
    cells = ranking.cells(ranks)

    def coarse(counts: np.ndarray) -> np.ndarray:
        weights = counts[rows.users] * rows.weights
        return _areas(*np.bincount(cells, weights, 2 * ranks).reshape(2, -1))

    correction = exact - coarse(np.ones(rows.users.max() + 1))

    def measure(counts: np.ndarray) -> dict[str, np.ndarray]:
        areas = (np.array([coarse(draw) for draw in counts]) + correction).clip(0, 1)
        return {"roc_auc": areas[:, 0], "pr_auc": areas[:, 1]}

    return measure


def _auc_of_each_user(y_true: np.ndarray, ranking: Ranking, rows: RowWeights) -> np.ndarray:
    ranks = len(ranking.thresholds)
    keys, cells = np.unique(rows.users * ranks + ranking.ranks, return_inverse=True)
    negative, positive = (np.bincount(cells, rows.weights * kind) for kind in (1 - y_true, y_true))
    users, positives = keys // ranks, rows.sums(y_true)
    above = positive.cumsum() - (positives.cumsum() - positives)[users] - positive / 2
    return _ratio(np.bincount(users, negative * above), positives * rows.sums(1 - y_true))


def _binary(y_true: np.ndarray, chance: np.ndarray, rows: RowWeights) -> MetricFunction:
    ranking, sizes = Ranking(y_true, chance), rows.sums()
    areas = _ranking_areas(ranking, rows)
    means = _means(
        rows,
        log_loss=_surprise(y_true, chance[:, None]),
        accuracy=(chance > 0.5) == y_true,
        predicted_rate=chance,
        actual_rate=y_true,
    )
    edges = np.quantile(chance, np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS)
    cells = rows.users * _CALIBRATION_BINS + np.searchsorted(edges, chance)
    gaps = np.bincount(cells, rows.weights * (chance - y_true), len(sizes) * _CALIBRATION_BINS)
    within = _auc_of_each_user(y_true, ranking, rows)
    mixed = sizes * np.isfinite(within)

    def measure(counts: np.ndarray) -> dict[str, np.ndarray]:
        mean = means(counts)
        rate = np.where(
            np.abs(mean["actual_rate"] - 0.5) < 0.5 - 1e-12, mean["actual_rate"], np.nan
        )
        miscalibration = np.abs(counts @ gaps.reshape(len(sizes), -1)).sum(1)
        return {
            **areas(counts),
            "user_auc": _ratio(counts @ (np.nan_to_num(within) * mixed), counts @ mixed),
            "log_loss": mean["log_loss"],
            "rce": relative_cross_entropy(mean["log_loss"], rate),
            "calibration_error": _ratio(miscalibration, counts @ sizes),
            **mean,
        }

    return measure


def _multiclass(y_true: np.ndarray, chances: np.ndarray, rows: RowWeights) -> MetricFunction:
    classes, chosen = chances.shape[1] + 1, chances.argmax(1)
    correct = chosen == y_true
    means = _means(rows, accuracy=correct, log_loss=_surprise(y_true, chances))

    def macro_f1(counts: np.ndarray) -> float:
        weights = counts[rows.users] * rows.weights
        hits = np.bincount(y_true, weights * correct, classes)
        sizes = np.bincount(y_true, weights, classes) + np.bincount(chosen, weights, classes)
        return float(np.mean(2 * hits[sizes > 0] / sizes[sizes > 0])) if sizes.any() else np.nan

    return lambda counts: means(counts) | {"macro_f1": np.array([macro_f1(c) for c in counts])}
