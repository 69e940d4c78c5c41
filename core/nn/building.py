"""This module builds and initialises the network that a spec names."""

from torch import nn

from ..spec.model import Model
from .networks.flattened import Flattened
from .networks.interface import Shape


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
