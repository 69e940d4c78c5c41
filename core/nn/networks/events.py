"""The event encoder reads a user's newest events with a GRU, beside the network for aggregates."""

import torch
from torch import Tensor, nn

from .axes import AxesByParameter, Axis, NetworkNames, name_pairs
from .embedding import CategoryEmbedding
from .interface import EventInputs, EventShape

_WIDTH = 32
_CATEGORY_WIDTH = 8


class EventEncoder(nn.Module):
    """Returns what the events add to the scores. That is 0 at first, and without any event."""

    def __init__(self, shape: EventShape, outputs: int) -> None:
        super().__init__()
        self.categories = None
        inputs = shape.numbers + 1
        if shape.categories:
            self.categories = CategoryEmbedding(shape.categories, _CATEGORY_WIDTH, init_std=0.5)
            inputs += self.categories.width
        self.gru = nn.GRU(inputs, _WIDTH, batch_first=True)
        # A GRU forgets within a few steps at first, so half of its units start with a long memory.
        update_gates = self.gru.get_parameter("bias_hh_l0").data[_WIDTH : 2 * _WIDTH]
        update_gates[::2] += torch.linspace(1, max(shape.length, 2), _WIDTH // 2).log()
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
        inputs = [*names.numbers, "mask", *name_pairs(names.categories, range(_CATEGORY_WIDTH))]
        return {
            "categories.vectors": {0: names.slot_axis()},
            "gru.weight_ih_l0": {1: Axis(inputs, zero_new=True)},
            "head.weight": {0: names.output_axis()},
        }
