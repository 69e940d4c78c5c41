"""These layers embed a row's features as one vector."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from .interface import FIRST_SLOT, Inputs, Shape

_PEAK_SCALE = 4
_PEAK_INITIAL_SLOPE = 0.02  # a pure square would have no gradient at zero


class CategoryEmbedding(nn.Module):
    """Looks up a learned vector for each categorical feature, all in one table.

    In training, `blur` is both the share of values that are replaced by the unknown category and
    the standard deviation of noise on the vectors. It keeps rare categories from being memorised.
    """

    offsets: Tensor  # the first row of each feature in the table

    def __init__(
        self, slots: list[int], width: int, init_std: float = 0.1, blur: float = 0
    ) -> None:
        super().__init__()
        self._blur = blur
        self.register_buffer("offsets", torch.tensor(np.cumsum([0, *slots])[:-1]))
        self.vectors = nn.Parameter(torch.randn(sum(slots), width) * init_std)
        # Training may never see an unknown or missing value, so these start with no effect.
        for slot in range(FIRST_SLOT):
            self.vectors.data[self.offsets + slot] = 0
        self.width = len(slots) * width

    def forward(self, categories: Tensor) -> Tensor:
        if not (self.training and self._blur):
            return self._look_up(categories)
        stays_known = torch.rand_like(categories, dtype=torch.float32) > self._blur
        vectors = self._look_up(categories * stays_known)  # the unknown slot is 0
        return vectors + self._blur * torch.randn_like(vectors)

    def _look_up(self, categories: Tensor) -> Tensor:
        return nn.functional.embedding(categories + self.offsets, self.vectors).flatten(-2)


class PiecewiseLinearEmbedding(nn.Module):
    """Embeds each number by a learned function that is linear between training quantiles.

    It follows Gorishniy, Rubachev and Babenko (NeurIPS 2022), and starts as a linear embedding.

    A bin's step moves all higher values too, so it takes thousands of updates to single out one
    value, such as a promotional price. With `peaks`, each edge that is a frequent value also has a
    vector that moves no other edge.
    """

    starts: Tensor  # the lower edge of each bin
    slopes: Tensor  # 1 / the width of each bin, or 0 where a feature has fewer bins
    has_peak: Tensor  # 1 where the upper edge of a bin is a frequent value

    def __init__(
        self, percentiles: Sequence[list[float]], bins: int, width: int, peaks: bool = False
    ) -> None:
        super().__init__()
        features = len(percentiles)
        starts = np.zeros((features, 1, bins), np.float32)
        slopes = np.zeros((features, 1, bins), np.float32)
        has_peak = np.zeros((features, bins, 1), np.float32)
        for feature, given in enumerate(percentiles):
            values = np.array(given, np.float32)
            edge_positions = np.linspace(0, len(values) - 1, bins + 1).round().astype(int)
            edges = np.unique(values[edge_positions])
            starts[feature, 0, : len(edges) - 1] = edges[:-1]
            slopes[feature, 0, : len(edges) - 1] = 1 / np.maximum(np.diff(edges), 1e-12)
            has_peak[feature, : len(edges) - 1, 0] = (edges[1:, None] == values).sum(1) > 1
        self.register_buffer("starts", torch.from_numpy(starts))
        self.register_buffer("slopes", torch.from_numpy(slopes))
        self.steps = nn.Parameter(torch.zeros(features, bins, width))
        self.line = nn.Parameter(torch.empty(features, 1, width).uniform_(-0.5, 0.5))
        self.peaks = None
        if peaks:
            self.register_buffer("has_peak", torch.from_numpy(has_peak))
            self.peaks = nn.Parameter(torch.zeros(features, bins, width))
        self.width = features * width

    def forward(self, numbers: Tensor) -> Tensor:
        # With the batch as the last axis, every operation runs over long contiguous rows.
        values = numbers.t().contiguous()[:, None]  # [features, 1, batch]
        starts, slopes = self.starts.transpose(1, 2), self.slopes.transpose(1, 2)
        bin_fractions = (values - starts).mul_(slopes).sub_(0.5).clamp_(-0.5, 0.5)
        # Outliers are squashed, or the linear part would carry them straight to the output.
        squashed = values * (1 + values.square() / 25).rsqrt()
        line = squashed * self.line.transpose(1, 2)
        return torch.baddbmm(line, self._steps().transpose(1, 2), bin_fractions).flatten(0, 1).t()

    def _steps(self) -> Tensor:
        """Returns each bin's step. A peak is a step up in one bin, and back down in the next."""
        if self.peaks is None:
            return self.steps
        # Squaring lets a peak grow only under a steady gradient, so few of them fit noise.
        roots = self.peaks * self.has_peak
        heights = _PEAK_SCALE * roots * (roots.abs() + _PEAK_INITIAL_SLOPE)
        previous_heights = torch.cat([torch.zeros_like(heights[:, :1]), heights[:, :-1]], 1)
        return self.steps + heights - previous_heights


class FeatureEmbedding(nn.Module):
    """Concatenates the numbers and the categories' vectors.

    With `bins`, each numeric feature is embedded as a vector too, of the length `number_width`.
    """

    def __init__(
        self,
        shape: Shape,
        width: int = 8,
        bins: int = 0,
        blur: float = 0,
        number_width: int = 8,
        peaks: bool = False,
    ) -> None:
        super().__init__()
        self.vector_width = width
        self.number_width = number_width
        self.binned_count = len(shape.percentiles) if bins else 0
        self._plain_count = shape.numbers - self.binned_count
        self.width = self._plain_count
        self.numeric = None
        self.categories = None
        if self.binned_count:
            self.numeric = PiecewiseLinearEmbedding(shape.percentiles, bins, number_width, peaks)
            self.width += self.numeric.width
        if shape.categories:
            self.categories = CategoryEmbedding(shape.categories, width, blur=blur)
            self.width += self.categories.width

    def forward(self, inputs: Inputs) -> Tensor:
        parts = []
        numbers = inputs.numbers
        if self.numeric:
            parts.append(self.numeric(numbers[:, : self.binned_count]))
            numbers = numbers[:, self.binned_count :]
        if self._plain_count:
            parts.append(numbers)
        if self.categories:
            parts.append(self.categories(inputs.categories))
        if len(parts) == 1:
            return parts[0]
        if self.numeric:  # its vectors lie in memory with the batch last, and stay that way
            return torch.cat([part.t() for part in parts]).t()
        return torch.cat(parts, -1)
