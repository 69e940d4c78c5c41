"""Networks. Each maps `Inputs` to `Shape.outputs` raw scores for a row, a window or a step."""

from torch import nn

from ..plugins import instantiate
from ..spec.model import SEQUENCE_MODELS, Model
from .dcn import Dcn
from .flattened import Flattened
from .interface import Inputs, Shape
from .mlp import Linear, Mlp
from .ranker import Ranker
from .sequence import SequenceModel
from .tabm import TabM

__all__ = ["Inputs", "Shape", "build_network"]


def build_network(model: Model, shape: Shape) -> nn.Module:
    """`model` has been through `with_defaults`."""
    network = _construct(model, shape)
    if model.init == "xavier":
        network.apply(_xavier)
    return network


def _construct(model: Model, shape: Shape) -> nn.Module:
    name, hidden, dropout = str(model.name), model.hidden or [], model.dropout or 0.0
    if model.is_custom:
        return instantiate(name, shape, **model.options)
    if name in SEQUENCE_MODELS:
        return SequenceModel(shape, name, hidden, dropout, model.jitter or 0.0)
    if shape.length:
        return Flattened(_construct(model, Flattened.shape(shape)))
    if name == "tabm":
        return TabM(shape, hidden, dropout, model.members or 1, model.bins or 0, model.blur or 0.0)
    if name == "linear":
        return Linear(shape)
    return {"mlp": Mlp, "dcn": Dcn, "ranker": Ranker}[name](shape, hidden, dropout)


def _xavier(layer: nn.Module) -> None:
    recurrent = isinstance(layer, nn.RNNBase)
    if recurrent or isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
        for name, values in layer.named_parameters(recurse=False):
            if name.startswith("bias"):
                nn.init.zeros_(values)
            else:
                (nn.init.orthogonal_ if recurrent else nn.init.xavier_uniform_)(values)
