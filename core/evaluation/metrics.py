"""Defines the metrics of each task, as functions that the bootstrap can evaluate cheaply."""

from collections.abc import Sequence

import numpy as np

from ..metrics.ranking import Ranking, auc_function, roc_auc_per_user
from ..metrics.weighting import MetricFunction, RowWeights, mean_function, row_blocks, safe_divide
from ..spec.evaluation import Task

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

    `y_pred` has shape [rows, 1]. For a multiclass task, it is [rows, classes] or what
    `summarise_classes` makes of that.
    """
    if task == "multiclass":
        return _multiclass_metrics(y_true, summarise_classes(y_true, y_pred), rows)
    if task == "regression":
        return _regression_metrics(y_true, y_pred[:, 0], rows)
    return _binary_metrics(y_true, y_pred[:, 0], rows)


def with_interval_metrics(
    compute_metrics: MetricFunction, y_true: np.ndarray, bounds: np.ndarray, rows: RowWeights
) -> MetricFunction:
    """Adds the coverage and the mean width of prediction intervals, given as [rows, 2]."""

    def row_values(y_true: np.ndarray, bounds: np.ndarray) -> dict[str, np.ndarray]:
        low, high = bounds.T
        return {"coverage": (low <= y_true) & (y_true <= high), "interval_width": high - low}

    compute_means = mean_function(rows, row_values, y_true, bounds)
    return lambda counts: compute_metrics(counts) | compute_means(counts)


def loss_function(task: Task, user_losses: np.ndarray, rows: RowWeights) -> MetricFunction:
    """Returns a far cheaper function that computes only the gate's loss, under the key `loss`.

    `user_losses` is what `loss_per_user` returns.
    """
    user_weights = rows.sum_by_user()
    power = 0.5 if task == "regression" else 1
    return lambda counts: {
        "loss": safe_divide(counts @ user_losses, counts @ user_weights) ** power
    }


def loss_per_user(
    task: Task, y_true: np.ndarray, y_pred: np.ndarray, rows: RowWeights
) -> np.ndarray:
    """Returns the weighted sum of each user's squared errors or log losses."""
    sums = np.zeros(rows.n_users)
    for block in row_blocks(len(y_true)):
        labels, outputs = y_true[block], y_pred[block]
        if task == "regression":
            losses = (outputs[:, 0] - labels) ** 2
        elif task == "binary":
            losses = _binary_log_loss(labels, outputs[:, 0])
        else:
            losses = _log_loss(summarise_classes(labels, outputs)["true_probability"])
        np.add.at(sums, rows.users[block], rows.weights[block] * losses)
    return sums


def summarise_classes(y_true: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Reduces [rows, classes] to the three numbers a row that the metrics and curves need.

    The result is a structured array. If `probabilities` is one already, it is returned as it is.
    """
    if probabilities.dtype.names:
        return probabilities
    dtype = probabilities.dtype
    summary = np.zeros(
        len(y_true),
        [("top_class", np.int32), ("top_probability", dtype), ("true_probability", dtype)],
    )
    top_class = probabilities.argmax(1)
    summary["top_class"] = top_class
    summary["top_probability"] = probabilities[np.arange(len(y_true)), top_class]
    # A class that training never saw comes after the last output, and has probability 0.
    rows = np.flatnonzero(y_true < probabilities.shape[1])
    summary["true_probability"][rows] = probabilities[rows, y_true[rows].astype(np.int64)]
    return summary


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


def _log_loss(true_probability: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(true_probability, _MIN_PROBABILITY), dtype=np.float64)


def _binary_log_loss(y_true: np.ndarray, probability: np.ndarray) -> np.ndarray:
    return _log_loss(np.abs(1 - y_true - probability.astype(np.float64)))


def _regression_metrics(y_true: np.ndarray, y_pred: np.ndarray, rows: RowWeights) -> MetricFunction:
    shift = y_true[0]  # keeps the variance accurate when the mean is large
    has_negative_labels = y_true.min() < 0

    def row_values(y_true: np.ndarray, y_pred: np.ndarray) -> dict[str, np.ndarray]:
        y_pred = y_pred.astype(np.float64, copy=False)
        errors = y_pred - y_true
        shifted = y_true - shift
        values = {
            "squared_error": errors**2,
            "absolute_error": np.abs(errors),
            "shifted": shifted,
            "shifted_squared": shifted**2,
        }
        if not has_negative_labels:
            values["squared_log_error"] = (np.log1p(y_pred.clip(min=0)) - np.log1p(y_true)) ** 2
        return values

    compute_means = mean_function(rows, row_values, y_true, y_pred)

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
    def row_values(y_true: np.ndarray, probability: np.ndarray) -> dict[str, np.ndarray]:
        return {
            "log_loss": _binary_log_loss(y_true, probability),
            "accuracy": (probability > 0.5) == y_true,
            "predicted_rate": probability,
            "actual_rate": y_true,
        }

    ranking = Ranking(y_true, probability)
    compute_aucs = auc_function(ranking, rows)
    compute_means = mean_function(rows, row_values, y_true, probability)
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
    levels = np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS
    edges = np.quantile(probability.astype(np.float64), levels, overwrite_input=True)
    gaps = np.zeros(rows.n_users * _CALIBRATION_BINS)
    for block in row_blocks(len(y_true)):
        indices = rows.users[block] * _CALIBRATION_BINS + np.searchsorted(edges, probability[block])
        np.add.at(gaps, indices, rows.weights[block] * (probability[block] - y_true[block]))
    return gaps.reshape(-1, _CALIBRATION_BINS)


def _multiclass_metrics(
    y_true: np.ndarray, summary: np.ndarray, rows: RowWeights
) -> MetricFunction:
    def row_values(y_true: np.ndarray, summary: np.ndarray) -> dict[str, np.ndarray]:
        return {
            "accuracy": summary["top_class"] == y_true,
            "log_loss": _log_loss(summary["true_probability"]),
        }

    compute_means = mean_function(rows, row_values, y_true, summary)
    y_pred = summary["top_class"].copy()
    n_classes = int(max(y_true.max(), y_pred.max())) + 1
    outcomes = y_true.astype(np.int32)  # indices into [wrong or right, true class]
    outcomes[y_pred == y_true] += n_classes

    def macro_f1(user_counts: np.ndarray) -> float:
        by_outcome = rows.sum_by_group(outcomes, 2 * n_classes, user_counts)
        false_negatives, true_positives = by_outcome.reshape(2, -1)
        predicted = rows.sum_by_group(y_pred, n_classes, user_counts)
        totals = false_negatives + true_positives + predicted
        is_present = totals > 0
        if not is_present.any():
            return np.nan
        return float(np.mean(2 * true_positives[is_present] / totals[is_present]))

    def compute(counts: np.ndarray) -> dict[str, np.ndarray]:
        metrics = compute_means(counts)
        metrics["macro_f1"] = np.array([macro_f1(user_counts) for user_counts in counts])
        return metrics

    return compute
