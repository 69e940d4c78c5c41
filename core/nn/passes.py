"""A pass is one reading of a user's events, in which the causal encoder scores many examples.

An example joins the next one's pass if its steps are the first steps of that one. It then sees
exactly what it would see alone, as when it is scored.
"""

import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor, nn

from ..examples.views import EVENTS, LATER_EVENTS
from ..features.schema import EventSchema, FreeLabels
from ..io.hashing import hash_rows
from .causal_encoder import CausalEncoder, EventScores
from .networks.interface import EventInputs
from .preprocess import PreprocessEvents

_MAX_PER_BATCH = 256
_MAX_PLACES_PER_BATCH = 2560  # for examples; more would cost time, and teach no more
#: An epoch with cut-offs has this many examples for each user, and so one pass.
_EXAMPLES_FOR_EACH_PASS = 4
_WEIGHT_OF_VALUES = 0.1  # beside that of whether there is any step


class Passes(NamedTuple):
    """The first axis of every tensor is the passes. The first four are `EventInputs`."""

    numbers: Tensor
    categories: Tensor
    ages: Tensor
    mask: Tensor
    counted: Tensor  # [passes, length, 1 + filters]: 1 if a step has any row, or such a row
    moments: Tensor  # [passes, examples, 2]; unused places are zero
    labels: Tensor  # [passes, examples, labels]
    weights: Tensor  # [passes, examples, targets]

    @property
    def events(self) -> EventInputs:
        return EventInputs(self.numbers, self.categories, self.ages, self.mask)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Passes":
        return Passes(*map(function, self))

    @classmethod
    def join(cls, parts: Sequence["Passes"], device: torch.device) -> "Passes":
        """Drops the padding that all passes have, which is the room for the log to grow."""
        longest = max(int(part.mask.any(0).sum()) for part in parts)
        parts = [part._newest_steps(max(longest, 1)) for part in parts]
        return cls(*(torch.cat(tensors).to(device) for tensors in zip(*parts, strict=True)))

    def _newest_steps(self, count: int) -> "Passes":
        by_step = (*EventInputs._fields, "counted")
        return self._replace(**{name: getattr(self, name)[:, -count:] for name in by_step})

    def for_batch(self, random_numbers: Tensor) -> "Passes":
        """Draws the passes of one training step, given a number for each example of its batch."""
        places = self.moments.shape[1]
        wanted = math.ceil(len(random_numbers) / min(places, _EXAMPLES_FOR_EACH_PASS))
        count = min(wanted, _MAX_PER_BATCH, _MAX_PLACES_PER_BATCH // places)
        chosen = random_numbers[:count] % len(self.mask)
        return self.map(lambda tensor: tensor.index_select(0, chosen))


def encode_passes(table: pa.Table, schema: EventSchema, labels: Tensor, weights: Tensor) -> Passes:
    """Returns the passes that have a label. The table must have `passes.columns`."""
    assert schema.passes
    width = schema.passes.examples
    lists = table[EVENTS].combine_chunks()
    users = pc.dictionary_encode(table[schema.passes.user].combine_chunks()).indices.to_numpy()
    rows = np.arange(len(table))
    starts_run = np.r_[True, (users[1:] != users[:-1]) | ~_is_prefix(lists[:-1], lists[1:])]
    places = (rows - np.maximum.accumulate(rows * starts_run)) % width
    numbers = (places == 0).cumsum() - 1
    is_last = np.r_[places[1:] == 0, True]
    longest = lists.filter(is_last)
    if schema.passes.free_labels:
        later = table[LATER_EVENTS].filter(is_last).combine_chunks()
        goes_on = later.is_valid().to_numpy(False) & _is_prefix(longest, later)
        both = pa.concat_arrays([longest, later.cast(longest.type)])
        longest = both.take(np.arange(len(later)) + goes_on * len(later))

    raw_numbers, categories = schema.raw_arrays(pa.table({EVENTS: longest}))
    events = PreprocessEvents(schema)(torch.from_numpy(raw_numbers), torch.from_numpy(categories))
    fields, counts = [field.column for field in schema.numeric], []
    if free := schema.passes.free_labels:
        counts = [free.rows or fields[0], *free.filters]  # a row's age is above 0
    counted = raw_numbers[..., [fields.index(name) for name in counts]] > 0

    def by_pass(values: Tensor) -> Tensor:
        padded = values.new_zeros(len(longest), width, values.shape[1])
        padded[numbers, places] = values
        return padded

    passes = Passes(
        *events,
        counted=torch.from_numpy(counted).float(),
        moments=by_pass(_moments(lists)),
        labels=by_pass(labels),
        weights=by_pass(weights),
    )
    has_label = passes.weights.flatten(1).any(1)
    return passes.map(lambda tensor: tensor[has_label])


def score_passes(
    encoder: CausalEncoder, passes: Passes, weights: Tensor, batch_size: int
) -> EventScores:
    """Returns scores for each row of the `weights`. Only rows that have a label get real ones."""
    # The places that have a label are in the order of the rows that have one. The others write to
    # a spare last row, because leaving them out would make the shapes depend on the data.
    has_label, rows = passes.weights.any(-1), len(weights)
    ranks = has_label.flatten().cumsum(0).view_as(has_label)
    row_of_place = torch.searchsorted(weights.any(1).cumsum(0), ranks).where(has_label, rows)
    scores = weights.new_zeros(rows + 1, encoder.head.out_features)
    counts = weights.new_zeros(rows + 1, 1)
    counts[row_of_place] = passes.moments[..., :1]
    for start in range(0, len(has_label), batch_size):
        take = itemgetter(slice(start, start + batch_size))
        batch = passes.map(take)
        vectors = encoder.read(encoder.states(batch.events), batch.moments)
        scores[take(row_of_place)] = encoder.head(vectors)
    return EventScores(scores[:-1], counts[:-1] > 0)


def _is_prefix(shorter: pa.ListArray, longer: pa.ListArray) -> np.ndarray:
    """Says for each pair of lists whether the second begins with the first, but for the ages."""
    (own_hashes, own_counts), (hashes, counts) = _hashed(shorter), _hashed(longer)
    owners = np.repeat(np.arange(len(shorter)), own_counts)
    shifts = (counts.cumsum() - counts) - (own_counts.cumsum() - own_counts)
    partners = np.minimum(np.arange(len(owners)) + shifts[owners], len(hashes))
    differs = own_hashes != np.append(hashes, np.uint64(0))[partners]
    return (own_counts <= counts) & (np.bincount(owners, differs, len(shorter)) == 0)


def _hashed(lists: pa.ListArray) -> tuple[np.ndarray, np.ndarray]:
    counts = pc.list_value_length(lists).fill_null(0).to_numpy()
    if not counts.any():
        return np.empty(0, np.uint64), counts
    steps = pa.Table.from_struct_array(lists.flatten())
    return hash_rows(steps, steps.column_names[1:]), counts


def _moments(lists: pa.ListArray) -> Tensor:
    """Returns each example's number of steps, and the age of the newest or else 0."""
    counts = pc.list_value_length(lists).to_numpy()
    ages = np.append(lists.flatten().field(0).to_numpy(False), 0)[counts.cumsum() - 1]
    return torch.from_numpy(np.column_stack([counts, ages * (counts > 0)])).float()


class FreeLabelLoss(nn.Module):
    """Has the encoder predict, at regular ticks of a pass, the steps of each span that follows.

    The labels are steps of the pass itself, so they reach no further in time than it does.
    """

    ticks: Tensor  # counted back from the end of the pass
    span_ends: Tensor  # [starts, spans]: the tick at which each span ends, or 0
    is_whole: Tensor  # [starts, spans]: whether it ends within the pass

    def __init__(self, labels: FreeLabels) -> None:
        super().__init__()
        self._labels = labels
        ticks = torch.arange(labels.ticks + 1)
        self._starts = slice(labels.stride, None, labels.stride)
        span_ends = ticks[self._starts, None] - torch.tensor(labels.spans)
        self.register_buffer("ticks", ticks, persistent=False)
        self.register_buffer("span_ends", span_ends.clamp(min=0), persistent=False)
        self.register_buffer("is_whole", span_ends >= 0, persistent=False)

    def targets(self, passes: Passes) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the moment of each start, the totals of its spans, and which of those count."""
        tick, is_real = self._labels.tick, passes.mask[:, None] > 0
        is_later = is_real & ((passes.ages / tick).ceil()[:, None] <= self.ticks[:, None])
        values = passes.numbers[..., 2 : 2 + len(self._labels.values)]
        by_step = torch.cat([passes.counted, values * passes.counted[..., :1]], -1)
        later_totals = is_later.float() @ by_step
        totals = later_totals[:, self._starts, None] - later_totals[:, self.span_ends]

        is_past = is_real & ~is_later[:, self._starts]
        ages = self.ticks[self._starts] * tick
        newest_ages = torch.where(is_past, passes.ages[:, None], torch.inf).amin(-1)
        counts = is_past.sum(-1)
        # Times before the first example belong to another pass, or lie outside `data.lookback`.
        first_count, first_age = passes.moments[:, :1].unbind(-1)
        is_first_newest = passes.mask.cumsum(1) == first_count
        oldest = (passes.ages * is_first_newest).sum(1, keepdim=True) - first_age
        is_used = (counts > 0) & (ages < oldest + tick / 2)
        moments = torch.stack([counts, newest_ages - ages], -1).clamp(min=0)
        moments = torch.where(is_used[..., None], moments, 0)
        return moments, totals, is_used[..., None] & self.is_whole

    def forward(self, encoder: CausalEncoder, states: Tensor, passes: Passes) -> Tensor:
        assert encoder.free_head
        moments, totals, is_used = self.targets(passes)
        scores = encoder.free_head(encoder.read(states, moments)).view_as(totals)
        flags = 1 + len(self._labels.filters)
        has_any = (totals[..., :flags] > 0.5).float()
        losses = nn.functional.binary_cross_entropy_with_logits(
            scores[..., :flags], has_any, reduction="none"
        ).mean(-1)
        if self._labels.values:
            means = totals[..., flags:] / totals[..., :1].clamp(min=1)
            errors = (scores[..., flags:] - means).square().mean(-1)
            losses = losses + _WEIGHT_OF_VALUES * errors * has_any[..., 0]
        return (losses * is_used).sum() / is_used.sum().clamp(min=1)
