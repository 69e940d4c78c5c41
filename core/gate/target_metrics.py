"""Computes one target's metrics: on all test rows, by period and by slice, with their evidence."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..evaluation.bootstrap import bootstrap, confidence_interval
from ..evaluation.newest import judged_period, newest_rows
from ..evaluation.results import Evidence, LossSums, Scores, TargetEvaluation, is_earlier_version
from ..io.column_types.cells import Cells, as_labels, as_numbers, by_label
from ..metrics.weighting import (
    MetricFunction,
    RowWeights,
    mean_function,
    point_estimates,
    row_blocks,
    safe_divide,
)
from ..tasks import Task
from .predictions import TargetPredictions

_MAX_CONFUSION_CLASSES = 50


def evaluate_target(
    target: Task,
    test: TargetPredictions,
    future: TargetPredictions | None,
    live_start: float | None = None,
) -> TargetEvaluation:
    """Evaluates one target.

    `future` holds the training users' rows in the held-out period, and `live_start` is the time at
    which the live model's own test rows began.
    """
    unweighted = compute_scores(target, test, test.row_weights(weighted=False))
    undefined = {
        name: metric.why_undefined
        for name, metric in target.METRICS.items()
        if metric.why_undefined and name not in unweighted.metrics
    }
    evaluation = TargetEvaluation(
        **dict(unweighted),
        task=target.task,
        link=target.link,
        unlabelled_rows=test.unlabelled_rows,
        undefined=undefined,
        views=_score_views(target, test, future),
    )
    if test.times is not None:
        evaluation.period = judged_period(test.times)
        for name, mask in newest_rows(test.times, live_start):
            evaluation.views[name] = _score_subset(target, test, mask)
    for column, cells in test.slice_columns.items():
        evaluation.slices[column] = {
            label: _score_subset(target, test, mask)
            for label, mask in slice_rows(cells, test.users)
        }
    for model in ("candidate", "live"):
        if model in test.y_pred:
            evaluation.curves[model] = target.curves(test.y_true, test.y_pred[model])
    if 0 < len(target.classes) <= _MAX_CONFUSION_CLASSES:
        top_class = target.predicted_classes(test.y_true, test.y_pred["candidate"])
        evaluation.classes, evaluation.confusion = _confusion_matrix(target, test.y_true, top_class)
    return evaluation


def _score_views(
    target: Task, test: TargetPredictions, future: TargetPredictions | None
) -> dict[str, Scores]:
    """Returns the scores under each other weighting of the rows, and in the held-out period."""
    unweighted = test.row_weights(weighted=False)
    views = {"per_user": compute_scores(target, test, unweighted.normalized_per_user())}
    if test.weights is not None:
        weighted = test.row_weights()
        views["weighted"] = compute_scores(target, test, weighted)
        views["weighted_per_user"] = compute_scores(target, test, weighted.normalized_per_user())
    if future is not None and future.in_holdout.any():
        views["known_users_later"] = _score_subset(target, future, future.in_holdout)
    if test.in_holdout.any():
        views["new_users_later"] = _score_subset(target, test, test.in_holdout)
    return views


def _score_subset(target: Task, predictions: TargetPredictions, mask: np.ndarray) -> Scores:
    subset = predictions.filter(mask)
    return compute_scores(target, subset, subset.row_weights())


def compute_scores(target: Task, predictions: TargetPredictions, rows: RowWeights) -> Scores:
    """Returns the candidate's metrics with bootstrap intervals, and compares it with baselines."""
    y_true, y_pred = predictions.y_true, predictions.y_pred
    user_losses, baseline_metrics = {}, {}
    for model, outputs in y_pred.items():
        user_losses[model] = target.loss_per_user(y_true, outputs, rows)
        if is_earlier_version(model):  # only the gate looks at these, and only at their loss
            losses = point_estimates(_loss_function(target, user_losses[model], rows), rows)
            baseline_metrics[model] = {target.GATE_LOSS.metric: losses["loss"]} if losses else {}
        elif model != "candidate":
            compute_metrics = target.metric_function(y_true, outputs, rows)
            baseline_metrics[model] = point_estimates(compute_metrics, rows)
    compute_metrics = target.metric_function(y_true, y_pred["candidate"], rows)
    if predictions.bounds is not None:
        compute_metrics = _with_interval_metrics(compute_metrics, y_true, predictions.bounds, rows)
    scores = bootstrap_scores(target, user_losses, rows, compute_metrics)
    scores.baselines = baseline_metrics
    return scores


def bootstrap_scores(
    target: Task,
    user_losses: dict[str, np.ndarray],
    rows: RowWeights,
    compute_metrics: MetricFunction,
) -> Scores:
    """Bootstraps the candidate's metrics, and its loss relative to each other model's."""
    functions = {model: _loss_function(target, sums, rows) for model, sums in user_losses.items()}
    losses = {model: point_estimates(function, rows) for model, function in functions.items()}
    resampled = bootstrap(functions | {"metrics": compute_metrics}, rows)
    scores = Scores(
        users=rows.n_users, rows=len(rows.users), metrics={}, baselines={}, relative_loss={}
    )
    for name, value in point_estimates(compute_metrics, rows).items():
        scores.metrics[name] = confidence_interval(value, resampled["metrics"][name], scores.users)
    for model, loss in losses.items():
        if model == "candidate" or not loss or not losses["candidate"]:
            continue
        value = _relative_loss(losses["candidate"]["loss"], loss["loss"])
        resamples = _relative_loss(resampled["candidate"]["loss"], resampled[model]["loss"])
        scores.relative_loss[model] = confidence_interval(float(value), resamples, scores.users)
        scores.loss_sums[model] = _sum_losses(user_losses["candidate"], user_losses[model])
    return scores


def _sum_losses(candidate: np.ndarray, baseline: np.ndarray) -> LossSums:
    return LossSums(
        candidate=candidate.sum(),
        baseline=baseline.sum(),
        candidate_squared=float(candidate @ candidate),
        baseline_squared=float(baseline @ baseline),
        product=float(candidate @ baseline),
    )


def _relative_loss(loss: np.ndarray | float, baseline_loss: np.ndarray | float) -> np.ndarray:
    return np.subtract(loss, baseline_loss) / np.maximum(baseline_loss, 1e-12)


def _loss_function(target: Task, user_losses: np.ndarray, rows: RowWeights) -> MetricFunction:
    """Returns a cheap function that computes only the gate's loss, under the key `loss`."""
    user_weights, power = rows.sum_by_user(), target.gate_power()
    return lambda counts: {
        "loss": safe_divide(counts @ user_losses, counts @ user_weights) ** power
    }


def _with_interval_metrics(
    compute_metrics: MetricFunction, y_true: np.ndarray, bounds: np.ndarray, rows: RowWeights
) -> MetricFunction:
    """Adds the coverage and the mean width of prediction intervals, given as [rows, 2]."""

    def row_values(y_true: np.ndarray, bounds: np.ndarray) -> dict[str, np.ndarray]:
        low, high = bounds.T
        return {"coverage": (low <= y_true) & (y_true <= high), "interval_width": high - low}

    compute_means = mean_function(rows, row_values, y_true, bounds)
    return lambda counts: compute_metrics(counts) | compute_means(counts)


def _confusion_matrix(
    target: Task, y_true: np.ndarray, top_class: np.ndarray
) -> tuple[list[str], list[list[int]]]:
    """Returns the classes, and the count of rows by true class and then by predicted class."""
    true_class, classes = y_true.astype(np.int64), list(target.classes)
    if true_class.max() >= len(classes):
        classes.append("(not seen in training)")
    counts = np.bincount(true_class * len(classes) + top_class, minlength=len(classes) ** 2)
    return classes, counts.reshape(len(classes), -1).tolist()


_MAX_VALUE_SLICES = 20


class Slice(NamedTuple):
    """A slice is a named subset of the rows."""

    label: str
    mask: np.ndarray


def slice_rows(cells: Cells, users: np.ndarray) -> Iterator[Slice]:
    """Yields the non-empty slices: by value, or by quartile for many distinct numbers or dates."""
    if cells.type != pa.string() and _has_many_values(cells):
        labels, indices = _slice_by_quartile(cells)
    else:
        labels, indices = _slice_by_value(cells, users)
    slices = (Slice(label, indices == index) for index, label in enumerate(labels))
    return (row_slice for row_slice in slices if row_slice.mask.any())


def _has_many_values(cells: Cells) -> bool:
    """Stops counting early, because a hash table of millions of distinct values is large."""
    distinct = pa.array([], cells.type)
    for block in row_blocks(len(cells)):
        distinct = pc.unique(pa.concat_arrays([distinct, pc.unique(cells[block])])).drop_null()
        if len(distinct) > _MAX_VALUE_SLICES:
            return True
    return False


def _slice_by_value(cells: Cells, users: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Returns the most frequent values' labels, then the others', and each row's index in them.

    A value that only one user has may be their name or address, so it is among the others.
    """
    rows = pa.table({"value": cells, "user": users})
    by_value = rows.group_by("value", use_threads=False).aggregate(
        [("user", "count"), ("user", "min"), ("user", "max")]
    )
    shared = by_value.filter(pc.not_equal(by_value["user_min"], by_value["user_max"]))
    frequent_labels = as_labels(shared.sort_by([("user_count", "descending")])["value"])
    top_labels = pc.unique(frequent_labels.drop_null())[:_MAX_VALUE_SLICES]
    others, missing = len(top_labels), len(top_labels) + 1

    def slice_indices(labels: Cells) -> Cells:
        indices = pc.index_in(labels, top_labels).fill_null(others)
        return pc.if_else(labels.is_null(), missing, indices).cast(pa.int8())

    indices = [by_label(cells[block], slice_indices) for block in row_blocks(len(cells))]
    return [*top_labels.to_pylist(), "(others)", "(missing)"], np.concatenate(indices)


def _slice_by_quartile(cells: Cells) -> tuple[list[str], np.ndarray]:
    """Returns the labels of the quartiles and the missing rows, and each row's index in them."""

    def format_value(value: float) -> str:
        if pa.types.is_timestamp(cells.type):
            return f"{datetime.fromtimestamp(value, UTC):%Y-%m-%d %H:%M:%S}"
        return f"{value:.7g}"

    values = as_numbers(cells)
    edges = np.unique(
        np.quantile(values[np.isfinite(values)], [0.25, 0.5, 0.75, 1], method="lower")
    )
    labels = []
    indices = np.full(len(values), len(edges), np.int8)
    for index, (low, high) in enumerate(pairwise([-np.inf, *edges])):
        mask = (values > low) & (values <= high)
        indices[mask] = index
        labels.append(f"{format_value(values[mask].min())} to {format_value(high)}")
    return [*labels, "(missing)"], indices


_MAX_ROWS = 200_000  # for the test of association, which needs far fewer


def gather_evidence(target: Task, test: TargetPredictions) -> Evidence:
    rows, sample = test.row_weights(), _sample(len(test.y_true))
    all_labels = target.outcomes(test.y_true)
    labels, counts = np.unique(all_labels[sample], return_counts=True)
    usual_label = labels[counts.argmax()]
    is_known_class = 0 <= usual_label < len(target.classes)
    y_pred = test.y_pred["candidate"][sample]
    return Evidence(
        usual_class=target.classes[int(usual_label)] if is_known_class else "",
        users_with_other_labels=_count_users(rows, all_labels != usual_label),
        follows_labels=target.follows_labels(rows.users[sample], test.y_true[sample], y_pred),
    )


def _sample(n_rows: int) -> slice:
    return slice(None, None, n_rows // _MAX_ROWS + 1)


def _count_users(rows: RowWeights, mask: np.ndarray) -> int:
    """Counts the users who have a row with weight where `mask` is true."""
    return int(np.count_nonzero(np.bincount(rows.users[mask & (rows.weights > 0)])))
