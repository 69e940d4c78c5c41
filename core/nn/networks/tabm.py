"""Implements TabM (Gorishniy, Kotelnikov and Babenko, ICLR 2025)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from .embedding import FeatureEmbedding
from .interface import Inputs, Shape


class TabM(nn.Module):
    """An ensemble of MLPs that share most weights. It returns [members, batch, outputs].

    Each member is trained on its own loss, and their predictions are averaged.
    """

    def __init__(
        self,
        shape: Shape,
        hidden: list[int],
        dropout: float = 0.0,
        members: int = 1,
        bins: int = 0,
        blur: float = 0.0,
        number_width: int = 8,
        peaks: bool = False,
    ) -> None:
        super().__init__()
        self.embed = FeatureEmbedding(
            shape, bins=bins, blur=blur, number_width=number_width, peaks=peaks
        )
        self.layers = nn.ModuleList(
            _BatchEnsembleLayer(in_features, out_features, members)
            for in_features, out_features in pairwise([self.embed.width, *hidden])
        )
        # Random signs give each member its own view of the input. The other scales start at 1.
        self.layers[0].get_parameter("before").data.bernoulli_().mul_(2).sub_(1)
        self.dropout = nn.Dropout(dropout)
        self.heads = nn.Parameter(torch.empty(members, shape.outputs, hidden[-1]))
        bound = hidden[-1] ** -0.5
        nn.init.uniform_(self.heads, -bound, bound)
        self.offsets = nn.Parameter(torch.zeros(members, shape.outputs, 1))

    def forward(self, inputs: Inputs) -> Tensor:
        return torch.baddbmm(self.offsets, self.heads, self._hidden(inputs)).transpose(1, 2)

    def embedding(self, inputs: Inputs) -> Tensor:
        """The members share their weights, so their units are alike enough to be averaged."""
        return self._hidden(inputs).mean(0).t()

    def _hidden(self, inputs: Inputs) -> Tensor:
        # With the batch as the last axis, every layer's result is contiguous.
        x = self.embed(inputs).t()
        for layer in self.layers:
            x = layer(x)
            if self.training and self.dropout.p:
                # Members share one mask, because on a CPU drawing masks costs more than the layer.
                x = x * self.dropout(torch.ones_like(x[0]))
        return x


class _BatchEnsembleLayer(nn.Module):
    """A dense layer with a ReLU. Members share its weights, but scale its inputs and outputs."""

    def __init__(self, in_features: int, out_features: int, members: int) -> None:
        super().__init__()
        self.shared = nn.Linear(in_features, out_features)
        self.before = nn.Parameter(torch.ones(members, 1, in_features))
        self.after = nn.Parameter(torch.ones(members, out_features, 1))
        self.bias = nn.Parameter(torch.zeros(members, out_features, 1))

    def forward(self, x: Tensor) -> Tensor:
        # Scaling the weights is the same as scaling the activations, and there are fewer of them.
        weights = self.before * self.shared.weight * self.after
        bias = self.bias + self.shared.bias[:, None]
        if x.dim() == 3:
            return torch.baddbmm(bias, weights, x).relu_()
        # In the first layer all members have the same input, so one product serves them all.
        stacked = torch.addmm(bias.flatten(0, 1), weights.flatten(0, 1), x).relu_()
        return stacked.view(*weights.shape[:2], -1)
