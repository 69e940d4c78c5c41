import torch
from torch import Tensor, nn

from ..features import FIRST_SLOT
from .interface import Inputs, Shape


class Embed(nn.Module):
    """The numbers, with a learned vector for each category beside them."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        widths = [min(16, slots) for slots in shape.categories]
        self.tables = nn.ModuleList(map(_table, shape.categories, widths))
        self.width = shape.numbers + sum(widths)
        self._has_numbers = shape.numbers > 0

    def forward(self, inputs: Inputs) -> Tensor:
        parts = [table(inputs.categories[..., i]) for i, table in enumerate(self.tables)]
        if not parts:
            return inputs.numbers
        return torch.cat([inputs.numbers, *parts] if self._has_numbers else parts, -1)


def _table(slots: int, width: int) -> nn.Embedding:
    table = nn.Embedding(slots, width)
    nn.init.normal_(table.weight, std=0.1)
    # Training may never see an unknown or missing value, and then these must say nothing.
    nn.init.zeros_(table.weight[:FIRST_SLOT])
    return table
