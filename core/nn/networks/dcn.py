"""Implements DCN-v2 (Wang et al., WWW 2021)."""

import torch
from torch import Tensor, nn

from .embedding import FeatureEmbedding
from .interface import Inputs, Shape
from .mlp import hidden_layers

_CROSS_LAYERS = 2
_MAX_RANK = 64


class Dcn(nn.Module):
    """Runs low-rank cross layers, which multiply features together, beside a deep network."""

    def __init__(self, shape: Shape, hidden: list[int], dropout: float = 0.0) -> None:
        super().__init__()
        self.embed = FeatureEmbedding(shape)
        width = self.embed.width
        self.rank = min(width, _MAX_RANK)
        self.crosses = nn.ModuleList(
            nn.Sequential(nn.Linear(width, self.rank, bias=False), nn.Linear(self.rank, width))
            for _ in range(_CROSS_LAYERS)
        )
        self.deep = hidden_layers([width, *hidden], dropout)
        self.head = nn.Linear(width + hidden[-1], shape.outputs)

    def forward(self, inputs: Inputs) -> Tensor:
        embedded = self.embed(inputs)
        crossed = embedded
        for cross in self.crosses:
            crossed = embedded * cross(crossed) + crossed
        return self.head(torch.cat([crossed, self.deep(embedded)], -1))
