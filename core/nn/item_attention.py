"""Causal self-attention over a long sequence of items, which predicts at every position.

A step is an instant at which the user has events. An event attends to its own step and to earlier
ones, and sees only how many steps and how much time lie between. So events at one instant have no
order, and a position's output does not depend on where the sequence was cut later.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..features.schema import EventSchema
from .networks.axes import Names
from .networks.interface import EventInputs

_WIDTH = 64
_HEADS = 2
_LAYERS = 2
_DROPOUT = 0.2
_TIME_FIELDS = 2  # an event's first numbers are its age and its gap, which are derived again here
#: A gap is described by its soft comparisons with these logarithms, in units of `_time_unit`.
_LOG_GAPS = (0.5, 2.0, 3.5, 5.0, 6.5, 8.0, 9.5, 11.0)
_UNITS_PER_MEDIAN_AGE = 4096
_DISTANCES = 4
_DISTANCE_GAIN = 4.0  # Adam would otherwise take thousands of steps to sharpen a head
_MASKED = -1e4


class ItemAttention(nn.Module):
    """A small pre-norm transformer, which reads the newest `length` events."""

    log_gaps: Tensor
    frequencies: Tensor  # of the rotary position embedding, which counts steps
    #: Its share of the user's vector, beside pooling. Validation users choose it after training.
    weight: Tensor

    def __init__(self, events: EventSchema, length: int, width: int) -> None:
        super().__init__()
        self.length = length
        self.register_buffer("weight", torch.tensor(0.5))
        self._time_unit = (events.numeric[0].fill or 1) / _UNITS_PER_MEDIAN_AGE
        self._numbers = slice(_TIME_FIELDS, len(events.numeric))
        self.input_names: Names = [("gap", index) for index in range(2 * len(_LOG_GAPS))]
        self.input_names += [field.column for field in events.numeric[self._numbers]]
        self.register_buffer("log_gaps", torch.tensor(_LOG_GAPS), persistent=False)
        frequencies = torch.logspace(0, -2, _WIDTH // _HEADS // 2) * 2
        self.register_buffer("frequencies", frequencies, persistent=False)
        self.of_items = nn.Linear(width, _WIDTH)
        self.of_numbers = nn.Linear(len(self.input_names), _WIDTH)
        self.layers = nn.ModuleList(_Layer() for _ in range(_LAYERS))
        self.to_items = nn.Linear(_WIDTH, width)
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(_DROPOUT)

    def forward(self, items: Tensor, events: EventInputs, positions: int) -> tuple[Tensor, Tensor]:
        """Takes the vectors of the newest `length` events' items, and returns vectors of the user.

        They are [batch, positions + 1, width]: the user just before each of the newest `positions`
        events, and then now. The second tensor is 1 for those that have any event to go by.
        """
        numbers, ages, mask = events.numbers, events.ages, events.mask
        if ages.shape[1] > self.length:
            # Of a step that does not fit whole, the order of the lines would choose what is read.
            mask = mask * (ages != ages[:, -self.length - 1, None])
        numbers, ages, mask = (part[:, -self.length :] for part in (numbers, ages, mask))
        steps = run_numbers(ages).float()
        # In these, the second axis is the event that attends, and the third the one attended to.
        steps_back, time_back = steps[:, :, None] - steps[:, None], ages[:, None] - ages[:, :, None]
        is_before = (steps_back == 1) * mask[:, None]
        is_after = (steps_back == -1).float()

        # A row's time is known when its item is predicted, so a step knows the gap that follows it.
        gap_before = (time_back * is_before).amax(2)
        gap_after = ages - (ages[:, None] * is_after).amax(2)
        gaps = self._log_time(torch.stack([gap_before, gap_after], -1))
        gaps = (gaps[..., None] - self.log_gaps).tanh().flatten(2)
        hidden = self.of_items(items) + self.of_numbers(
            torch.cat([gaps, numbers[..., self._numbers]], -1)
        )
        hidden = self.dropout(hidden)

        log_steps = steps_back.clamp(min=0).log1p()
        distances = [log_steps, log_steps.square() / 4, (steps_back == 0).float()]
        distances = torch.stack([*distances, self._log_time(time_back) / 4], 1).flatten(2)
        hidden_pairs = (1 - (steps_back >= 0) * mask[:, None])[:, None] * _MASKED
        angles = (steps - steps[:, -1:])[:, None, :, None] * self.frequencies
        layout = _Layout(angles.cos(), angles.sin(), distances, hidden_pairs)
        for layer in self.layers:
            hidden = layer(hidden, layout)

        is_newest = ((steps == steps[:, -1:]) * mask)[:, None]
        sources = torch.cat([is_before, is_newest], 1)[:, self.length - positions :]
        sizes = sources.sum(2, keepdim=True)
        users = self.norm(self.to_items(sources @ hidden / sizes.clamp(min=1)))
        return users, sizes[..., 0].clamp(max=1)

    def _log_time(self, time: Tensor) -> Tensor:
        return (time.clamp(min=0) / self._time_unit).log1p()


class _Layout(NamedTuple):
    """Says how the events lie to each other."""

    cos: Tensor
    sin: Tensor
    distances: Tensor  # [batch, kinds, pairs of events]
    hidden_pairs: Tensor  # is added to the logits of later events and of the padding

    def rotate(self, vectors: Tensor) -> Tensor:
        x, y = vectors.chunk(2, -1)
        return torch.cat([x * self.cos - y * self.sin, x * self.sin + y * self.cos], -1)


class _Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 3 * _WIDTH))
        self.merge = nn.Linear(_WIDTH, _WIDTH)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(_WIDTH),
            nn.Linear(_WIDTH, 2 * _WIDTH),
            nn.ReLU(),
            nn.Linear(2 * _WIDTH, _WIDTH),
        )
        # One head starts by looking far back, and the other at the newest steps.
        of_distances = torch.zeros(_HEADS, _DISTANCES)
        of_distances[:, 0] = torch.linspace(-0.5, -2, _HEADS) / _DISTANCE_GAIN
        self.of_distances = nn.Parameter(of_distances)

    def forward(self, hidden: Tensor, layout: _Layout) -> Tensor:
        length, size = hidden.shape[1], _WIDTH // _HEADS
        projected = self.project(hidden).view(-1, length, 3, _HEADS, size)
        queries, keys, values = projected.permute(2, 0, 3, 1, 4).unbind()
        bias = (self.of_distances * _DISTANCE_GAIN)[None] @ layout.distances
        logits = layout.rotate(queries * size**-0.5) @ layout.rotate(keys).transpose(2, 3)
        weights = (logits + bias.view(-1, _HEADS, length, length) + layout.hidden_pairs).softmax(-1)
        hidden = hidden + self.merge((weights @ values).transpose(1, 2).flatten(2))
        return hidden + self.feed_forward(hidden)


def run_numbers(values: Tensor) -> Tensor:
    """Numbers the runs of equal values in each row, from 0."""
    changes = (values[:, 1:] != values[:, :-1]).long()
    return torch.cat([torch.zeros_like(values[:, :1], dtype=torch.int64), changes.cumsum(1)], 1)
