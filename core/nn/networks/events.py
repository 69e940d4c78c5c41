"""The event encoder reads a user's newest events with a GRU, beside the network for aggregates."""

import torch
from torch import Tensor, nn

from .embedding import CategoryEmbedding
from .interface import EventInputs, EventShape

_CATEGORY_WIDTH = 8


class EventEncoder(nn.Module):
    """Returns scores from the events alone."""

    def __init__(self, shape: EventShape, outputs: int, width: int = 32) -> None:
        super().__init__()
        self.categories = None
        inputs = shape.numbers + 1
        if shape.categories:
            self.categories = CategoryEmbedding(shape.categories, _CATEGORY_WIDTH)
            inputs += self.categories.width
        self.gru = nn.GRU(inputs, width, batch_first=True)
        self.head = nn.Linear(width, outputs)

    def embedding(self, events: EventInputs) -> Tensor:
        parts = [events.numbers, events.mask[..., None]]
        if self.categories:
            parts.append(self.categories(events.categories))
        return self.gru(torch.cat(parts, -1))[0][:, -1]

    def forward(self, events: EventInputs) -> Tensor:
        return self.head(self.embedding(events))
