"""TabM (Gorishniy, Kotelnikov and Babenko, ICLR 2025): many MLPs that share most weights."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from .embedding import Embed
from .interface import Inputs, Shape


class TabM(nn.Module):
    """Gives [members, batch, outputs]. Members train separately, and their answers are averaged."""

    def __init__(
        self, shape: Shape, hidden: list[int], dropout: float, members: int, bins: int, blur: float
    ) -> None:
        super().__init__()
        self.embed = Embed(shape, bins=bins, blur=blur)
        widths = [self.embed.width, *hidden]
        self.layers = nn.ModuleList(_SharedLinear(*sizes, members) for sizes in pairwise(widths))
        # The members start alike but for these signs, which give each its own view of the input.
        self.layers[0].get_parameter("before").data.bernoulli_().mul_(2).sub_(1)
        self.dropout = nn.Dropout(dropout)
        self.heads = nn.Parameter(torch.empty(members, shape.outputs, widths[-1]))
        nn.init.uniform_(self.heads, -(widths[-1] ** -0.5), widths[-1] ** -0.5)
        self.offsets = nn.Parameter(torch.zeros(members, shape.outputs, 1))

    def forward(self, inputs: Inputs) -> Tensor:
        # With the batch as the last axis, every layer's result is contiguous.
        x = self.embed(inputs).t()
        for layer in self.layers:
            x = layer(x)
            if self.training and self.dropout.p:
                # One mask for all members: on a CPU, drawing it costs more than the layer does.
                x = x * self.dropout(torch.ones_like(x[0]))
        return torch.baddbmm(self.offsets, self.heads, x).transpose(1, 2)


class _SharedLinear(nn.Module):
    """One weight matrix, which each member scales by input and by output. Then a ReLU."""

    def __init__(self, inputs: int, outputs: int, members: int) -> None:
        super().__init__()
        self.shared = nn.Linear(inputs, outputs)
        self.before = nn.Parameter(torch.ones(members, 1, inputs))
        self.after = nn.Parameter(torch.ones(members, outputs, 1))
        self.bias = nn.Parameter(torch.zeros(members, outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        # Scaling the weights is the same as scaling the activations, and there are fewer of them.
        weights = self.before * self.shared.weight * self.after
        bias = self.bias + self.shared.bias[:, None]
        if x.dim() == 3:
            return torch.baddbmm(bias, weights, x).relu_()
        stacked = torch.addmm(bias.flatten(0, 1), weights.flatten(0, 1), x).relu_()
        return stacked.view(*weights.shape[:2], -1)
