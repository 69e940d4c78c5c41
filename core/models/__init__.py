"""Networks. Each maps `Inputs` to `Shape.outputs` raw scores a row."""

from torch import nn

from ..spec.schema import Model
from .interface import Inputs, Shape
from .mlp import Mlp

__all__ = ["Inputs", "Shape", "build_network"]


def build_network(model: Model, shape: Shape) -> nn.Module:
    return Mlp(shape, model.hidden, model.dropout)
