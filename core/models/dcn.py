"""DCN-v2 (Wang et al., WWW 2021): explicit feature crosses beside a deep network."""

import torch
from torch import Tensor, nn

from .embedding import Embed
from .interface import Inputs, Shape
from .mlp import hidden_layers

_CROSSES = 2
_RANK = 64


class Dcn(nn.Module):
    def __init__(self, shape: Shape, hidden: list[int], dropout: float) -> None:
        super().__init__()
        self.embed = Embed(shape)
        width = self.embed.width
        self.rank = rank = min(width, _RANK)
        self.crosses = nn.ModuleList(
            nn.Sequential(nn.Linear(width, rank, bias=False), nn.Linear(rank, width))
            for _ in range(_CROSSES)
        )
        self.deep = hidden_layers([width, *hidden], dropout)
        self.head = nn.Linear(width + hidden[-1], shape.outputs)

    def forward(self, inputs: Inputs) -> Tensor:
        crossed = first = self.embed(inputs)
        for cross in self.crosses:
            crossed = first * cross(crossed) + crossed
        return self.head(torch.cat([crossed, self.deep(first)], -1))
