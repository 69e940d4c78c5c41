"""Defines the linear model."""

from torch import Tensor, nn

from .embedding import CategoryEmbedding
from .interface import Inputs, Shape


class LinearModel(nn.Module):
    """Learns a weight for each number and an offset for each category."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.numbers = None
        self.categories = None
        if shape.numbers:
            self.numbers = nn.Linear(shape.numbers, shape.outputs)
        if shape.categories:
            self.categories = CategoryEmbedding(shape.categories, shape.outputs, init_std=0)
        self._offsets_shape = (len(shape.categories), shape.outputs)

    def forward(self, inputs: Inputs) -> Tensor:
        terms = []
        if self.numbers:
            terms.append(self.numbers(inputs.numbers))
        if self.categories:
            offsets = self.categories(inputs.categories).view(-1, *self._offsets_shape)
            terms.append(offsets.sum(1))
        return terms[0] + terms[1] if len(terms) > 1 else terms[0]
