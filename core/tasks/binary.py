"""Binary classification predicts the probability of the positive one of two labels."""

from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import pyarrow.compute as pc

from ..errors import InputError
from ..io.column_types.cells import FLAGS, Cells, as_numbers, by_label
from ..io.column_types.type_inference import Column
from ..io.label_encoding import BinaryEncoder, binary_label_map
from ..io.stats import ColumnStats, with_moments
from ..metrics.metric import (
    ACCURACY,
    CALIBRATION_BINS,
    LOG_LOSS,
    Curves,
    GateLoss,
    Metric,
    calibration_curve,
    log_loss,
    relative_cross_entropy,
    rows_by_decile,
)
from ..metrics.ranking import Ranking, auc_function, roc_auc_per_user
from ..metrics.weighting import MetricFunction, RowWeights, mean_function, row_blocks, safe_divide
from ..spec.columns import Target
from .base import Average, Guess, Task, TrainingSample
from .scalar import ColumnRule, ScalarTask

if TYPE_CHECKING:
    from torch import Tensor

_ROC_POINTS = 100


class Binary(ScalarTask):
    """`classes` holds the negative and then the positive label, and `label_map` all spellings."""

    NAME = "binary"
    IS_IN_FORMAT_1 = True
    SETTINGS = ("positive", "given", "veto", "score", "yes_or_no")
    COLUMN_KIND = "binary"
    METRICS: ClassVar = {
        "roc_auc": Metric(
            "ROC AUC",
            "the chance that a positive row scores above a negative one; guessing gets 0.5",
            why_undefined="test users have only one class",
        ),
        "pr_auc": Metric(
            "PR AUC",
            "how well the highest scores pick out the positive rows; guessing gets their share",
            why_undefined="test users have no positive rows",
        ),
        "log_loss": LOG_LOSS,
        "rce": Metric(
            "Relative cross-entropy",
            "the percentage by which the log loss beats always predicting the actual rate",
            why_undefined="test users have only one class",
        ),
        "accuracy": ACCURACY,
        "calibration_error": Metric(
            "Calibration error",
            "the mean gap between the predicted and the actual rate, by decile",
            lower_is_better=True,
        ),
        "user_auc": Metric(
            "ROC AUC within users",
            "ROC AUC among one user's own rows, averaged over the users",
            why_undefined="no test user has rows of both classes",
        ),
        "predicted_rate": Metric(
            "Predicted rate",
            "the mean predicted probability, which should be near the actual rate",
            selectable=False,
        ),
        "actual_rate": Metric(
            "Actual rate", "the share of rows that are positive", selectable=False
        ),
    }
    HEADLINE_METRICS = ("roc_auc", "log_loss")
    GATE_LOSS = GateLoss("log_loss", "log loss")

    @classmethod
    def guess(cls, column: Column, labels: list[str]) -> Guess:
        is_binary = len(labels) == 2 or all(label.lower() in FLAGS for label in labels)
        return Guess(3 if is_binary else 0)

    @classmethod
    def fit(cls, target: Target, column: Column, stats: ColumnStats, warnings: list[str]) -> Self:
        name = target.column
        label_map = binary_label_map(name, stats, target.positive, "Use task: multiclass.")
        classes = _binary_class_names(stats, label_map)
        if len(classes) < 2:
            raise InputError(
                f"The target {name!r} is {classes[0]!r} for all training users, so there is "
                "nothing to learn. Add users with other labels."
            )
        if target.positive is None and label_map != FLAGS:
            warnings.append(
                f"{classes[-1]!r} is taken as the positive label of {name!r}. To choose the label "
                "yourself, set the target's `positive`."
            )
        fitted = cls(column=name, task=cls.NAME, source=column.label_type, constant=[])
        fitted.classes, fitted.label_map, fitted.given = classes, label_map, target.given
        fitted.refit(stats)
        return fitted

    def refit(self, stats: ColumnStats) -> None:
        self.constant = [self.complete_stats(stats).mean or 0.0]

    def complete_stats(self, stats: ColumnStats) -> ColumnStats:
        return with_moments(stats, self.label_map)

    def fit_constant(self, sums: list[float], total_weight: float) -> None:
        if not sums[0]:
            raise InputError(
                f"No training row of {self.column!r} is still positive after data.veto, "
                "data.weight and `given` are applied. Check those columns."
            )
        super().fit_constant(sums, total_weight)

    def encode(self, cells: Cells) -> np.ndarray:
        return as_numbers(by_label(cells, self._encode_labels))

    def _encode_labels(self, labels: Cells) -> Cells:
        codes = BinaryEncoder(self.label_map).encode_labels(labels)
        unknown_labels = labels.filter(pc.is_nan(codes)).drop_null()
        if len(unknown_labels):
            raise InputError(
                f"The binary target {self.column!r} has a third label, "
                f"{unknown_labels[0].as_py()!r}, that the training users do not have. Fix the "
                "label, or use task: multiclass."
            )
        return codes

    def vetoed(self, y_true: np.ndarray, is_vetoed: np.ndarray) -> np.ndarray:
        return np.where(is_vetoed, 0, y_true)

    def initial_scores(self, condition_rate: float) -> "Tensor":
        import torch

        return (torch.tensor(self.constant) / condition_rate).logit(1e-6)

    def loss(self, scores: "Tensor", label: dict[str, "Tensor"]) -> "Tensor":
        from torch.nn import functional

        return functional.binary_cross_entropy_with_logits(scores, label["value"], reduction="none")

    def predict(self, scores: "Tensor", average: Average) -> dict[str, "Tensor"]:
        return {"pred": average(scores.sigmoid())}

    def row_losses(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return _binary_log_loss(y_true, y_pred[:, 0])

    def metric_function(
        self, y_true: np.ndarray, y_pred: np.ndarray, rows: RowWeights
    ) -> MetricFunction:
        return _binary_metrics(y_true, y_pred[:, 0], rows)

    def curves(self, y_true: np.ndarray, y_pred: np.ndarray) -> Curves:
        y_score = y_pred[:, 0]
        curves = Curves(calibration=calibration_curve(y_true, y_score, rows_by_decile(y_score)))
        if y_true.min() < y_true.max():
            _add_roc_and_pr_curves(curves, y_true, y_score)
        return curves

    def predicted_classes(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return y_pred[:, 0] > 0.5

    def quantities(self, y_pred: np.ndarray) -> dict[str, np.ndarray]:
        positive = self.classes[-1]
        is_flag = FLAGS.get(positive.lower()) == 1
        event = f"of “{self.name}”" if is_flag else f"that “{self.name}” is “{positive}”"
        return {f"the chance {event}": y_pred[:, 0]}

    def last_span_rule(self, column: str, sample: TrainingSample) -> ColumnRule:
        return self.fit_rule(column, sample)  # log loss needs a probability, and not a yes or no

    def can_start_from(self, parent: Task) -> bool:
        return super().can_start_from(parent) and self._has_same_positive(parent)

    def is_renamed(self, live: Task) -> bool:
        return any(label.lower() not in live.label_map for label in self.classes)

    def align(
        self, live: Task, y_true: np.ndarray, y_pred: np.ndarray, missing: list[str]
    ) -> np.ndarray:
        return y_pred if self._has_same_positive(live) else 1 - y_pred

    def _has_same_positive(self, other: Task) -> bool:
        """Returns False if the other target takes this one's positive label as negative."""
        return other.label_map.get(self.classes[-1].lower(), 1.0) == 1.0


def _binary_class_names(stats: ColumnStats, label_map: dict[str, float]) -> list[str]:
    """Returns the most frequent spelling of each class that occurs, with the negative one first."""
    names: dict[float, str] = {}
    for label in stats.vocabulary:  # the most frequent label comes first
        names.setdefault(label_map[label.lower()], label)
    return [names[value] for value in sorted(names)]


def _binary_log_loss(y_true: np.ndarray, probability: np.ndarray) -> np.ndarray:
    return log_loss(np.abs(1 - y_true - probability.astype(np.float64)))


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
    levels = np.arange(1, CALIBRATION_BINS) / CALIBRATION_BINS
    edges = np.quantile(probability.astype(np.float64), levels, overwrite_input=True)
    gaps = np.zeros(rows.n_users * CALIBRATION_BINS)
    for block in row_blocks(len(y_true)):
        indices = rows.users[block] * CALIBRATION_BINS + np.searchsorted(edges, probability[block])
        np.add.at(gaps, indices, rows.weights[block] * (probability[block] - y_true[block]))
    return gaps.reshape(-1, CALIBRATION_BINS)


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
