"""A model, a loss and a dataset of your own. custom_model.yaml and custom_images.yaml name them."""

import io
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from userfold.core import Inputs, Shape


class Gated(nn.Module):
    """For tables: each hidden unit is scaled by a gate."""

    def __init__(self, shape: Shape, width: int = 32) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(slots, 4) for slots in shape.categories)
        self.hidden = nn.Linear(shape.numbers + 4 * len(shape.categories), 2 * width)
        self.head = nn.Sequential(nn.GLU(), nn.Dropout(0.1), nn.Linear(width, shape.outputs))

    def forward(self, inputs: Inputs) -> Tensor:
        vectors = [table(inputs.categories[:, i]) for i, table in enumerate(self.tables)]
        return self.head(self.hidden(torch.cat([inputs.numbers, *vectors], 1)))


class Pinball(nn.Module):
    """Makes a regression predict a quantile rather than the mean."""

    def __init__(self, quantile: float) -> None:
        super().__init__()
        self.quantile = quantile

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        errors = labels - scores
        return torch.maximum(self.quantile * errors, (self.quantile - 1) * errors)


class Scans(torch.utils.data.Dataset):
    """Grey images saved by `numpy.save`."""

    def __init__(self, uris: list[str], read: Callable[[str], bytes], white: float = 255) -> None:
        self.uris, self.read, self.white = uris, read, white

    def __len__(self) -> int:
        return len(self.uris)

    def __getitem__(self, index: int) -> np.ndarray:
        return np.load(io.BytesIO(self.read(self.uris[index])))[None] / self.white


class ScanNet(nn.Module):
    """Looks at the image, and at any numeric features of its row."""

    def __init__(self, shape: Shape, channels: int = 8) -> None:
        super().__init__()
        self.look = nn.Sequential(nn.Conv2d(1, channels, 3), nn.BatchNorm2d(channels), nn.ReLU())
        self.head = nn.Linear(channels + shape.numbers, shape.outputs)

    def forward(self, inputs: Inputs) -> Tensor:
        seen = self.look(inputs.samples).mean((2, 3))
        return self.head(torch.cat([seen, inputs.numbers], 1))
