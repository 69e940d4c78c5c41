"""The causal encoder is a second model beside that of the aggregates, and reads only the events.

What its GRU reads of a step does not depend on the time of the example, which goes to the head. So
one pass over a user's events serves all their examples, and any time between them.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..features.schema import EventSchema
from .networks.axes import AxesByParameter, Axis, NetworkNames, name_pairs
from .networks.events import CATEGORY_WIDTH, step_embedding, with_long_memory
from .networks.interface import EventInputs, EventShape

_WIDTH = 64
#: The time since the newest step goes to the head as logarithms, in these multiples of the median
#: age of a step.
_TIME_UNITS = (1 / 64, 1 / 8, 1)


class EventScores(NamedTuple):
    """The encoder's result. The first axis of both tensors is the examples."""

    scores: Tensor
    has_events: Tensor  # [examples, 1]; the scores of an example without any are not used

    def map(self, function: Callable[[Tensor], Tensor]) -> "EventScores":
        return EventScores(*map(function, self))

    @classmethod
    def join(cls, parts: list["EventScores"]) -> "EventScores":
        return cls(*map(torch.cat, zip(*parts, strict=True)))


class CausalEncoder(nn.Module):
    """A *moment* is a time at which the events are read: [steps so far, age of the newest]."""

    share: Tensor  # of the model's prediction; validation chooses it
    flagged: Tensor  # the fields that have a missing-value flag
    plain: Tensor  # the other fields, but for the first, which is the step's age
    time_units: Tensor

    def __init__(self, schema: EventSchema, shape: EventShape, outputs: int) -> None:
        super().__init__()
        assert schema.passes
        self.categories = step_embedding(shape)
        inputs = shape.numbers - 1 + (self.categories.width if self.categories else 0)
        self.gru = with_long_memory(nn.GRU(inputs, _WIDTH, batch_first=True), shape.length)
        self.hidden = nn.Linear(_WIDTH + len(_TIME_UNITS), _WIDTH)
        self.head = nn.Linear(2 * _WIDTH, outputs)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self._free_names = schema.passes.free_labels.names if schema.passes.free_labels else []
        self.free_head = nn.Linear(2 * _WIDTH, len(self._free_names)) if self._free_names else None

        self._fields = len(schema.numeric)
        flagged = [index for index, field in enumerate(schema.numeric) if field.flag_missing]
        plain = [index for index in range(1, self._fields) if index not in flagged]
        for name, indices in (("flagged", flagged), ("plain", plain)):
            self.register_buffer(name, torch.tensor(indices, dtype=torch.int64), persistent=False)
        self._has_flags, self._length = bool(flagged), shape.length
        typical_age = max(schema.numeric[0].fill, 1e-6)
        self.register_buffer("time_units", typical_age * torch.tensor(_TIME_UNITS))
        self.register_buffer("share", torch.tensor(0.5))

    def states(self, events: EventInputs) -> Tensor:
        """Returns [batch, length + 1, width]: the state before any step, and after each."""
        parts = [self._carried_forward(events)]
        if self.categories:
            parts.append(self.categories(events.categories))
        steps = torch.cat(parts, -1)
        # The padding moves to the end, where it cannot change a state that is read.
        padding, length = (1 - events.mask).sum(1, keepdim=True).long(), steps.shape[1]
        places = (torch.arange(length, device=steps.device) + padding) % length
        states, _ = self.gru(steps.gather(1, places[..., None].expand_as(steps)))
        return nn.functional.pad(states, (0, 0, 1, 0))

    def _carried_forward(self, events: EventInputs) -> Tensor:
        """Gives a missing value its field's last known one, except in an empty bucket."""
        if not self._has_flags:
            return events.numbers[..., 1:]
        values, flags = events.numbers[..., : self._fields], events.numbers[..., self._fields :]
        is_known = (1 - flags) * events.mask[..., None]
        flags, is_filled = is_known, is_known.amax(-1, keepdim=True)
        carried, shift = values.index_select(-1, self.flagged) * is_known, 1
        while shift < self._length:  # each round doubles the reach, as ONNX has no running maximum
            carried = carried + (1 - is_known) * _delayed(carried, shift)
            is_known = is_known.maximum(_delayed(is_known, shift))
            shift *= 2
        return torch.cat([values.index_select(-1, self.plain), carried * is_filled, flags], -1)

    def read(self, states: Tensor, moments: Tensor) -> Tensor:
        """Returns the vectors [batch, moments, width] that the heads take."""
        counts = torch.arange(states.shape[1], device=states.device)
        # A product, because a gather's gradient is summed in no fixed order on a GPU.
        state = (moments[..., :1] == counts).to(states.dtype) @ states
        times = (moments[..., 1:] / self.time_units).log1p()
        return torch.cat([state, self.hidden(torch.cat([state, times], -1)).tanh()], -1)

    def embedding(self, events: EventInputs) -> Tensor:
        """Returns the vector at the example's own time."""
        moments = torch.stack([events.mask.sum(1), events.ages[:, -1]], -1)
        return self.read(self.states(events), moments[:, None])[:, 0]

    def forward(self, events: EventInputs) -> EventScores:
        return EventScores(self.head(self.embedding(events)), events.mask[:, -1:] > 0)

    def warm_start_axes(self, names: NetworkNames) -> AxesByParameter:
        """`names` are those of the events' numbers and categories, and of the model's outputs."""
        inputs = [names.numbers[index] for index in [*self.plain.tolist(), *self.flagged.tolist()]]
        inputs += names.numbers[self._fields :]
        inputs += name_pairs(names.categories, range(CATEGORY_WIDTH))
        free_labels: list[Hashable] = [*self._free_names]
        return {
            "categories.vectors": {0: names.slot_axis()},
            "gru.weight_ih_l0": {1: Axis(inputs, zero_new=True)},
            "head.weight": {0: names.output_axis()},
            "head.bias": {0: names.output_axis()},
            "free_head.weight": {0: Axis(free_labels)},
            "free_head.bias": {0: Axis(free_labels)},
        }


def _delayed(values: Tensor, steps: int) -> Tensor:
    return nn.functional.pad(values, (0, 0, steps, 0))[:, :-steps]
