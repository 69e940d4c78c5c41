"""The linear path lets a score under a log link go on rising, to the very largest users.

A network's bins and layers level off where its training rows end. So a weighted sum of the numeric
features' logarithms is added to its score, which makes the mean a power law of them.

That power is fitted to the many small users, whose past says little, and is too low for the large
ones, who go on as before. So if the label is a sum or a count of a log, the mean also has a second
term: a weighted sum of its own past totals, of which the score lets more or less through.
"""

import numpy as np
import torch
from torch import Tensor, nn

from ..features.schema import FeatureSchema, NumberFeature
from ..features.transforms import apply_transform

_MIN_SPREAD = 0.25  # so that the logarithm of a feature that hardly varies is not magnified
#: Adam moves all weights at one speed, so a network's many would learn the trend before the path's
#: few. These factors let the path go first, and leave the network only what it cannot explain.
_PATH_GAIN = 10
_NETWORK_GAIN = 0.25
#: A value counts for at most this many times the farthest one in training. Beyond that, it is more
#: likely a placeholder or a typing error than a user who is so much larger than all others.
_MAX_EXTRAPOLATION = 10
_MAX_SCORE = 30  # keeps its exponential finite and above 0


class LinearPath(nn.Module):
    """Takes the preprocessed numbers, of which the numeric features come first."""

    origin: Tensor  # where each feature's raw value is 0, or else the nearest end of its range
    unit: Tensor  # up to about this distance from the origin, the logarithm is linear
    is_logged: Tensor  # false for a feature that its transforms have compressed already
    lowest: Tensor
    highest: Tensor
    mean: Tensor
    spread: Tensor
    path_gains: Tensor  # for each score; 0 where its target has no linear path
    network_gains: Tensor  # for each score; 1 where its target has no linear path
    past_shares: Tensor  # [features, scores]: the initial weights of the past totals, or else 0
    has_past: Tensor  # for each score

    def __init__(self, schema: FeatureSchema, outputs: int) -> None:
        super().__init__()
        features = schema.numeric
        is_used = [False] * outputs
        past_shares = np.zeros((len(features), outputs))
        start = 0
        for target in schema.targets:
            end = start + len(target.head_names)
            is_used[start:end] = [target.HAS_LINEAR_PATH] * (end - start)
            past_shares[:, start] = _past_shares(features, target.past_totals)
            start = end
        self._derive("past_shares", torch.from_numpy(past_shares))
        self._derive("has_past", self.past_shares.any(0), torch.bool)
        self._reads_past = bool(past_shares.any())

        origins = [_origin(feature) for feature in features]
        self._derive("origin", origins)
        self._derive("unit", list(map(_unit, features, origins)))
        self._derive("is_logged", list(map(_keeps_its_tail, features)), torch.bool)
        self._derive("path_gains", [_PATH_GAIN if used else 0 for used in is_used])
        self._derive("network_gains", [_NETWORK_GAIN if used else 1 for used in is_used])
        # A constant feature has only one percentile.
        percentiles = np.stack([np.resize(feature.percentiles, 101) for feature in features], 1)
        reach = np.abs(percentiles - origins).max(0) * _MAX_EXTRAPOLATION
        self._derive("lowest", torch.from_numpy(origins - reach))
        self._derive("highest", torch.from_numpy(origins + reach))
        typical = self._logarithms(torch.tensor(percentiles[1:] + percentiles[:-1]).float() / 2)
        self._derive("mean", typical.mean(0))
        self._derive("spread", typical.std(0).clamp(min=_MIN_SPREAD))
        self.weight = nn.Parameter(torch.zeros(len(features), outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))
        #: Each is the logarithm of the factor by which training has changed a past total's share.
        self.past_weight = nn.Parameter(torch.zeros_like(self.weight), self._reads_past)
        self.weight_scale = len(features) ** -0.5  # many features together move a score faster

    def _derive(self, name: str, values: list | Tensor, dtype: torch.dtype = torch.float32) -> None:
        """Adds a buffer that is not stored, because it follows from the schema."""
        self.register_buffer(name, torch.as_tensor(values, dtype=dtype), persistent=False)

    def _logarithms(self, numbers: Tensor) -> Tensor:
        distances = (numbers - self.origin) / self.unit
        return torch.where(self.is_logged, distances.sign() * distances.abs().log1p(), numbers)

    def forward(self, network_scores: Tensor, numbers: Tensor) -> Tensor:
        numbers = numbers[..., : self.weight.shape[0]].maximum(self.lowest).minimum(self.highest)
        standardised = (self._logarithms(numbers) - self.mean) / self.spread
        path_scores = standardised @ (self.weight * self.weight_scale) + self.bias
        scores = network_scores * self.network_gains + path_scores * self.path_gains
        if not self._reads_past:
            return scores
        shares = self.past_shares * (self.past_weight * _PATH_GAIN).exp()
        past = (numbers - self.origin).relu() @ shares
        means = scores.clamp(-_MAX_SCORE, _MAX_SCORE).exp() / 2 + 2 * scores.sigmoid() * past
        return torch.where(self.has_past, means.log(), scores)


def _past_shares(features: list[NumberFeature], past_totals: list[str]) -> np.ndarray:
    """Returns weights that give the past totals equal shares of a sum whose mean is about 1."""
    shares = np.zeros(len(features))
    for index, feature in enumerate(features):
        if feature.column in past_totals and _keeps_its_tail(feature):
            origin = _origin(feature)
            # A z-score's mean is 0, and the percentiles miss the part that the largest rows hold.
            mean = max(np.mean(feature.percentiles[:100]), 0) - origin
            shares[index] = 1 / mean if mean > 0 else 0
    return shares / max(np.count_nonzero(shares), 1)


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
