"""Describes a metric, and holds the formulas and curves that several tasks share."""

from typing import NamedTuple

import numpy as np

from ..documents import Record, left_out_if_empty

Points = list[tuple[float, float]]

CALIBRATION_BINS = 10
_MIN_PROBABILITY = 1e-7
_MIN_Z_SCORE = 3  # noise reaches this about once in 700 tries


class Metric(NamedTuple):
    """Says how a metric is shown, compared and pooled."""

    title: str
    explanation: str  # follows "<title> is " in the report
    lower_is_better: bool = False
    power: float = 1  # the metric is a mean over rows raised to this power, such as 0.5 for RMSE
    why_undefined: str = ""  # the reason that the report gives if test users give it no value
    selectable: bool = True  # whether `train.monitor` and `gate.floors` can name it


class GateLoss(NamedTuple):
    """Describes the metric by which the gate compares two models."""

    metric: str
    words: str  # its name within a sentence
    #: A first model that loses by this share to a simple rule fails, however wide the interval is.
    large_gap: float = 0.2
    #: Whether every candidate must be ahead of all simple rules, and not just near them.
    must_beat_rules: bool = False


class RiskGroup(Record):
    """Each point is a time, and the share of a group's rows that have had no event by then."""

    predicted: Points
    actual: Points  # the Kaplan-Meier estimate


class Curves(Record):
    """Holds the points of one model's plots. A plot that does not suit the task is empty."""

    #: Each point is (false positive rate, true positive rate, threshold).
    roc: list[tuple[float, float, float]] = []
    #: Each point is (recall, precision).
    precision: Points = []
    #: Each point is (mean prediction, mean label) in one bin of predictions.
    calibration: Points = []
    #: Each point is a bin's mean prediction, then its residuals' 10th, 50th and 90th percentiles.
    residuals: list[tuple[float, float, float, float]] = []
    #: Each point is (the sum of the predictions, the sum of the labels) in a bin of `calibration`.
    totals: Points = left_out_if_empty([])
    #: The rows are grouped by their expected time to the event, the shortest first.
    survival: list[RiskGroup] = left_out_if_empty([])


LOG_LOSS = Metric(
    "Log loss",
    "how surprised the model is by the labels; confident mistakes cost most",
    lower_is_better=True,
)
ACCURACY = Metric("Accuracy", "the share of rows whose most likely class is the right one")


def log_loss(true_probability: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(true_probability, _MIN_PROBABILITY), dtype=np.float64)


def relative_cross_entropy(
    log_loss: np.ndarray | float, positive_rate: np.ndarray | float
) -> np.ndarray:
    """Returns the percentage by which a log loss beats always predicting the positive rate."""
    negative_rate = 1 - positive_rate
    entropy = -positive_rate * np.log(positive_rate) - negative_rate * np.log1p(-positive_rate)
    return 100 * (1 - log_loss / entropy)


def rows_by_decile(y_score: np.ndarray) -> list[np.ndarray]:
    return np.array_split(np.argsort(y_score), min(CALIBRATION_BINS, len(y_score)))


def calibration_curve(y_true: np.ndarray, y_score: np.ndarray, bins: list[np.ndarray]) -> Points:
    return [(float(y_score[rows].mean()), float(y_true[rows].mean())) for rows in bins]


def is_clearly_positive(terms: np.ndarray) -> bool:
    """Tests whether a sum is above 0 by more than it would be if its terms had random signs."""
    return bool(terms.sum() > _MIN_Z_SCORE * np.linalg.norm(terms))
