"""What the report and the Kubeflow UI plot."""

import numpy as np

from ...core.evaluation.metrics import Ranking
from ...core.evaluation.results import Curves
from ...core.features.layout import FittedTarget
from ...core.spec.judging import Task

MOST_CLASSES_SHOWN = 50
_POINTS = 100
_BINS = 10


def curves(task: Task, truth: np.ndarray, predicted: np.ndarray) -> Curves:
    if task == "multiclass":  # of the chosen class
        truth, said = predicted.argmax(1) == truth, predicted.max(1)
    else:
        said = predicted[:, 0]
    bins = np.array_split(np.argsort(said), min(_BINS, len(said)))
    found = Curves(calibration=[(float(said[b].mean()), float(truth[b].mean())) for b in bins])
    if task == "regression":
        spreads = (np.quantile(truth[b] - said[b], [0.1, 0.5, 0.9]).tolist() for b in bins)
        found.residuals = [(x, *ys) for (x, _), ys in zip(found.calibration, spreads, strict=True)]
    elif task == "binary" and truth.min() < truth.max():
        ranking = Ranking(truth, said)
        above = ranking.weigh(np.ones(len(truth))).cumsum(1)
        rates = above / above[:, -1:]
        # Evenly along the ROC curve, so that rare positives keep their detail.
        shown = np.unique(np.searchsorted(rates.sum(0), np.linspace(0, 2, _POINTS)))
        false, true, thresholds = np.vstack([rates, ranking.thresholds])[:, shown].tolist()
        found.roc = [(0.0, 0.0, 1.0), *zip(false, true, thresholds, strict=True)]
        found.precision = list(zip(true, (above[1] / above.sum(0))[shown].tolist(), strict=True))
    return found


def confusion(
    target: FittedTarget, truth: np.ndarray, chances: np.ndarray
) -> tuple[list[str], list[list[int]]]:
    truth = truth.astype(np.int64)
    chosen = chances[:, 0] > 0.5 if target.task == "binary" else chances.argmax(1)
    classes = target.classes + ["(not seen in training)"] * int(truth.max() >= len(target.classes))
    cells = np.bincount(truth * len(classes) + chosen, minlength=len(classes) ** 2)
    return classes, cells.reshape(len(classes), -1).tolist()
