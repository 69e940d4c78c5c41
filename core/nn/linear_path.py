"""The linear path adds a weighted sum of the numeric features' logarithms to a network's scores.

Under a log link that is a power law, such as "twice last quarter's spend, twice the next one's".
It goes on beyond the bins and the range that a network has learned, to the very largest users.
"""

import numpy as np
import torch
from torch import Tensor, nn

from ..features.schema import NumberFeature
from ..features.transforms import apply_transform

_MIN_SPREAD = 0.25  # so that the logarithm of a feature that hardly varies is not magnified
#: Adam moves all weights at one speed, so a network's many would learn the trend before the path's
#: few. These factors let the path go first, and leave the network only what it cannot explain.
_PATH_GAIN = 10
_NETWORK_GAIN = 0.25


class LinearPath(nn.Module):
    """Takes the preprocessed numbers, of which the numeric features come first."""

    origin: Tensor  # where each feature's raw value is 0, or else the nearest end of its range
    unit: Tensor  # up to about this distance from the origin, the logarithm is linear
    is_logged: Tensor  # false for a feature that its transforms have compressed already
    mean: Tensor
    spread: Tensor
    path_gains: Tensor  # for each score; 0 where its target has no linear path
    network_gains: Tensor  # for each score; 1 where its target has no linear path

    def __init__(self, features: list[NumberFeature], is_used: list[bool]) -> None:
        super().__init__()
        origins = [_origin(feature) for feature in features]
        self._derive("origin", origins)
        self._derive("unit", list(map(_unit, features, origins)))
        self._derive("is_logged", list(map(_keeps_its_tail, features)), torch.bool)
        self._derive("path_gains", [_PATH_GAIN if used else 0 for used in is_used])
        self._derive("network_gains", [_NETWORK_GAIN if used else 1 for used in is_used])
        # A constant feature has only one percentile.
        percentiles = np.stack([np.resize(feature.percentiles, 101) for feature in features], 1)
        typical = self._logarithms(torch.tensor(percentiles[1:] + percentiles[:-1]).float() / 2)
        self._derive("mean", typical.mean(0))
        self._derive("spread", typical.std(0).clamp(min=_MIN_SPREAD))
        self.weight = nn.Parameter(torch.zeros(len(features), len(is_used)))
        self.bias = nn.Parameter(torch.zeros(len(is_used)))
        self.weight_scale = len(features) ** -0.5  # many features together move a score faster

    def _derive(self, name: str, values: list | Tensor, dtype: torch.dtype = torch.float32) -> None:
        """Adds a buffer that is not stored, because it follows from the schema."""
        self.register_buffer(name, torch.as_tensor(values, dtype=dtype), persistent=False)

    def _logarithms(self, numbers: Tensor) -> Tensor:
        distances = (numbers - self.origin) / self.unit
        return torch.where(self.is_logged, distances.sign() * distances.abs().log1p(), numbers)

    def forward(self, network_scores: Tensor, numbers: Tensor) -> Tensor:
        logarithms = self._logarithms(numbers[..., : self.weight.shape[0]])
        standardised = (logarithms - self.mean) / self.spread
        path_scores = standardised @ (self.weight * self.weight_scale) + self.bias
        return network_scores * self.network_gains + path_scores * self.path_gains


def _keeps_its_tail(feature: NumberFeature) -> bool:
    return all(step.kind in ("affine", "clip") for step in feature.chain)


def _origin(feature: NumberFeature) -> float:
    zero = np.zeros(1)
    for step in feature.chain:
        zero = apply_transform(step.kind, np.array(step.values), zero, np)
    return float(np.clip(zero[0], feature.percentiles[0], feature.percentiles[-1]))


def _unit(feature: NumberFeature, origin: float) -> float:
    """Returns the lower quartile of the distances from the origin that float32 can tell from 0."""
    distances = np.abs(np.array(feature.percentiles) - origin)
    distances = distances[distances > max(1e-4 * abs(origin), 1e-12)]
    return float(np.quantile(distances, 0.25)) if len(distances) else 1.0
