"""A prediction interval is learned as two quantiles, one on each side of the prediction."""

import torch
from torch import Tensor
from torch.nn import functional

_MIN_HALF_WIDTH = 1e-4  # in standard deviations of the target


def half_widths(scores: Tensor) -> Tensor:
    """Turns an interval's two scores into its bounds' distances below and above the prediction."""
    return functional.softplus(scores) + _MIN_HALF_WIDTH


def pinball_loss(errors: Tensor, interval_scores: Tensor, level: float) -> Tensor:
    """Returns the quantile loss of both bounds. `errors` are the labels minus the predictions."""
    tail = (1 - level) / 2
    beyond_bounds = torch.cat([-errors, errors], -1) - half_widths(interval_scores)
    losses = torch.maximum((1 - tail) * beyond_bounds, -tail * beyond_bounds)
    return losses.sum(-1, keepdim=True)
