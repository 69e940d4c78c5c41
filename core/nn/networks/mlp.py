"""Defines the multilayer perceptron."""

from itertools import pairwise

from torch import Tensor, nn

from .embedding import FeatureEmbedding
from .interface import Inputs, Shape


class Mlp(nn.Module):
    """Passes the embedded features through dense layers with ReLU activations."""

    def __init__(self, shape: Shape, hidden: list[int], dropout: float = 0.0) -> None:
        super().__init__()
        self.embed = FeatureEmbedding(shape, width=16)
        self.layers = hidden_layers([self.embed.width, *hidden], dropout)
        self.head = nn.Linear(hidden[-1], shape.outputs)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.head(self.layers(self.embed(inputs)))


def hidden_layers(widths: list[int], dropout: float) -> nn.Sequential:
    """Returns a dense layer with a ReLU between each pair of consecutive widths."""
    layers = nn.Sequential()
    # The layers are named, so that adding dropout renames no weights.
    for index, (in_features, out_features) in enumerate(pairwise(widths)):
        layers.add_module(f"dense{index}", nn.Linear(in_features, out_features))
        layers.add_module(f"relu{index}", nn.ReLU(inplace=True))
        if dropout:
            layers.add_module(f"dropout{index}", nn.Dropout(dropout))
    return layers
