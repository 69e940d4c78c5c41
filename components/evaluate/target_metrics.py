"""Metrics with intervals for one target: on all test rows, reweighted, and in parts."""

import numpy as np

from ...core.evaluation.metrics import (
    WHY_UNDEFINED,
    RowWeights,
    loss_function,
    metric_function,
    point_estimates,
)
from ...core.evaluation.results import Scores, TargetEvaluation
from ...core.features.schema import FittedTarget
from ...core.spec.evaluation import LOSSES, METRICS, Task
from .bootstrap import bootstrap, confidence_interval
from .curves import MOST_CLASSES_SHOWN, confusion, curves
from .predictions import TargetPredictions
from .slices import slices_of


def evaluate_target(
    target: FittedTarget, scored: TargetPredictions, future: TargetPredictions | None
) -> TargetEvaluation:
    task = target.task
    plain = scores(task, scored, scored.rows(weighted=False))
    found = TargetEvaluation(
        **dict(plain),
        task=task,
        unlabelled_rows=scored.unlabelled,
        undefined={
            name: WHY_UNDEFINED[name]
            for name in METRICS[task]
            if name in WHY_UNDEFINED and name not in plain.metrics
        },
    )
    found.views["per_user"] = scores(task, scored, scored.rows(weighted=False).per_user())
    if scored.weights is not None:
        found.views["weighted"] = scores(task, scored, scored.rows())
        found.views["weighted_per_user"] = scores(task, scored, scored.rows().per_user())
    for name, part in (("known_users_later", future), ("new_users_later", scored)):
        if part is not None and part.late.any():
            part = part.only(part.late)
            found.views[name] = scores(task, part, part.rows())
    for column, cells in scored.slicers.items():
        parts = ((label, scored.only(chosen)) for label, chosen in slices_of(cells))
        found.slices[column] = {label: scores(task, part, part.rows()) for label, part in parts}
    for who in {"candidate", "live"} & scored.predictions.keys():
        found.curves[who] = curves(task, scored.y_true, scored.predictions[who])
    if 0 < len(target.classes) <= MOST_CLASSES_SHOWN:
        found.classes, found.confusion = confusion(target, scored.y_true, scored.candidate)
    return found


def scores(task: Task, scored: TargetPredictions, rows: RowWeights) -> Scores:
    y_true, users = scored.y_true, int(rows.users.max()) + 1
    baselines = {
        who: point_estimates(metric_function(task, y_true, predicted, rows), rows)
        for who, predicted in scored.predictions.items()
        if who != "candidate"
    }
    ours = metric_function(task, y_true, scored.candidate, rows)
    values, loss = point_estimates(ours, rows), LOSSES[task]
    rivals = [who for who in ("live", "constant") if loss in baselines.get(who, {})]
    losses = {who: loss_function(task, y_true, scored.predictions[who], rows) for who in rivals}
    draws = bootstrap({"candidate": ours, **losses}, rows)
    drawn = draws["candidate"]
    return Scores(
        users=users,
        rows=len(y_true),
        metrics={
            name: confidence_interval(value, drawn[name], users) for name, value in values.items()
        },
        baselines=baselines,
        relative_loss={
            who: confidence_interval(
                float(_excess(values[loss], baselines[who][loss])),
                _excess(drawn[loss], draws[who]["loss"]),
                users,
            )
            for who in rivals
            if loss in values
        },
    )


def _excess(ours: np.ndarray | float, theirs: np.ndarray | float) -> np.ndarray:
    return np.subtract(ours, theirs) / np.maximum(theirs, 1e-12)
