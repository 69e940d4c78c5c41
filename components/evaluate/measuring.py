"""Metrics, intervals and curves for one target."""

import numpy as np

from ...core.evaluation import TargetEvaluation
from ...core.features import FittedTarget
from ...core.metrics import LOSSES, WHY_UNDEFINED, Ranking, metrics_for
from .gate import Comparison
from .predictions import Scored
from .resampling import estimate, resample

_ROC_POINTS = 100
_MOST_CLASSES_SHOWN = 50


def measure(target: FittedTarget, scored: Scored) -> tuple[TargetEvaluation, list[Comparison]]:
    equal = np.ones(len(scored.truth))
    predictions = {"candidate": scored.candidate, **scored.baselines}
    metrics = {who: metrics_for(target.task, scored.truth, p) for who, p in predictions.items()}
    values = {
        who: {name: value for name, metric in found.items() if np.isfinite(value := metric(equal))}
        for who, found in metrics.items()
    }
    ours, loss = values.pop("candidate"), LOSSES[target.task]
    rivals = [name for name in ("live", "constant") if name in values]
    drawn = {name: metrics["candidate"][name] for name in ours}
    draws = resample(drawn | {rival: metrics[rival][loss] for rival in rivals}, scored.users)
    comparisons = []
    for rival in rivals:
        excess = float(_excess(ours[loss], values[rival][loss]))
        found = estimate(excess, _excess(draws[loss], draws[rival]))
        comparisons.append(Comparison(target.column, rival, loss, found))
    evaluation = TargetEvaluation(
        task=target.task,
        users=int(scored.users.max()) + 1,
        rows=len(scored.truth),
        unlabelled_rows=scored.unlabelled,
        metrics={name: estimate(value, draws[name]) for name, value in ours.items()},
        baselines=values,
        undefined={name: WHY_UNDEFINED[name] for name in metrics["candidate"] if name not in ours},
    )
    if "roc_auc" in ours:
        evaluation.roc = _roc(scored)
    if 0 < len(target.classes) <= _MOST_CLASSES_SHOWN:
        evaluation.classes, evaluation.confusion = _confusion(target, scored)
    return evaluation, comparisons


def _excess(ours: np.ndarray | float, theirs: np.ndarray | float) -> np.ndarray:
    return np.subtract(ours, theirs) / np.maximum(theirs, 1e-12)


def _roc(scored: Scored) -> list[tuple[float, float, float]]:
    ranking = Ranking(scored.truth, scored.candidate[:, 0])
    below = ranking.weigh(np.ones(len(scored.truth))).cumsum(1)
    curve = np.vstack([below / below[:, -1:], ranking.thresholds]).T
    shown = np.unique(np.linspace(0, len(curve) - 1, _ROC_POINTS).astype(int))
    return [(0.0, 0.0, 1.0), *map(tuple, curve[shown].tolist())]


def _confusion(target: FittedTarget, scored: Scored) -> tuple[list[str], list[list[int]]]:
    chances, truth = scored.candidate, scored.truth.astype(np.int64)
    chosen = chances[:, 0] > 0.5 if target.task == "binary" else chances.argmax(1)
    classes = target.classes + ["(not seen in training)"] * int(truth.max() >= len(target.classes))
    cells = np.bincount(truth * len(classes) + chosen, minlength=len(classes) ** 2)
    return classes, cells.reshape(len(classes), -1).tolist()
