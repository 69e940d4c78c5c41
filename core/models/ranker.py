"""A ranker of residual blocks: a dense layer for each channel, then a convolution across them."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from .embedding import Embed
from .interface import Inputs, Shape

_CHANNELS = 4


class Ranker(nn.Module):
    def __init__(self, shape: Shape, hidden: list[int], dropout: float) -> None:
        super().__init__()
        self.embed = Embed(shape)
        self.spread = nn.Conv1d(1, _CHANNELS, 1)
        widths = enumerate(pairwise([self.embed.width, *hidden]))
        self.blocks = nn.Sequential(*(_Block(*sizes, dropout, first=not i) for i, sizes in widths))
        self.head = nn.Linear(_CHANNELS * hidden[-1], shape.outputs)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.head(self.blocks(self.spread(self.embed(inputs)[:, None])).flatten(1))


class _Block(nn.Module):
    def __init__(self, before: int, after: int, dropout: float, first: bool) -> None:
        super().__init__()
        self.dense = nn.ModuleList(nn.Linear(before, after) for _ in range(_CHANNELS))
        self.mix = nn.Conv1d(_CHANNELS, _CHANNELS, 1)
        self.dropout = nn.Dropout(dropout)
        # The first always projects, so that a warm start can add features.
        self.skip = (
            nn.Identity() if before == after and not first else nn.Linear(before, after, bias=False)
        )

    def forward(self, x: Tensor) -> Tensor:
        each = torch.stack([dense(x[:, channel]) for channel, dense in enumerate(self.dense)], 1)
        return self.skip(x) + self.dropout(self.mix(each.relu()).relu())
