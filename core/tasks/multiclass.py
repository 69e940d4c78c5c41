"""Multiclass classification predicts the probability of each of several classes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..io.column_types.cells import Cells, as_ids, as_labels
from ..io.column_types.type_inference import Column
from ..io.label_encoding import LabelEncoder, natural_sort_key
from ..io.stats import MAX_CLASSES, ColumnStats
from ..metrics.metric import (
    ACCURACY,
    LOG_LOSS,
    Curves,
    GateLoss,
    Metric,
    calibration_curve,
    is_clearly_positive,
    log_loss,
    rows_by_decile,
)
from ..metrics.weighting import MetricFunction, RowWeights, mean_function
from ..spec.columns import Target
from .base import Average, Guess, Task, one_hot_sums_of_squares

if TYPE_CHECKING:
    from torch import Tensor

_MAX_INTEGER_CLASSES = 10  # a column with more distinct integers is taken for amounts
_MAX_PROBABILITY_COLUMNS = 100  # thousands of them would make scores far larger than their input
_CLASSES_EXPLAINED = 10
_MAX_CLASS_TURNOVER = 0.2  # as a share of the training rows


class Multiclass(Task):
    """A label is an index into `classes`. A class that training did not see comes after them."""

    NAME = "multiclass"
    IS_IN_FORMAT_1 = True
    COLUMN_KIND = "categorical"
    METRICS: ClassVar = {
        "accuracy": ACCURACY,
        "macro_f1": Metric(
            "Macro F1", "the balance of precision and recall, with every class counting equally"
        ),
        "log_loss": LOG_LOSS,
    }
    HEADLINE_METRICS = ("accuracy", "log_loss")
    GATE_LOSS = GateLoss("log_loss", "log loss")

    @classmethod
    def guess(cls, column: Column, labels: list[str]) -> Guess:
        if column.type == "integer" and len(labels) <= _MAX_INTEGER_CLASSES:
            return Guess(2, "; if they are amounts, use regression")
        return Guess(2 if column.type == "text" else 0)

    @classmethod
    def fit(cls, target: Target, column: Column, stats: ColumnStats, warnings: list[str]) -> Self:
        name = target.column
        if stats.distinct is None or stats.distinct > MAX_CLASSES:
            raise InputError(
                f"The target {name!r} has more than the limit of {MAX_CLASSES:,} classes. If it "
                "is a quantity, use task: regression."
            )
        _report_classes_of_one_user(name, stats, warnings)
        fitted = cls(column=name, task=cls.NAME, source=column.label_type, constant=[])
        fitted.classes = sorted(stats.vocabulary, key=natural_sort_key)
        if len(fitted.classes) < 2:
            raise InputError(
                f"The target {name!r} is {fitted.classes[0]!r} for all training users, so there "
                "is nothing to learn. Add users with other labels."
            )
        fitted.refit(stats)
        return fitted

    def refit(self, stats: ColumnStats) -> None:
        rows = [stats.vocabulary.get(label, 0) for label in self.classes]
        self.fit_constant(list(rows), max(sum(rows), 1))

    def label_sums(self, y_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(y_true.astype(int), weights, self.width)

    def encode(self, cells: Cells) -> np.ndarray:
        codes = np.arange(len(self.classes), dtype=np.float64)
        encoder = LabelEncoder(self.classes, codes, unknown_code=len(codes), missing_code=np.nan)
        return encoder.encode(cells)

    def learnable(self, y_true: np.ndarray) -> np.ndarray:
        return np.where(y_true == self.width, np.nan, y_true)

    def sums_of_squares(self, labels: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
        return one_hot_sums_of_squares(labels, groups)

    @property
    def head_names(self) -> list[str | None]:
        return list(self.classes)

    def initial_scores(self, condition_rate: float) -> "Tensor":
        import torch

        return torch.tensor(self.constant).clamp(min=1e-9).log()

    def loss(self, scores: "Tensor", label: dict[str, "Tensor"]) -> "Tensor":
        return -scores.log_softmax(-1).gather(-1, label["value"].long())  # cross-entropy

    def custom_loss_arguments(self, scores: "Tensor", label: "Tensor") -> tuple["Tensor", "Tensor"]:
        return scores.flatten(0, -2), label.flatten().long()

    def predict(self, scores: "Tensor", average: Average) -> dict[str, "Tensor"]:
        return {"pred": average(scores.softmax(-1))}

    def output_columns(self, outputs: Mapping[str, np.ndarray]) -> dict[str, pa.Array]:
        """Gives the most likely class, in the type that the target had, and the probabilities."""
        label_type = {"integer": pa.int64(), "number": pa.float64()}.get(self.source, pa.string())
        classes = pa.array(self.classes).cast(label_type)
        probabilities = outputs["pred"]
        columns = {self.output_name(): classes.take(probabilities.argmax(1))}
        if not self.probability_columns:
            return columns | {self.output_name("prob"): pa.array(probabilities.max(1))}
        for name, values in zip(self.probability_columns, probabilities.T, strict=True):
            columns[name] = pa.array(values)
        return columns

    def summarise(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        """Keeps three numbers a row, as a structured array."""
        if y_pred.dtype.names:
            return y_pred
        dtype = y_pred.dtype
        summary = np.zeros(
            len(y_true),
            [("top_class", np.int32), ("top_probability", dtype), ("true_probability", dtype)],
        )
        top_class = y_pred.argmax(1)
        summary["top_class"] = top_class
        summary["top_probability"] = y_pred[np.arange(len(y_true)), top_class]
        # A class that training never saw comes after the last output, and has probability 0.
        rows = np.flatnonzero(y_true < y_pred.shape[1])
        summary["true_probability"][rows] = y_pred[rows, y_true[rows].astype(np.int64)]
        return summary

    def row_losses(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return log_loss(self.summarise(y_true, y_pred)["true_probability"])

    def metric_function(
        self, y_true: np.ndarray, y_pred: np.ndarray, rows: RowWeights
    ) -> MetricFunction:
        return _multiclass_metrics(y_true, self.summarise(y_true, y_pred), rows)

    def follows_labels(self, users: np.ndarray, y_true: np.ndarray, y_pred: np.ndarray) -> bool:
        top_class = self.predicted_classes(y_true, y_pred)
        by_chance = _probability_of_match(users, y_true, top_class)
        return is_clearly_positive((top_class == y_true) - by_chance)

    def curves(self, y_true: np.ndarray, y_pred: np.ndarray) -> Curves:
        """Calibration compares the top class's probability with how often that class is right."""
        summary = self.summarise(y_true, y_pred)
        is_right, y_score = summary["top_class"] == y_true, summary["top_probability"]
        return Curves(calibration=calibration_curve(is_right, y_score, rows_by_decile(y_score)))

    def predicted_classes(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return self.summarise(y_true, y_pred)["top_class"]

    def quantities(self, y_pred: np.ndarray) -> dict[str, np.ndarray]:
        most_frequent = np.argsort(self.constant)[::-1][:_CLASSES_EXPLAINED]
        return {
            f"the chance that “{self.name}” is “{self.classes[index]}”": y_pred[:, index]
            for index in most_frequent
        }

    def is_renamed(self, live: Task) -> bool:
        """Rare classes come and go, but common ones that swap places were probably renamed."""
        added_share = _share_of_own_classes(self, live)
        return min(added_share, _share_of_own_classes(live, self)) > _MAX_CLASS_TURNOVER

    def align(
        self, live: Task, y_true: np.ndarray, y_pred: np.ndarray, missing: list[str]
    ) -> np.ndarray:
        """Rearranges the classes, and gives a fair log loss for those that are new.

        A probability of 0 would cost so much that any candidate would win. A new class gets its
        share of the training rows or, if that is more, its part of what the removed classes got,
        since it may be one of them by another name. The predicted class stays as it is served.
        """
        # A class that the live model never saw gets probability 0, from a padding column at -1.
        padded = np.pad(y_pred, ((0, 0), (0, 1)))
        live_indices = {label: index for index, label in enumerate(live.classes)}
        aligned = padded[:, [live_indices.get(label, -1) for label in self.classes]]
        removed_probability = y_pred[:, ~np.isin(live.classes, self.classes)].sum(1)
        summary = self.summarise(y_true, np.c_[aligned, removed_probability])

        # No row is judged whose class the version reads as missing, so such a class has no share.
        markers = set(as_ids(pa.array(missing, pa.string())).to_pylist())  # -999.0 is -999
        is_marker = [label in markers for label in as_ids(pa.array(self.classes)).to_pylist()]
        shares = np.where(is_marker, 0, self.constant)
        is_new_class = ~np.isin(self.classes, live.classes)
        added_share = float(shares[is_new_class].sum())
        if not added_share:
            return summary
        rows = np.flatnonzero(np.isin(y_true, np.flatnonzero(is_new_class)))
        probabilities = summary["true_probability"]
        probabilities *= 1 - max(added_share - _share_of_own_classes(live, self), 0)
        factors = np.maximum(removed_probability[rows] / added_share, 1)
        probabilities[rows] = shares[y_true[rows].astype(np.int64)] * factors
        return summary

    @property
    def probability_columns(self) -> list[str]:
        if self.width > _MAX_PROBABILITY_COLUMNS:
            return []
        return [self.output_name(f"prob_{label}") for label in self.classes]

    def performance_function(
        self, y_true: np.ndarray, scores: pa.ChunkedArray, rows: RowWeights
    ) -> MetricFunction:
        is_right = (self.encode(scores) == y_true).astype(np.float64)
        return mean_function(rows, lambda values: {"accuracy": values}, is_right)

    def score_drift(
        self, scores: pa.ChunkedArray, curves: Curves | None, predicted: dict[str, int]
    ) -> float:
        if not predicted:
            return 0.0
        before, labels = np.array(list(predicted.values())), as_labels(scores).to_numpy()
        now = np.array([np.mean(labels == label) for label in predicted])
        return float(np.abs(before / before.sum() - now).sum() / 2)


def _report_classes_of_one_user(name: str, stats: ColumnStats, warnings: list[str]) -> None:
    """Such classes are not in the vocabulary, and no message may quote them."""
    rows = stats.count - sum(stats.vocabulary.values())
    if rows and len(stats.vocabulary) < 2:
        raise InputError(
            f"The target {name!r} has fewer than two classes that several training users have, so "
            "there is nothing to learn about new users. Add users, or choose another target."
        )
    if rows:
        warnings.append(
            f"{rows:,} training rows have a class of {name!r} that no other training user has. "
            "They are not trained on, and the model does not store such classes."
        )


def _share_of_own_classes(target: Task, other: Task) -> float:
    """Returns the share of a target's training rows whose class the other target lacks."""
    is_own = ~np.isin(target.classes, other.classes)
    return float(np.asarray(target.constant)[is_own].sum())


def _multiclass_metrics(
    y_true: np.ndarray, summary: np.ndarray, rows: RowWeights
) -> MetricFunction:
    def row_values(y_true: np.ndarray, summary: np.ndarray) -> dict[str, np.ndarray]:
        return {
            "accuracy": summary["top_class"] == y_true,
            "log_loss": log_loss(summary["true_probability"]),
        }

    compute_means = mean_function(rows, row_values, y_true, summary)
    y_pred = summary["top_class"].copy()
    n_classes = int(max(y_true.max(), y_pred.max())) + 1
    outcomes = y_true.astype(np.int32)  # indices into [wrong or right, true class]
    outcomes[y_pred == y_true] += n_classes

    def macro_f1(user_counts: np.ndarray) -> float:
        by_outcome = rows.sum_by_group(outcomes, 2 * n_classes, user_counts)
        false_negatives, true_positives = by_outcome.reshape(2, -1)
        predicted = rows.sum_by_group(y_pred, n_classes, user_counts)
        totals = false_negatives + true_positives + predicted
        is_present = totals > 0
        if not is_present.any():
            return np.nan
        return float(np.mean(2 * true_positives[is_present] / totals[is_present]))

    def compute(counts: np.ndarray) -> dict[str, np.ndarray]:
        metrics = compute_means(counts)
        metrics["macro_f1"] = np.array([macro_f1(user_counts) for user_counts in counts])
        return metrics

    return compute


def _probability_of_match(users: np.ndarray, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    """Returns the share of each row's user's labels that equal the row's predicted class."""
    first_key = users.astype(np.int64) * (int(max(y_true.max(), y_pred.max())) + 1)
    label_keys = np.sort(first_key + y_true.astype(np.int64))
    wanted = first_key + y_pred
    matches = np.searchsorted(label_keys, wanted, "right") - np.searchsorted(label_keys, wanted)
    return matches / np.bincount(users)[users]
