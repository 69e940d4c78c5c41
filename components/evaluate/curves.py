"""What the report and the Kubeflow UI plot."""

import numpy as np

from ...core.evaluation.metrics import Ranking
from ...core.evaluation.results import Curves
from ...core.features.schema import FittedTarget
from ...core.spec.evaluation import Task

MOST_CLASSES_SHOWN = 50
_POINTS = 100
_BINS = 10


def curves(task: Task, y_true: np.ndarray, predicted: np.ndarray) -> Curves:
    if task == "multiclass":  # of the chosen class
        y_true, said = predicted.argmax(1) == y_true, predicted.max(1)
    else:
        said = predicted[:, 0]
    bins = np.array_split(np.argsort(said), min(_BINS, len(said)))
    found = Curves(calibration=[(float(said[b].mean()), float(y_true[b].mean())) for b in bins])
    if task == "regression":
        spreads = (np.quantile(y_true[b] - said[b], [0.1, 0.5, 0.9]).tolist() for b in bins)
        found.residuals = [(x, *ys) for (x, _), ys in zip(found.calibration, spreads, strict=True)]
    elif task == "binary" and y_true.min() < y_true.max():
        ranking = Ranking(y_true, said)
        above = ranking.weigh(np.ones(len(y_true))).cumsum(1)
        rates = above / above[:, -1:]
        # Evenly along the ROC curve, so that rare positives keep their detail.
        shown = np.unique(np.searchsorted(rates.sum(0), np.linspace(0, 2, _POINTS)))
        false, true, thresholds = np.vstack([rates, ranking.thresholds])[:, shown].tolist()
        found.roc = [(0.0, 0.0, 1.0), *zip(false, true, thresholds, strict=True)]
        found.precision = list(zip(true, (above[1] / above.sum(0))[shown].tolist(), strict=True))
    return found


def confusion(
    target: FittedTarget, y_true: np.ndarray, chances: np.ndarray
) -> tuple[list[str], list[list[int]]]:
    y_true = y_true.astype(np.int64)
    chosen = chances[:, 0] > 0.5 if target.task == "binary" else chances.argmax(1)
    classes = target.classes + ["(not seen in training)"] * int(y_true.max() >= len(target.classes))
    cells = np.bincount(y_true * len(classes) + chosen, minlength=len(classes) ** 2)
    return classes, cells.reshape(len(classes), -1).tolist()
