"""This encoder adds to the network's scores. It serves the other targets of a model of items."""

import torch
from torch import Tensor, nn

from .axes import AxesByParameter, Axis, NetworkNames, name_pairs
from .embedding import CategoryEmbedding
from .interface import EventInputs, EventShape

_WIDTH = 32
CATEGORY_WIDTH = 8


def step_embedding(shape: EventShape) -> CategoryEmbedding | None:
    if not shape.categories:
        return None
    return CategoryEmbedding(shape.categories, CATEGORY_WIDTH, init_std=0.5)


def with_long_memory(gru: nn.GRU, length: int) -> nn.GRU:
    """A GRU forgets within a few steps at first, so half of its units get a longer memory."""
    width = gru.hidden_size
    update_gates = gru.get_parameter("bias_hh_l0").data[width : 2 * width]
    update_gates[::2] += torch.linspace(1, max(length, 2), width // 2).log()
    return gru


class EventEncoder(nn.Module):
    """Returns what the events add to the scores. That is 0 at first, and without any event."""

    def __init__(self, shape: EventShape, outputs: int) -> None:
        super().__init__()
        self.categories = step_embedding(shape)
        inputs = shape.numbers + 1 + (self.categories.width if self.categories else 0)
        self.gru = with_long_memory(nn.GRU(inputs, _WIDTH, batch_first=True), shape.length)
        self.head = nn.Linear(_WIDTH, outputs, bias=False)
        nn.init.zeros_(self.head.weight)

    def embedding(self, events: EventInputs) -> Tensor:
        """Returns the GRU's state after the newest event."""
        parts = [events.numbers, events.mask[..., None]]
        if self.categories:
            parts.append(self.categories(events.categories))
        states, _ = self.gru(torch.cat(parts, -1))
        return states[:, -1] * events.mask[:, -1:]

    def forward(self, events: EventInputs) -> Tensor:
        return self.head(self.embedding(events))

    @staticmethod
    def warm_start_axes(names: NetworkNames) -> AxesByParameter:
        """`names` are those of the events' numbers and categories, and of the model's outputs."""
        inputs = [*names.numbers, "mask", *name_pairs(names.categories, range(CATEGORY_WIDTH))]
        return {
            "categories.vectors": {0: names.slot_axis()},
            "gru.weight_ih_l0": {1: Axis(inputs, zero_new=True)},
            "head.weight": {0: names.output_axis()},
        }
