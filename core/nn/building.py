"""Builds and initialises the network that a spec names."""

import torch
from torch import Tensor, nn

from ..spec.model import Model
from .networks.interface import Inputs, Shape


def build_network(model: Model, shape: Shape) -> nn.Module:
    """Returns a new network. `model` must have had its defaults filled in by `with_defaults`."""
    architecture = model.architecture()
    settings = model.network_settings()
    if architecture.flattens_windows(shape):
        network = Flattened(architecture.build(Flattened.row_shape(shape), **settings))
    else:
        network = architecture.build(shape, **settings)
    if model.init == "xavier":
        network.apply(_xavier_init)
    return network


def _xavier_init(layer: nn.Module) -> None:
    if isinstance(layer, nn.RNNBase):
        init_weight = nn.init.orthogonal_
    elif isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
        init_weight = nn.init.xavier_uniform_
    else:
        return
    for name, parameter in layer.named_parameters(recurse=False):
        if name.startswith("bias"):
            nn.init.zeros_(parameter)
        else:
            init_weight(parameter)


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

    @staticmethod
    def as_row(inputs: Inputs) -> Inputs:
        assert inputs.mask is not None
        numbers = torch.cat([inputs.numbers.flatten(1), inputs.mask], 1)
        return Inputs(numbers, inputs.categories.flatten(1))

    def forward(self, inputs: Inputs) -> Tensor:
        return self.network(self.as_row(inputs))
