"""A network for tables can read windows through the wrapper in this module."""

import torch
from torch import Tensor, nn

from .interface import Inputs, Shape


class Flattened(nn.Module):
    """Gives the wrapped network each window as one wide row, with the mask after the numbers."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    @staticmethod
    def row_shape(window: Shape) -> Shape:
        """Returns the shape to build the wrapped network with."""
        steps = window.length or 1
        return Shape(steps * (window.numbers + 1), steps * window.categories, window.outputs)

    def forward(self, inputs: Inputs) -> Tensor:
        assert inputs.mask is not None
        numbers = torch.cat([inputs.numbers.flatten(1), inputs.mask], 1)
        return self.network(Inputs(numbers, inputs.categories.flatten(1)))
