"""Metrics with intervals for one target: on all test rows, reweighted, and in parts."""

import numpy as np

from ...core.evaluation.metrics import WHY_UNDEFINED, Rows, loss_for, measure_for, values_of
from ...core.evaluation.results import Scores, TargetEvaluation
from ...core.features.layout import FittedTarget
from ...core.spec.judging import LOSSES, METRICS, Task
from .curves import MOST_CLASSES_SHOWN, confusion, curves
from .predictions import Scored
from .resampling import estimate, resample
from .slices import slices_of


def measure(target: FittedTarget, scored: Scored, future: Scored | None) -> TargetEvaluation:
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
        found.curves[who] = curves(task, scored.truth, scored.predictions[who])
    if 0 < len(target.classes) <= MOST_CLASSES_SHOWN:
        found.classes, found.confusion = confusion(target, scored.truth, scored.candidate)
    return found


def scores(task: Task, scored: Scored, rows: Rows) -> Scores:
    truth, users = scored.truth, int(rows.users.max()) + 1
    baselines = {
        who: values_of(measure_for(task, truth, predicted, rows), rows)
        for who, predicted in scored.predictions.items()
        if who != "candidate"
    }
    ours = measure_for(task, truth, scored.candidate, rows)
    values, loss = values_of(ours, rows), LOSSES[task]
    rivals = [who for who in ("live", "constant") if loss in baselines.get(who, {})]
    losses = {who: loss_for(task, truth, scored.predictions[who], rows) for who in rivals}
    draws = resample({"candidate": ours, **losses}, rows)
    drawn = draws["candidate"]
    return Scores(
        users=users,
        rows=len(truth),
        metrics={name: estimate(value, drawn[name], users) for name, value in values.items()},
        baselines=baselines,
        excess={
            who: estimate(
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
