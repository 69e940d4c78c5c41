"""Regression predicts the mean of a number, and optionally an interval around it."""

from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from ..io.column_types.type_inference import Column
from ..io.stats import ColumnStats
from ..metrics.metric import Curves, GateLoss, Metric, calibration_curve, rows_by_decile
from ..metrics.weighting import MetricFunction, RowWeights, mean_function, safe_divide
from ..spec.columns import Target
from .base import Average, Guess, float64_constant
from .scalar import ScalarTask

if TYPE_CHECKING:
    from torch import Tensor

_MIN_HALF_WIDTH = 1e-4  # of an interval, in standard deviations of the target


class Regression(ScalarTask):
    """The network learns the standardised label by squared error, and an interval by quantiles."""

    NAME = "regression"
    IS_IN_FORMAT_1 = True
    SETTINGS = ("interval", "score", "link")
    METRICS: ClassVar = {
        "rmse": Metric(
            "RMSE",
            "the typical error in the target's units, with large errors counting most",
            lower_is_better=True,
            power=0.5,
        ),
        "mae": Metric(
            "MAE", "the mean size of the errors, in the target's units", lower_is_better=True
        ),
        "r2": Metric(
            "R²",
            "the share of the target's variance that the model explains; its mean gets 0",
            why_undefined="the target is the same in all test rows",
        ),
        "rmsle": Metric(
            "RMSLE",
            "RMSE on a log scale, which is roughly the typical relative error",
            lower_is_better=True,
            power=0.5,
        ),
        "deviance": Metric(
            "Deviance",
            "a squared error that weighs large amounts less, so that a few do not decide it",
            lower_is_better=True,
        ),
        "total_ratio": Metric(
            "Total ratio",
            "the sum of the predictions divided by the sum of the labels; 1 is unbiased",
            selectable=False,
        ),
        "coverage": Metric(
            "Interval coverage",
            "the share of labels that lie within their prediction interval",
            selectable=False,
        ),
        "interval_width": Metric(
            "Interval width",
            "the mean distance between the bounds, in the target's units",
            selectable=False,
        ),
    }
    HEADLINE_METRICS = ("rmse", "mae")
    GATE_LOSS = GateLoss("rmse", "RMSE", large_gap=0.1)  # a fifth of the summed squares

    @classmethod
    def guess(cls, column: Column, labels: list[str]) -> Guess:
        return Guess(1)

    @classmethod
    def fit(cls, target: Target, column: Column, stats: ColumnStats, warnings: list[str]) -> Self:
        fitted = cls(column=target.column, task=cls.NAME, source=column.type, constant=[])
        fitted.refit(stats)
        return fitted

    def refit(self, stats: ColumnStats) -> None:
        self.constant, self.std = [stats.mean or 0.0], stats.std or 1.0

    @property
    def centre(self) -> float:
        return self.constant[0]

    def standardise(self, y_true: np.ndarray) -> np.ndarray:
        return (y_true - self.centre) / self.std

    def unstandardise(self, labels: np.ndarray) -> np.ndarray:
        y_true = labels * self.std + self.centre
        # Rounding in float32 may leave a 0 slightly negative, which has no RMSLE.
        y_true[np.abs(y_true) < 1e-6 * abs(self.centre)] = 0
        return y_true

    def loss(self, scores: "Tensor", label: dict[str, "Tensor"]) -> "Tensor":
        from torch.nn import functional

        return functional.mse_loss(scores, label["value"], reduction="none")

    def predict(self, scores: "Tensor", average: Average) -> dict[str, "Tensor"]:
        scores = average(scores)
        mean, std = float64_constant(self.centre, scores), float64_constant(self.std, scores)
        return {"pred": scores.double() * std + mean}

    def interval_loss(self, scores: "Tensor", bounds: "Tensor", label: "Tensor") -> "Tensor":
        """Returns the pinball loss of both bounds."""
        import torch

        assert self.interval
        tail = (1 - self.interval) / 2
        errors = label - scores.detach()  # the bounds must not pull the prediction along
        beyond_bounds = torch.cat([-errors, errors], -1) - _half_widths(bounds)
        losses = torch.maximum((1 - tail) * beyond_bounds, -tail * beyond_bounds)
        return losses.sum(-1, keepdim=True)

    def predict_interval(
        self, prediction: "Tensor", bounds: "Tensor", scale: "Tensor"
    ) -> dict[str, "Tensor"]:
        distances = (_half_widths(bounds) * scale).double()
        distances = distances * float64_constant(self.std, distances)
        return {"low": prediction - distances[..., :1], "high": prediction + distances[..., 1:]}

    def row_losses(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return (y_pred[:, 0] - y_true) ** 2

    def metric_function(
        self, y_true: np.ndarray, y_pred: np.ndarray, rows: RowWeights
    ) -> MetricFunction:
        return _regression_metrics(y_true, y_pred[:, 0], rows)

    def curves(self, y_true: np.ndarray, y_pred: np.ndarray) -> Curves:
        y_score = y_pred[:, 0]
        bins = rows_by_decile(y_score)
        curves = Curves(calibration=calibration_curve(y_true, y_score, bins))
        for (mean_score, _), rows in zip(curves.calibration, bins, strict=True):
            low, median, high = np.quantile(y_true[rows] - y_score[rows], [0.1, 0.5, 0.9]).tolist()
            curves.residuals.append((mean_score, low, median, high))
        return curves

    @classmethod
    def slice_metric(cls) -> str:
        return "mae"


def _half_widths(scores: "Tensor") -> "Tensor":
    """Turns an interval's two scores into its bounds' distances below and above the prediction."""
    from torch.nn import functional

    return functional.softplus(scores) + _MIN_HALF_WIDTH


def _regression_metrics(y_true: np.ndarray, y_pred: np.ndarray, rows: RowWeights) -> MetricFunction:
    shift = y_true[0]  # keeps the variance accurate when the mean is large
    has_negative_labels = y_true.min() < 0

    def row_values(y_true: np.ndarray, y_pred: np.ndarray) -> dict[str, np.ndarray]:
        y_pred = y_pred.astype(np.float64, copy=False)
        errors = y_pred - y_true
        shifted = y_true - shift
        values = {
            "squared_error": errors**2,
            "absolute_error": np.abs(errors),
            "shifted": shifted,
            "shifted_squared": shifted**2,
        }
        if not has_negative_labels:
            values["squared_log_error"] = (np.log1p(y_pred.clip(min=0)) - np.log1p(y_true)) ** 2
        return values

    compute_means = mean_function(rows, row_values, y_true, y_pred)

    def compute(counts: np.ndarray) -> dict[str, np.ndarray]:
        means = compute_means(counts)
        variance = means["shifted_squared"] - means["shifted"] ** 2
        variance[variance <= 1e-12 * means["shifted_squared"]] = 0  # only rounding error is left
        metrics = {
            "rmse": means["squared_error"] ** 0.5,
            "mae": means["absolute_error"],
            "r2": 1 - safe_divide(means["squared_error"], variance),
        }
        if "squared_log_error" in means:
            metrics["rmsle"] = means["squared_log_error"] ** 0.5
        return metrics

    return compute
