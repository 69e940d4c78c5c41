"""Computes one target's metrics and intervals: on all test rows, reweighted, and by slice."""

import numpy as np

from ...core.evaluation.bootstrap import bootstrap, confidence_interval
from ...core.evaluation.metrics import (
    WHY_UNDEFINED,
    loss_function,
    metric_function,
    point_estimates,
    with_interval_metrics,
)
from ...core.evaluation.results import Scores, TargetEvaluation, is_earlier_version
from ...core.evaluation.weighting import RowWeights
from ...core.features.schema import FittedTarget
from ...core.spec.evaluation import LOSSES, METRICS, Task
from .curves import MAX_CONFUSION_CLASSES, compute_curves, confusion_matrix
from .predictions import TargetPredictions
from .slices import slice_rows


def evaluate_target(
    target: FittedTarget, test: TargetPredictions, future: TargetPredictions | None
) -> TargetEvaluation:
    """Evaluates one target. `future` holds the training users' rows in the held-out period."""
    task = target.task
    unweighted = compute_scores(task, test, test.row_weights(weighted=False))
    undefined = {
        name: WHY_UNDEFINED[name]
        for name in METRICS[task]
        if name in WHY_UNDEFINED and name not in unweighted.metrics
    }
    evaluation = TargetEvaluation(
        **dict(unweighted),
        task=task,
        unlabelled_rows=test.unlabelled_rows,
        undefined=undefined,
        views=_score_views(task, test, future),
    )
    for column, cells in test.slice_columns.items():
        evaluation.slices[column] = {
            label: _score_subset(task, test, mask) for label, mask in slice_rows(cells, test.users)
        }
    for model in ("candidate", "live"):
        if model in test.y_pred:
            evaluation.curves[model] = compute_curves(task, test.y_true, test.y_pred[model])
    if 0 < len(target.classes) <= MAX_CONFUSION_CLASSES:
        matrix = confusion_matrix(target, test.y_true, test.y_pred["candidate"])
        evaluation.classes = matrix.classes
        evaluation.confusion = matrix.counts
    return evaluation


def _score_views(
    task: Task, test: TargetPredictions, future: TargetPredictions | None
) -> dict[str, Scores]:
    """Returns the scores under each other weighting of the rows, and in the held-out period."""
    unweighted = test.row_weights(weighted=False)
    views = {"per_user": compute_scores(task, test, unweighted.normalized_per_user())}
    if test.weights is not None:
        weighted = test.row_weights()
        views["weighted"] = compute_scores(task, test, weighted)
        views["weighted_per_user"] = compute_scores(task, test, weighted.normalized_per_user())
    if future is not None and future.in_holdout.any():
        views["known_users_later"] = _score_subset(task, future, future.in_holdout)
    if test.in_holdout.any():
        views["new_users_later"] = _score_subset(task, test, test.in_holdout)
    return views


def _score_subset(task: Task, predictions: TargetPredictions, mask: np.ndarray) -> Scores:
    subset = predictions.filter(mask)
    return compute_scores(task, subset, subset.row_weights())


def compute_scores(task: Task, predictions: TargetPredictions, rows: RowWeights) -> Scores:
    """Returns the candidate's metrics with bootstrap intervals, and compares it with baselines."""
    y_true, y_pred = predictions.y_true, predictions.y_pred
    n_users = rows.n_users
    loss_name = LOSSES[task]

    baseline_metrics = {}
    for model in y_pred:
        if is_earlier_version(model):  # only the gate looks at these, and only at their loss
            losses = point_estimates(loss_function(task, y_true, y_pred[model], rows), rows)
            baseline_metrics[model] = {loss_name: losses["loss"]} if losses else {}
        elif model != "candidate":
            compute_metrics = metric_function(task, y_true, y_pred[model], rows)
            baseline_metrics[model] = point_estimates(compute_metrics, rows)
    compute_candidate_metrics = metric_function(task, y_true, y_pred["candidate"], rows)
    if predictions.bounds is not None:
        compute_candidate_metrics = with_interval_metrics(
            compute_candidate_metrics, y_true, predictions.bounds, rows
        )
    candidate_metrics = point_estimates(compute_candidate_metrics, rows)

    # The gate needs intervals only against these baselines, and only for the loss.
    gate_baselines = [
        model
        for model in ("live", "constant", *filter(is_earlier_version, y_pred))
        if loss_name in baseline_metrics.get(model, {})
    ]
    metric_functions = {"candidate": compute_candidate_metrics}
    for model in gate_baselines:
        metric_functions[model] = loss_function(task, y_true, y_pred[model], rows)
    resampled = bootstrap(metric_functions, rows)

    relative_loss = {}
    if loss_name in candidate_metrics:
        for model in gate_baselines:
            value = _relative_loss(candidate_metrics[loss_name], baseline_metrics[model][loss_name])
            resamples = _relative_loss(resampled["candidate"][loss_name], resampled[model]["loss"])
            relative_loss[model] = confidence_interval(float(value), resamples, n_users)
    return Scores(
        users=n_users,
        rows=len(y_true),
        metrics={
            name: confidence_interval(value, resampled["candidate"][name], n_users)
            for name, value in candidate_metrics.items()
        },
        baselines=baseline_metrics,
        relative_loss=relative_loss,
    )


def _relative_loss(loss: np.ndarray | float, baseline_loss: np.ndarray | float) -> np.ndarray:
    return np.subtract(loss, baseline_loss) / np.maximum(baseline_loss, 1e-12)
