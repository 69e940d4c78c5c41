"""Networks. Each maps `Inputs` to `Shape.outputs` raw scores for a row, a window or a step."""

from torch import nn

from ..spec.schema import SEQUENCE_MODELS, Model
from .flattened import Flattened
from .interface import Inputs, Shape
from .mlp import Mlp
from .sequence import SequenceModel

__all__ = ["Inputs", "Shape", "build_network"]


def build_network(model: Model, shape: Shape) -> nn.Module:
    name = model.name or ("gru" if shape.length else "mlp")
    if name in SEQUENCE_MODELS:
        return SequenceModel(shape, name, model.hidden or [32], model.dropout)
    if shape.length:
        return Flattened(build_network(model, Flattened.shape(shape)))
    return Mlp(shape, model.hidden or [128, 128], model.dropout)
