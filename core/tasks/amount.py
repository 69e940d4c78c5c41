"""An amount, such as spend or a count, is a regression target of which a few rows hold much.

Squared error would fit little but those rows, and a plain head could predict below zero. So the
network gives the logarithm of the mean, as in Poisson regression.
"""

import math
from typing import TYPE_CHECKING, Self

import numpy as np

from ..io.column_types.type_inference import Column
from ..io.stats import ColumnStats
from ..metrics.metric import Curves, GateLoss, rows_by_decile
from ..metrics.weighting import MetricFunction, RowWeights, mean_function, safe_divide
from ..spec.columns import Target
from .base import Average, float64_constant
from .regression import Regression

if TYPE_CHECKING:
    from torch import Tensor

#: For a column to be an amount, its largest tenth holds at least the first share of the total, and
#: its negative values come to at most the second. The key says whether it is one in the live model:
#: the limits favour that model's choice, so that a column near them does not flip from run to run.
_LIMITS = {None: (0.3, 0.1), True: (0.25, 0.2), False: (0.35, 0.05)}

# These are in units of the labels' mean size.
_DEVIANCE_OFFSET = 0.3
_SMALLEST_MEAN = 1e-3
_SMALLEST_SPREAD = 0.1  # of an interval

_MAX_SCORE = 20  # keeps the prediction for an absurd input finite
_ZERO_MARGIN = 0.25  # as a share of an interval's spread


def is_amount(stats: ColumnStats, was_amount: bool | None = None) -> bool:
    """Judges a column by the statistics of its training rows."""
    if not stats.quantiles or stats.min == stats.max or not stats.mean or stats.mean < 0:
        return False
    percentiles = np.array(stats.quantiles).clip(min=0)
    returns = _mean_negative_part(stats)
    positive_mean = stats.mean + returns
    # The percentiles say little of the largest values, which the mean has exactly.
    below_top_tenth = (percentiles[:90] + percentiles[1:91]).sum() / 200
    min_top_share, max_returns = _LIMITS[was_amount]
    top_share = 1 - below_top_tenth / positive_mean
    return bool(top_share >= min_top_share and returns / positive_mean <= max_returns)


class Amount(Regression):
    """The score is the log of the mean, which is learned by the Poisson loss.

    If some labels are negative, a second score does the same for their negative part, the returns.
    The prediction is then the difference of the two means, which is the mean of the label.
    """

    LINK = "log"
    HAS_LINEAR_PATH = True
    GATE_LOSS = GateLoss("deviance", "deviance")

    #: The mean of the labels' negative part, as a positive number. It is 0 if none is negative.
    returns: float = 0.0
    lowest_bound: float = 0.0  # of an interval

    @classmethod
    def fit(cls, target: Target, column: Column, stats: ColumnStats, warnings: list[str]) -> Self:
        fitted = cls(
            column=target.column,
            task=cls.NAME,
            link=cls.LINK,
            source=column.type,
            constant=[],
            interval=target.interval,
            returns=max(-stats.quantiles[0], 0),  # `refit` only asks whether there are any
        )
        fitted.refit(stats)
        return fitted

    def refit(self, stats: ColumnStats) -> None:
        self.constant = [stats.mean or 0.0]
        if self.returns:
            smallest = _SMALLEST_MEAN * (abs(self.constant[0]) or 1)
            self.returns = max(_mean_negative_part(stats), smallest)
        self.std = self._mean_size
        if self.interval:  # a few returns should not put everyone's lower bound below zero
            percentile = int(100 * (1 - self.interval) / 4)
            self.lowest_bound = min(stats.quantiles[percentile], 0.0)

    @property
    def _mean_size(self) -> float:
        """This is the deviance's unit. `std` will not do, because a warm start keeps an old one."""
        return max(self.constant[0] + 2 * self.returns, abs(self.constant[0])) or 1.0

    @property
    def centre(self) -> float:
        return 0.0

    @property
    def head_names(self) -> list[str | None]:
        return [None, "returns"] if self.returns else [None]

    def initial_scores(self, condition_rate: float) -> "Tensor":
        import torch

        means = [self.constant[0] + self.returns, self.returns][: len(self.head_names)]
        return torch.tensor([math.log(max(mean / self.std, _SMALLEST_MEAN)) for mean in means])

    def loss(self, scores: "Tensor", label: dict[str, "Tensor"]) -> "Tensor":
        """Returns half the Poisson deviance. It fits totals, whatever the labels' distribution."""
        import torch

        value = label["value"]
        parts = (torch.cat([value, -value], -1) if self.returns else value).clamp(min=0)
        scores = scores.clamp(max=_MAX_SCORE)
        losses = scores.exp() - parts * (scores + 1) + torch.xlogy(parts, parts)
        return losses.sum(-1, keepdim=True)

    def _standardised_mean(self, scores: "Tensor") -> "Tensor":
        means = scores.clamp(max=_MAX_SCORE).exp()
        return means[..., :1] - means[..., 1:] if self.returns else means

    def predict(self, scores: "Tensor", average: Average) -> dict[str, "Tensor"]:
        mean = average(self._standardised_mean(scores)).double()
        return {"pred": mean * float64_constant(self.std, mean)}

    def interval_loss(self, scores: "Tensor", bounds: "Tensor", label: "Tensor") -> "Tensor":
        """The bounds are learned in proportion to the prediction."""
        mean = self._standardised_mean(scores.detach())
        spread = mean.abs() + _SMALLEST_SPREAD
        # Where many labels are 0, a bound that is learned to be 0 would miss them half the time.
        shifted_label = label / spread - _ZERO_MARGIN * (label <= 0)
        return super().interval_loss(mean / spread, bounds, shifted_label)

    def predict_interval(
        self, prediction: "Tensor", bounds: "Tensor", scale: "Tensor"
    ) -> dict[str, "Tensor"]:
        import torch

        spread = prediction.abs() / float64_constant(self.std, prediction) + _SMALLEST_SPREAD
        outputs = super().predict_interval(prediction, bounds, scale * spread.float())
        low, floor = outputs["low"], float64_constant(self.lowest_bound, prediction)
        return outputs | {"low": torch.where(prediction > floor, torch.maximum(low, floor), low)}

    @property
    def interval_floor(self) -> float:
        return self.lowest_bound

    def row_losses(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        unit = self._mean_size
        return _deviance(y_true / unit, y_pred[:, 0].astype(np.float64) / unit)

    def metric_function(
        self, y_true: np.ndarray, y_pred: np.ndarray, rows: RowWeights
    ) -> MetricFunction:
        def row_values(y_true: np.ndarray, y_pred: np.ndarray) -> dict[str, np.ndarray]:
            losses = self.row_losses(y_true, y_pred)
            return {"deviance": losses, "predicted": y_pred[:, 0], "actual": y_true}

        compute_errors = super().metric_function(y_true, y_pred, rows)
        compute_means = mean_function(rows, row_values, y_true, y_pred)

        def compute(counts: np.ndarray) -> dict[str, np.ndarray]:
            means = compute_means(counts)
            total_ratio = safe_divide(means["predicted"], means["actual"])
            metrics = {"deviance": means["deviance"], "total_ratio": total_ratio}
            return compute_errors(counts) | metrics

        return compute

    def curves(self, y_true: np.ndarray, y_pred: np.ndarray) -> Curves:
        curves = super().curves(y_true, y_pred)
        curves.totals = [
            (float(y_pred[rows].sum()), float(y_true[rows].sum()))
            for rows in rows_by_decile(y_pred[:, 0])
        ]
        return curves

    @classmethod
    def slice_metric(cls) -> str:
        return "total_ratio"


def _mean_negative_part(stats: ColumnStats) -> float:
    """Estimates it from the percentiles. The minimum is left out, as it may be one freak row."""
    return float(np.negative(stats.quantiles[1:]).clip(min=0).mean())


def _deviance(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    """Returns the Tweedie deviance of power 1.5, of values that an offset moves away from zero.

    It weighs a squared error by 1 / (|value| + offset)^1.5, so large labels count for much less
    than in RMSE. As a Bregman divergence it is least for the mean, so bias never pays. The offset,
    and the mirror image below zero, keep it finite for returns, and for the zeros and negative
    numbers that a simple rule or a plain head predicts.
    """
    root = _DEVIANCE_OFFSET**0.5

    def convex(values: np.ndarray) -> np.ndarray:
        return np.abs(values) / root - 2 * np.sqrt(np.abs(values) + _DEVIANCE_OFFSET)

    slope = np.sign(y_pred) * (1 / root - 1 / np.sqrt(np.abs(y_pred) + _DEVIANCE_OFFSET))
    return np.maximum(4 * (convex(y_true) - convex(y_pred) - slope * (y_true - y_pred)), 0)
