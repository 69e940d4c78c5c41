"""Defines the ranker and its residual blocks."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from .embedding import FeatureEmbedding
from .interface import Inputs, Shape

_CHANNELS = 4


class Ranker(nn.Module):
    """Spreads the embedded features over several channels, and applies residual blocks."""

    def __init__(self, shape: Shape, hidden: list[int], dropout: float = 0.0) -> None:
        super().__init__()
        self.embed = FeatureEmbedding(shape)
        self.spread = nn.Conv1d(1, _CHANNELS, 1)
        self.blocks = nn.Sequential()
        for index, (in_features, out_features) in enumerate(pairwise([self.embed.width, *hidden])):
            self.blocks.append(_ResidualBlock(in_features, out_features, dropout, index == 0))
        self.head = nn.Linear(_CHANNELS * hidden[-1], shape.outputs)

    def forward(self, inputs: Inputs) -> Tensor:
        channels = self.spread(self.embed(inputs)[:, None])
        return self.head(self.blocks(channels).flatten(1))


class _ResidualBlock(nn.Module):
    """Applies a dense layer to each channel, and then a convolution across the channels."""

    def __init__(self, in_features: int, out_features: int, dropout: float, is_first: bool) -> None:
        super().__init__()
        self.dense = nn.ModuleList(nn.Linear(in_features, out_features) for _ in range(_CHANNELS))
        self.mix = nn.Conv1d(_CHANNELS, _CHANNELS, 1)
        self.dropout = nn.Dropout(dropout)
        # The first block always projects, so that a warm start can add features.
        if is_first or in_features != out_features:
            self.skip = nn.Linear(in_features, out_features, bias=False)
        else:
            self.skip = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        channels = torch.stack([dense(x[:, index]) for index, dense in enumerate(self.dense)], 1)
        return self.skip(x) + self.dropout(self.mix(channels.relu()).relu())
