"""`Examples` holds encoded rows as a few large tensors, and gathers whole batches from them.

Windows are not stored. A window is given by its last row and by its number of real steps.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ..features.schema import EventSchema, FeatureSchema
from .networks.interface import MISSING_SLOT, EventInputs, Inputs
from .passes import Passes, encode_passes
from .preprocess import Preprocess, PreprocessEvents, is_present

_ROW_TENSORS = ("numbers", "categories", "labels", "weights", "step_counts")
_ROW_TENSORS += ("event_values", "event_categories")
_ROWS_PER_PREPROCESS = 4096  # few enough for the float64 steps to stay in the processor's cache
_CELLS_PER_GATHER = 1 << 19  # several batches' worth: fewer calls, and still in the cache


class Batch(NamedTuple):
    """The inputs, labels and loss weights of one training step."""

    inputs: Inputs
    labels: Tensor  # the schema's matrix of all labels, standardised, with NaN if missing
    weights: Tensor  # each label's weight in the loss; 0 if it is left out
    passes: Passes | None = None  # if so, the inputs have no events


@dataclass
class Examples:
    """The encoded rows of a table, and the indices of those that are examples."""

    schema: FeatureSchema
    numbers: Tensor
    categories: Tensor
    labels: Tensor
    weights: Tensor
    #: The real steps in the window that ends at each row: [rows, 1], or [rows, 0] without windows.
    step_counts: Tensor
    #: Each row's events, flattened. A step's values are its numbers, its age and its mask.
    event_values: Tensor
    event_categories: Tensor
    indices: Tensor  # the rows that are examples; other rows serve only as steps of windows
    uris: np.ndarray | None = None  # each row's object, with data.samples
    passes: Passes | None = None  # the rows share these, in place of events of their own

    @classmethod
    def encode(
        cls,
        table: pa.Table,
        schema: FeatureSchema,
        preprocess: Preprocess,
        stride: int | None = None,
        has_labels: bool = True,
        in_passes: bool = False,
    ) -> "Examples":
        """Encodes a table. With windows, the table must hold whole users in order.

        Without a stride, every row is an example. With one, only rows to train on are examples:
        those that have a label and, with windows, fall on the stride.
        """
        raw_numbers, categories = map(torch.from_numpy, schema.raw_arrays(table))
        view = schema.view
        labels = weights = np.empty((len(table), 0))
        if has_labels:
            labels = _training_labels(schema, table)
            weights = _label_weights(schema, table, labels)
            labels = view.at_horizon(labels, table)
            weights = np.nan_to_num(view.at_horizon(weights, table), copy=False)
        has_value = has_any_value(raw_numbers, categories).numpy() if view.is_sequence else None
        step_counts = view.count_steps(table, has_value)
        is_example = view.on_stride(table, stride or 1)
        if stride:
            has_label = np.asarray(weights.any(1))
            if view.every_step:
                has_label = _any_in_window(has_label, step_counts[:, 0])
            is_example &= has_label
        event_values, event_categories = _encode_events(table, None if in_passes else schema.events)
        examples = cls(
            schema,
            numbers=_preprocess_in_blocks(raw_numbers, preprocess),
            categories=categories.contiguous(),
            labels=torch.from_numpy(labels).float().contiguous(),
            weights=torch.from_numpy(weights).float().contiguous(),
            step_counts=torch.from_numpy(step_counts),
            event_values=event_values,
            event_categories=event_categories,
            indices=torch.from_numpy(np.flatnonzero(is_example)),
            uris=schema.samples.uris(table) if schema.samples else None,
        )
        if in_passes and schema.events:
            examples.passes = encode_passes(table, schema.events, examples.labels, examples.weights)
        return examples

    @classmethod
    def join(cls, shards: Iterable["Examples"], rows: int, device: torch.device) -> "Examples":
        """Concatenates shards with `rows` rows in all, in place, so no data is held twice."""
        joined = None
        indices = []
        uris = []
        passes = []
        start = 0
        for shard in shards:
            if joined is None:
                rows_only = replace(shard, passes=None)
                joined = rows_only.map_tensors(lambda tensor: _allocate(tensor, rows, device))
            for source, target in zip(shard._row_tensors(), joined._row_tensors(), strict=True):
                target[start : start + len(source)] = source
            indices.append(shard.indices + start)
            if shard.uris is not None:
                uris.append(shard.uris)
            if shard.passes:
                passes.append(shard.passes)
            start += len(shard.labels)
        assert joined is not None
        joined.indices = torch.cat(indices).to(device)
        joined.uris = np.concatenate(uris) if uris else None
        joined.passes = Passes.join(passes, device) if passes else None
        return joined

    def _row_tensors(self) -> list[Tensor]:
        return [getattr(self, name) for name in _ROW_TENSORS]

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> "Examples":
        """Returns a copy with the function applied to every tensor except `indices`."""
        tensors = {name: function(getattr(self, name)) for name in _ROW_TENSORS}
        return replace(self, passes=self.passes and self.passes.map(function), **tensors)

    @property
    def count(self) -> int:
        return len(self.indices)

    @property
    def bytes_per_row(self) -> int:
        data_bytes = sum(tensor.shape[1] * tensor.element_size() for tensor in self._row_tensors())
        if self.passes:  # at worst, each row has a pass of its own
            data_bytes += sum(each.shape[1:].numel() * each.element_size() for each in self.passes)
        # Each row also has an int64 in `indices`, and in two copies of a shuffled order.
        return data_bytes + 3 * 8

    def batches(self, size: int, rows: Tensor) -> Iterator[Batch]:
        """Yields the examples at `rows`, in that order, in batches of `size`."""
        if not len(rows):
            return
        batches = self._row_batches(size, rows)
        if not self.passes:
            yield from batches
            return
        ranks = torch.searchsorted(self.indices, rows)
        for batch, numbers in zip(batches, ranks.split(size), strict=True):
            yield batch._replace(passes=self.passes.for_batch(numbers))

    def _row_batches(self, size: int, rows: Tensor) -> Iterator[Batch]:
        if self.uris is not None:
            yield from self._batches_with_samples(size, rows)
            return
        features = self.numbers.shape[1] + self.categories.shape[1]
        cells_per_batch = size * (self.schema.steps * features + self.schema.event_cells)
        batches_per_gather = max(_CELLS_PER_GATHER // cells_per_batch, 1)
        for block_rows in rows.split(size * batches_per_gather):
            yield from _split_batch(self._gather(block_rows), size)

    def _batches_with_samples(self, size: int, rows: Tensor) -> Iterator[Batch]:
        assert self.schema.samples and self.uris is not None
        row_batches = rows.split(size)
        loader = self.schema.samples.load(self.uris, [batch.tolist() for batch in row_batches])
        for batch_rows, samples in zip(row_batches, loader, strict=True):
            batch = self._gather(batch_rows)
            inputs = batch.inputs._replace(samples=samples.to(rows.device, non_blocking=True))
            yield batch._replace(inputs=inputs)

    def _gather(self, rows: Tensor) -> Batch:
        view = self.schema.view
        if not view.is_sequence:
            numbers, categories = _take(self.numbers, rows), _take(self.categories, rows)
            inputs = Inputs(numbers, categories, events=self._gather_events(rows))
            return Batch(inputs, _take(self.labels, rows), _take(self.weights, rows))
        steps, is_real = view.steps(rows, _take(self.step_counts, rows), torch)
        inputs = mask_padding(_take(self.numbers, steps), _take(self.categories, steps), is_real)
        if not view.every_step:
            return Batch(inputs, _take(self.labels, rows), _take(self.weights, rows))
        labels = _take(self.labels, steps).masked_fill_(~is_real[..., None], torch.nan)
        return Batch(inputs, labels, _take(self.weights, steps) * is_real[..., None])

    def _gather_events(self, rows: Tensor) -> EventInputs | None:
        events = self.schema.events
        if not events or self.passes:
            return None
        values = _take(self.event_values, rows).unflatten(-1, (events.length, -1))
        categories = _take(self.event_categories, rows).long()
        categories = categories.unflatten(-1, (events.length, len(events.categorical)))
        return EventInputs(values[..., :-2], categories, values[..., -2], values[..., -1])


def _encode_events(table: pa.Table, schema: EventSchema | None) -> tuple[Tensor, Tensor]:
    """Returns `event_values` and `event_categories`, which have no columns without events."""
    if not schema:
        return torch.empty(len(table), 0), torch.empty(len(table), 0, dtype=torch.int32)
    preprocess = PreprocessEvents(schema)
    raw_numbers, categories = map(torch.from_numpy, schema.raw_arrays(table))
    values = torch.empty(len(table), schema.length, preprocess.shape.numbers + 2)
    size = max(_ROWS_PER_PREPROCESS // schema.length, 1)
    for start in range(0, len(table), size):
        block = slice(start, start + size)
        events = preprocess(raw_numbers[block], categories[block])
        parts = [events.numbers, events.ages[..., None], events.mask[..., None]]
        torch.cat(parts, -1, out=values[block])
    return values.flatten(1), categories.flatten(1).int()


def _split_batch(block: Batch, size: int) -> Iterator[Batch]:
    """Yields views of a large batch, `size` examples at a time."""
    for start in range(0, len(block.labels), size):
        take = itemgetter(slice(start, start + size))
        yield Batch(block.inputs.map(take), take(block.labels), take(block.weights))


def _preprocess_in_blocks(raw_numbers: Tensor, preprocess: Preprocess) -> Tensor:
    numbers = torch.empty(len(raw_numbers), preprocess.width)
    raw_blocks = raw_numbers.split(_ROWS_PER_PREPROCESS)
    for raw_block, block in zip(raw_blocks, numbers.split(_ROWS_PER_PREPROCESS), strict=True):
        block.copy_(preprocess(raw_block))
    return numbers


def _allocate(like: Tensor, rows: int, device: torch.device) -> Tensor:
    if device.type != "cpu":
        return like.new_empty(rows, like.shape[1], device=device)
    # NumPy asks for huge pages, which makes gathering rows at random much quicker.
    return torch.from_numpy(np.empty((rows, like.shape[1]), like.numpy().dtype))


def _take(tensor: Tensor, rows: Tensor) -> Tensor:
    """Returns `tensor[rows]`, but more quickly."""
    width = tensor.shape[1]
    if width == 0:
        return tensor.new_empty(*rows.shape, 0)
    if width == 1:  # torch copies rows one by one, but single elements in a tight loop
        return tensor.view(-1).index_select(0, rows.view(-1)).view(*rows.shape, 1)
    return tensor.index_select(0, rows.view(-1)).view(*rows.shape, width)


def _training_labels(schema: FeatureSchema, table: pa.Table) -> np.ndarray:
    pairs = schema.split_labels(schema.labels(table))
    return schema.join_labels([target.standardise(target.learnable(y)) for target, y in pairs])


def _label_weights(schema: FeatureSchema, table: pa.Table, labels: np.ndarray) -> np.ndarray:
    """Returns each label's weight, which is 0 if it is missing or its condition is not met."""
    weights = ~np.isnan(labels[:, : len(schema.targets)]) * schema.row_weights(table)[:, None]
    for column, target in zip(weights.T, schema.targets, strict=True):
        if target.given:
            column *= labels[:, schema.target_index(target.given)] == 1
    return weights


def _any_in_window(flags: np.ndarray, step_counts: np.ndarray) -> np.ndarray:
    """Says for each row whether any real step of the window that ends there is flagged."""
    flags_before = np.r_[0, flags.cumsum()]
    stops = np.arange(1, len(flags) + 1)
    return flags_before[stops] > flags_before[stops - step_counts]


def has_any_value(raw_numbers: Tensor, categories: Tensor) -> Tensor:
    """Says for each row whether at least one of its features is not missing."""
    presence = [is_present(raw_numbers), categories != MISSING_SLOT]
    return torch.cat([flags for flags in presence if flags.shape[-1]], -1).any(-1)


def mask_padding(numbers: Tensor, categories: Tensor, is_real: Tensor) -> Inputs:
    """Returns a network's inputs with the padding blanked, so that it cannot see what was there."""
    mask = is_real.to(numbers.dtype)
    if categories.shape[-1]:
        categories = torch.where(is_real[..., None], categories, MISSING_SLOT)
    if numbers.shape[-1]:
        numbers = numbers * mask[..., None]
    return Inputs(numbers, categories, mask)
