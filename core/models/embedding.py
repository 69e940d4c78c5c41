"""From features to one vector."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ..features.schema import FIRST_SLOT
from .interface import Inputs, Shape


class Categories(nn.Module):
    """A learned vector for each category, all from one table."""

    offsets: Tensor

    def __init__(self, slots: list[int], width: int, spread: float = 0.1, blur: float = 0) -> None:
        """In training, `blur` is both the share of values taken as unknown and the noise on the
        vectors. It keeps a rare category from being learned by heart."""
        super().__init__()
        self._blur = blur
        self.register_buffer("offsets", torch.tensor(np.cumsum([0, *slots])[:-1]))
        self.vectors = nn.Parameter(torch.randn(sum(slots), width) * spread)
        # Training may never see an unknown or missing value, and then these must say nothing.
        for slot in range(FIRST_SLOT):
            self.vectors.data[self.offsets + slot] = 0
        self.width = len(slots) * width

    def forward(self, categories: Tensor) -> Tensor:
        blur = self._blur if self.training else 0
        if blur:
            categories = categories * (torch.rand_like(categories, dtype=torch.float32) > blur)
        vectors = nn.functional.embedding(categories + self.offsets, self.vectors).flatten(-2)
        return vectors + blur * torch.randn_like(vectors) if blur else vectors


class PiecewiseLinear(nn.Module):
    """Embeds each number by a learned function that is linear between training quantiles.

    After Gorishniy, Rubachev and Babenko (NeurIPS 2022). It starts as a plain linear embedding.
    """

    starts: Tensor
    slopes: Tensor

    def __init__(self, percentiles: Sequence[list[float]], bins: int, width: int) -> None:
        super().__init__()
        starts, slopes = np.zeros((2, len(percentiles), 1, bins), np.float32)
        for feature, values in enumerate(percentiles):
            picked = np.linspace(0, len(values) - 1, bins + 1).round().astype(int)
            edges = np.unique(np.array(values, np.float32)[picked])
            starts[feature, 0, : len(edges) - 1] = edges[:-1]
            slopes[feature, 0, : len(edges) - 1] = 1 / np.maximum(np.diff(edges), 1e-12)
        self.register_buffer("starts", torch.from_numpy(starts))
        self.register_buffer("slopes", torch.from_numpy(slopes))
        self.steps = nn.Parameter(torch.zeros(len(percentiles), bins, width))
        self.line = nn.Parameter(torch.empty(len(percentiles), 1, width).uniform_(-0.5, 0.5))
        self.width = len(percentiles) * width

    def forward(self, numbers: Tensor) -> Tensor:
        values = numbers.t()[..., None]
        filled = ((values - self.starts) * self.slopes).clamp(0, 1)
        # A far outlier is bent in, or the linear part would carry it straight to the output.
        line = values * (1 + values.square() / 25).rsqrt() * self.line
        return torch.baddbmm(line, filled - 0.5, self.steps).transpose(0, 1).flatten(1)


class Embed(nn.Module):
    """The numbers and the categories' vectors, side by side."""

    def __init__(self, shape: Shape, width: int = 8, bins: int = 0, blur: float = 0) -> None:
        """With bins, numeric features get a vector each too."""
        super().__init__()
        self.binned = len(shape.percentiles) if bins else 0
        self.vector_width = width
        self._plain = shape.numbers - self.binned
        self.numeric = PiecewiseLinear(shape.percentiles, bins, width) if self.binned else None
        self.categories = (
            Categories(shape.categories, width, blur=blur) if shape.categories else None
        )
        self.width = self._plain + sum(
            part.width for part in (self.numeric, self.categories) if part
        )

    def forward(self, inputs: Inputs) -> Tensor:
        parts, numbers = [], inputs.numbers
        if self.numeric:
            parts.append(self.numeric(numbers[:, : self.binned]))
            numbers = numbers[:, self.binned :]
        if self._plain:
            parts.append(numbers)
        if self.categories:
            parts.append(self.categories(inputs.categories))
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]
