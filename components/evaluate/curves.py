"""Computes the curves and the confusion matrix that the report and the Kubeflow UI plot."""

from typing import NamedTuple

import numpy as np

from ...core.evaluation.metrics import summarise_classes
from ...core.evaluation.results import Curves
from ...core.features.schema import FittedTarget
from ...core.metrics.ranking import Ranking
from ...core.metrics.weighting import RowWeights
from ...core.spec.evaluation import Task

MAX_CONFUSION_CLASSES = 50
_ROC_POINTS = 100
_CALIBRATION_BINS = 10


class ConfusionMatrix(NamedTuple):
    """Counts the rows by true class and then by predicted class."""

    classes: list[str]
    counts: list[list[int]]


def compute_curves(task: Task, y_true: np.ndarray, y_pred: np.ndarray) -> Curves:
    """Returns the calibration curve, and the residual or ROC and PR curves if the task has them."""
    if task == "multiclass":
        # Calibration compares the top class's probability with how often that class is right.
        summary = summarise_classes(y_true, y_pred)
        y_true = summary["top_class"] == y_true
        y_score = summary["top_probability"]
    else:
        y_score = y_pred[:, 0]

    curves = Curves()
    for bin_rows in np.array_split(np.argsort(y_score), min(_CALIBRATION_BINS, len(y_score))):
        mean_score = float(y_score[bin_rows].mean())
        curves.calibration.append((mean_score, float(y_true[bin_rows].mean())))
        if task == "regression":
            residuals = y_true[bin_rows] - y_score[bin_rows]
            low, median, high = np.quantile(residuals, [0.1, 0.5, 0.9]).tolist()
            curves.residuals.append((mean_score, low, median, high))
    if task == "binary" and y_true.min() < y_true.max():
        _add_roc_and_pr_curves(curves, y_true, y_score)
    return curves


def _add_roc_and_pr_curves(curves: Curves, y_true: np.ndarray, y_score: np.ndarray) -> None:
    ranking = Ranking(y_true, y_score)
    histogram = ranking.histogram(RowWeights.plain(len(y_true)))
    false_positives, true_positives = histogram.cumsum(1, out=histogram)
    negatives, positives = histogram[:, -1]

    # The points are evenly spaced along the ROC curve, so that rare positives keep their detail.
    distances = false_positives / negatives + true_positives / positives
    points = np.unique(np.searchsorted(distances, np.linspace(0, 2, _ROC_POINTS)))
    curves.roc.append((0.0, 0.0, 1.0))
    for point in points:
        fpr = float(false_positives[point] / negatives)
        tpr = float(true_positives[point] / positives)
        precision = float(true_positives[point] / histogram[:, point].sum())
        curves.roc.append((fpr, tpr, float(ranking.thresholds[point])))
        curves.precision.append((tpr, precision))


def confusion_matrix(
    target: FittedTarget, y_true: np.ndarray, y_pred: np.ndarray
) -> ConfusionMatrix:
    y_true = y_true.astype(np.int64)
    if target.task == "binary":
        top_class = y_pred[:, 0] > 0.5
    else:
        top_class = summarise_classes(y_true, y_pred)["top_class"]
    classes = list(target.classes)
    if y_true.max() >= len(classes):
        classes.append("(not seen in training)")
    counts = np.bincount(y_true * len(classes) + top_class, minlength=len(classes) ** 2)
    return ConfusionMatrix(classes, counts.reshape(len(classes), -1).tolist())
