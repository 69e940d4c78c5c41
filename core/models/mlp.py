from itertools import pairwise

from torch import Tensor, nn

from .embedding import Categories, Embed
from .interface import Inputs, Shape


def hidden_layers(widths: list[int], dropout: float) -> nn.Sequential:
    layers = nn.Sequential()
    # Named, so that adding dropout renames no weights.
    for index, (before, after) in enumerate(pairwise(widths)):
        layers.add_module(f"dense{index}", nn.Linear(before, after))
        layers.add_module(f"relu{index}", nn.ReLU(inplace=True))
        if dropout:
            layers.add_module(f"dropout{index}", nn.Dropout(dropout))
    return layers


class Mlp(nn.Module):
    def __init__(self, shape: Shape, hidden: list[int], dropout: float) -> None:
        super().__init__()
        self.embed = Embed(shape, width=16)
        self.layers = hidden_layers([self.embed.width, *hidden], dropout)
        self.head = nn.Linear(hidden[-1], shape.outputs)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.head(self.layers(self.embed(inputs)))


class Linear(nn.Module):
    """A weight for each number, and an offset for each category."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.numbers = nn.Linear(shape.numbers, shape.outputs) if shape.numbers else None
        self.categories = (
            Categories(shape.categories, shape.outputs, 0) if shape.categories else None
        )
        self._effects = (len(shape.categories), shape.outputs)

    def forward(self, inputs: Inputs) -> Tensor:
        parts = [self.numbers(inputs.numbers)] if self.numbers else []
        if self.categories:
            parts.append(self.categories(inputs.categories).view(-1, *self._effects).sum(1))
        return parts[0] + parts[1] if len(parts) > 1 else parts[0]
