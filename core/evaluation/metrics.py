"""Defines the metrics of each task, as functions that the bootstrap can evaluate cheaply."""

from collections.abc import Sequence

import numpy as np

from ..spec.evaluation import Task
from .ranking import Ranking, auc_function, roc_auc_per_user
from .weighting import MetricFunction, RowWeights, mean_function, safe_divide

WHY_UNDEFINED = {
    "r2": "the target is the same in all test rows",
    "roc_auc": "test users have only one class",
    "rce": "test users have only one class",
    "pr_auc": "test users have no positive rows",
    "user_auc": "no test user has rows of both classes",
}
_MIN_PROBABILITY = 1e-7
_CALIBRATION_BINS = 10


def metric_function(
    task: Task, y_true: np.ndarray, y_pred: np.ndarray, rows: RowWeights
) -> MetricFunction:
    """Returns the function that computes all of a task's metrics.

    `y_pred` has shape [rows, 1], or [rows, classes] for a multiclass task.
    """
    if task == "multiclass":
        return _multiclass_metrics(y_true.astype(np.int64), y_pred, rows)
    if task == "regression":
        return _regression_metrics(y_true, y_pred[:, 0].astype(np.float64), rows)
    return _binary_metrics(y_true, y_pred[:, 0].astype(np.float64), rows)


def loss_function(
    task: Task, y_true: np.ndarray, y_pred: np.ndarray, rows: RowWeights
) -> MetricFunction:
    """Returns a far cheaper function that computes only the gate's loss, under the key `loss`."""
    if task == "regression":
        means = mean_function(rows, squared_error=(y_pred[:, 0] - y_true) ** 2)
        return lambda counts: {"loss": means(counts)["squared_error"] ** 0.5}
    return mean_function(rows, loss=_log_loss_per_row(y_true, y_pred))


def point_estimates(compute_metrics: MetricFunction, rows: RowWeights) -> dict[str, float]:
    """Returns the metrics on the original rows, without those that are undefined."""
    metrics = compute_metrics(np.ones((1, rows.n_users)))
    return {name: float(value[0]) for name, value in metrics.items() if np.isfinite(value[0])}


def pool_metric(name: str, values: Sequence[float], sizes: Sequence[float]) -> float:
    """Combines a metric's values on several groups of rows into one value.

    The result is exact for a mean over rows, or the square root of one. For other metrics, such
    as ROC AUC, it is the weighted mean of the groups' values.
    """
    power = 2 if name in ("rmse", "rmsle") else 1
    return float(np.average(np.power(values, power), weights=sizes) ** (1 / power))


def relative_cross_entropy(
    log_loss: np.ndarray | float, positive_rate: np.ndarray | float
) -> np.ndarray:
    """Returns the percentage by which a log loss beats always predicting the positive rate."""
    negative_rate = 1 - positive_rate
    entropy = -positive_rate * np.log(positive_rate) - negative_rate * np.log1p(-positive_rate)
    return 100 * (1 - log_loss / entropy)


def _log_loss_per_row(y_true: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    n_outputs = probabilities.shape[1]
    if n_outputs == 1:
        true_class_probability = np.abs(1 - y_true - probabilities[:, 0].astype(np.float64))
    else:
        # A class that training never saw comes after the last output, and has probability 0.
        outputs = y_true.astype(np.int64) % n_outputs
        true_class_probability = np.where(
            y_true < n_outputs, probabilities[np.arange(len(y_true)), outputs], 0
        )
    return -np.log(np.maximum(true_class_probability, _MIN_PROBABILITY), dtype=np.float64)


def _regression_metrics(y_true: np.ndarray, y_pred: np.ndarray, rows: RowWeights) -> MetricFunction:
    errors = y_pred - y_true
    shifted = y_true - y_true[0]  # keeps the variance accurate when the mean is large
    row_values = {
        "squared_error": errors**2,
        "absolute_error": np.abs(errors),
        "shifted": shifted,
        "shifted_squared": shifted**2,
    }
    if y_true.min() >= 0:
        row_values["squared_log_error"] = (np.log1p(y_pred.clip(min=0)) - np.log1p(y_true)) ** 2
    compute_means = mean_function(rows, **row_values)

    def compute(counts: np.ndarray) -> dict[str, np.ndarray]:
        means = compute_means(counts)
        variance = means["shifted_squared"] - means["shifted"] ** 2
        variance[variance <= 1e-12 * means["shifted_squared"]] = 0  # only rounding error is left
        metrics = {
            "rmse": means["squared_error"] ** 0.5,
            "mae": means["absolute_error"],
            "r2": 1 - safe_divide(means["squared_error"], variance),
        }
        if "squared_log_error" in means:
            metrics["rmsle"] = means["squared_log_error"] ** 0.5
        return metrics

    return compute


def _binary_metrics(
    y_true: np.ndarray, probability: np.ndarray, rows: RowWeights
) -> MetricFunction:
    ranking = Ranking(y_true, probability)
    compute_aucs = auc_function(ranking, rows)
    compute_means = mean_function(
        rows,
        log_loss=_log_loss_per_row(y_true, probability[:, None]),
        accuracy=(probability > 0.5) == y_true,
        predicted_rate=probability,
        actual_rate=y_true,
    )
    user_weights = rows.sum_by_user()
    calibration_gaps = _calibration_gaps(y_true, probability, rows)
    user_aucs = roc_auc_per_user(y_true, ranking, rows)
    user_auc_weights = np.where(np.isfinite(user_aucs), user_weights, 0)
    weighted_user_aucs = np.nan_to_num(user_aucs) * user_auc_weights

    def compute(counts: np.ndarray) -> dict[str, np.ndarray]:
        means = compute_means(counts)
        has_both_classes = np.abs(means["actual_rate"] - 0.5) < 0.5 - 1e-12
        positive_rate = np.where(has_both_classes, means["actual_rate"], np.nan)
        total_gap = np.abs(counts @ calibration_gaps).sum(1)
        return {
            **compute_aucs(counts),
            "user_auc": safe_divide(counts @ weighted_user_aucs, counts @ user_auc_weights),
            "log_loss": means["log_loss"],
            "rce": relative_cross_entropy(means["log_loss"], positive_rate),
            "calibration_error": safe_divide(total_gap, counts @ user_weights),
            "accuracy": means["accuracy"],
            "predicted_rate": means["predicted_rate"],
            "actual_rate": means["actual_rate"],
        }

    return compute


def _calibration_gaps(y_true: np.ndarray, probability: np.ndarray, rows: RowWeights) -> np.ndarray:
    """Sums the weighted `probability - y_true` by user and quantile bin, as [users, bins]."""
    n_users = rows.n_users
    edges = np.quantile(probability, np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS)
    indices = rows.users * _CALIBRATION_BINS + np.searchsorted(edges, probability)
    gaps = np.bincount(indices, rows.weights * (probability - y_true), n_users * _CALIBRATION_BINS)
    return gaps.reshape(n_users, _CALIBRATION_BINS)


def _multiclass_metrics(
    y_true: np.ndarray, probabilities: np.ndarray, rows: RowWeights
) -> MetricFunction:
    n_classes = probabilities.shape[1] + 1  # the extra class is for labels unseen in training
    y_pred = probabilities.argmax(1)
    is_correct = y_pred == y_true
    compute_means = mean_function(
        rows, accuracy=is_correct, log_loss=_log_loss_per_row(y_true, probabilities)
    )

    def macro_f1(user_counts: np.ndarray) -> float:
        weights = user_counts[rows.users] * rows.weights
        true_positives = np.bincount(y_true, weights * is_correct, n_classes)
        totals = np.bincount(y_true, weights, n_classes) + np.bincount(y_pred, weights, n_classes)
        is_present = totals > 0
        if not is_present.any():
            return np.nan
        return float(np.mean(2 * true_positives[is_present] / totals[is_present]))

    def compute(counts: np.ndarray) -> dict[str, np.ndarray]:
        metrics = compute_means(counts)
        metrics["macro_f1"] = np.array([macro_f1(user_counts) for user_counts in counts])
        return metrics

    return compute
