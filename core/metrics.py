"""Metrics as functions of row weights, so that resampling users needs no copying or sorting."""

from collections.abc import Callable

import numpy as np

from .spec.schema import Task

#: NaN where the metric is undefined.
Metric = Callable[[np.ndarray], float]

LOSSES: dict[Task, str] = {"regression": "rmse", "binary": "log_loss", "multiclass": "log_loss"}
METRICS: dict[Task, tuple[str, ...]] = {
    "regression": ("rmse", "mae", "r2"),
    "binary": ("roc_auc", "pr_auc", "log_loss", "accuracy"),
    "multiclass": ("accuracy", "macro_f1", "log_loss"),
}
LOWER_IS_BETTER = ("rmse", "mae", "log_loss")
WHY_UNDEFINED = {
    "r2": "the target is the same in all test rows",
    "roc_auc": "test users have only one class",
    "pr_auc": "test users have no positive rows",
}
_SMALLEST_PROBABILITY = 1e-7


def metrics_for(task: Task, truth: np.ndarray, predicted: np.ndarray) -> dict[str, Metric]:
    """`predicted` is [rows, 1], or [rows, classes] for multiclass."""
    predicted = predicted.astype(np.float64, copy=False)
    if task == "regression":
        return _regression(truth, predicted[:, 0])
    if task == "binary":
        return _binary(truth, predicted[:, 0])
    return _multiclass(truth.astype(np.int64), predicted)


def _ratio(top: np.ndarray | float, bottom: float) -> float:
    return float(top / bottom) if bottom > 0 else np.nan


def _mean(values: np.ndarray) -> Metric:
    values = values.astype(np.float64, copy=False)
    return lambda weights: _ratio(weights @ values, weights.sum())


def _log_loss(chance_of_truth: np.ndarray) -> Metric:
    return _mean(-np.log(np.maximum(chance_of_truth, _SMALLEST_PROBABILITY)))


def _regression(truth: np.ndarray, predicted: np.ndarray) -> dict[str, Metric]:
    squared_error = _mean((predicted - truth) ** 2)
    shifted = truth - truth[0]
    first, second = _mean(shifted), _mean(shifted**2)

    def r2(weights: np.ndarray) -> float:
        square = second(weights)
        variance = square - first(weights) ** 2
        return 1 - squared_error(weights) / variance if variance > 1e-12 * square else np.nan

    return {
        "rmse": lambda weights: squared_error(weights) ** 0.5,
        "mae": _mean(np.abs(predicted - truth)),
        "r2": r2,
    }


class Ranking:
    """Negative and positive weight at each distinct score, highest score first."""

    def __init__(self, truth: np.ndarray, scores: np.ndarray) -> None:
        negated, rank = np.unique(-scores, return_inverse=True)
        self.thresholds = -negated
        self._cells = rank + truth.astype(np.int64) * len(negated)

    def weigh(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self._cells, weights, 2 * len(self.thresholds)).reshape(2, -1)

    def roc_auc(self, weights: np.ndarray) -> float:
        negative, positive = self.weigh(weights)
        return _ratio(
            negative @ (positive.cumsum() - positive / 2), negative.sum() * positive.sum()
        )

    def pr_auc(self, weights: np.ndarray) -> float:
        negative, positive = self.weigh(weights)
        precision = positive.cumsum() / np.maximum((negative + positive).cumsum(), 1e-300)
        return _ratio(positive @ precision, positive.sum())


def _binary(truth: np.ndarray, chance: np.ndarray) -> dict[str, Metric]:
    ranking = Ranking(truth, chance)
    return {
        "roc_auc": ranking.roc_auc,
        "pr_auc": ranking.pr_auc,
        "log_loss": _log_loss(np.where(truth == 1, chance, 1 - chance)),
        "accuracy": _mean((chance > 0.5) == truth),
    }


def _multiclass(truth: np.ndarray, chances: np.ndarray) -> dict[str, Metric]:
    classes = chances.shape[1]
    chosen = chances.argmax(1)
    correct = chosen == truth
    # A class that training never saw was given no chance at all.
    chance_of_truth = chances[np.arange(len(truth)), truth % classes] * (truth < classes)

    def macro_f1(weights: np.ndarray) -> float:
        hits = np.bincount(truth, weights * correct, classes + 1)
        sizes = np.bincount(truth, weights, classes + 1) + np.bincount(chosen, weights, classes + 1)
        return _ratio((2 * hits[sizes > 0] / sizes[sizes > 0]).sum(), (sizes > 0).sum())

    return {
        "accuracy": _mean(correct),
        "macro_f1": macro_f1,
        "log_loss": _log_loss(chance_of_truth),
    }
