"""Rows as a few large tensors, from which whole batches are gathered.

A window is never stored: it is the row where it ends, and the count of real rows behind that.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ..features.schema import FeatureSchema
from ..features.windows import rows_to_end
from . import Inputs
from .predictor import Predictor, mask_padding, rows_present
from .preprocess import Preprocess

_TABLES = ("numbers", "categories", "labels", "weights", "history")
_ROWS_PREPROCESSED = 4096  # at a time, so that the float64 steps stay in the processor's cache
_STEPS_PREDICTED = 1 << 14
_CELLS_GATHERED = 1 << 19  # at a time, for several batches: fewer calls, and still in cache


class Batch(NamedTuple):
    inputs: Inputs
    labels: Tensor  # [batch, targets]; NaN if missing, standardised if regression
    weights: Tensor  # of each label in the loss; 0 if it has no part there


@dataclass
class Examples:
    schema: FeatureSchema
    numbers: Tensor
    categories: Tensor
    labels: Tensor
    weights: Tensor
    history: Tensor  # [rows, 1] for windows: the real steps up to and including each row
    chosen: Tensor  # the rows that are examples
    uris: np.ndarray | None = None

    @classmethod
    def encode(
        cls,
        table: pa.Table,
        schema: FeatureSchema,
        preprocess: Preprocess,
        stride: int | None = None,
    ) -> "Examples":
        """Every row, or with a stride only what can be trained on. Windows need whole users."""
        numbers, categories = map(torch.from_numpy, schema.raw_arrays(table))
        labels, weights = _labels_and_weights(schema, table)
        chosen, history = np.ones(len(table), bool), np.zeros((len(table), 0), np.int16)
        if windows := schema.windows:
            positions = windows.positions(table)
            labels = windows.ahead(labels, positions)
            weights = np.nan_to_num(windows.ahead(weights, positions))
            history = _history(rows_present(numbers, categories).numpy(), positions, windows.length)
            # Counted back from the last label, so that the latest rows are always trained on.
            chosen = (rows_to_end(positions) - windows.horizon) % (stride or 1) == 0
        if stride:
            labelled = weights.any(1)
            if windows and windows.every_step:
                so_far = np.r_[0, labelled.cumsum()]
                labelled = so_far[1:] > so_far[np.arange(1, len(table) + 1) - history[:, 0]]
            chosen &= labelled
        prepared = torch.empty(len(table), preprocess.width)
        for raw, ready in zip(
            *(t.split(_ROWS_PREPROCESSED) for t in (numbers, prepared)), strict=True
        ):
            ready.copy_(preprocess(raw))
        return cls(
            schema,
            prepared,
            categories.contiguous(),
            torch.from_numpy(labels).float().contiguous(),
            torch.from_numpy(weights).float().contiguous(),
            torch.from_numpy(history),
            torch.from_numpy(np.flatnonzero(chosen)),
            schema.samples and schema.samples.uris(table),
        )

    @classmethod
    def join(cls, pieces: Iterable["Examples"], rows: int, device: torch.device) -> "Examples":
        """Filled in place, so that the data is never held twice."""
        whole, chosen, uris, start = None, [], [], 0
        for piece in pieces:
            whole = whole or piece.mapped(lambda t: _allocate(t, rows, device))
            for source, target in zip(piece._tables(), whole._tables(), strict=True):
                target[start : start + len(source)] = source
            chosen.append(piece.chosen + start)
            uris += [] if piece.uris is None else [piece.uris]
            start += len(piece.labels)
        assert whole is not None
        whole.chosen, whole.uris = (
            torch.cat(chosen).to(device),
            np.concatenate(uris) if uris else None,
        )
        return whole

    def _tables(self) -> list[Tensor]:
        return [getattr(self, name) for name in _TABLES]

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Examples":
        return replace(self, **{name: change(getattr(self, name)) for name in _TABLES})

    @property
    def count(self) -> int:
        return len(self.chosen)

    @property
    def bytes_in_row(self) -> int:
        # With its place in `chosen`, and in two copies of a shuffled order.
        return sum(table.shape[1] * table.element_size() for table in self._tables()) + 24

    def batches(self, size: int, rows: Tensor) -> Iterator[Batch]:
        if not len(rows):
            return
        if self.schema.samples and self.uris is not None:
            parts = rows.split(size)
            loaded = self.schema.samples.load(self.uris, [part.tolist() for part in parts])
            for part, samples in zip(parts, loaded, strict=True):
                batch, samples = self._gather(part), samples.to(rows.device, non_blocking=True)
                yield batch._replace(inputs=batch.inputs._replace(samples=samples))
            return
        steps = self.schema.windows.length if self.schema.windows else 1
        cells = size * steps * (self.numbers.shape[1] + self.categories.shape[1])
        for block in rows.split(size * max(_CELLS_GATHERED // cells, 1)):
            (numbers, categories, mask, _), labels, weights = self._gather(block)
            tensors = [labels, weights, numbers, categories, *([] if mask is None else [mask])]
            for labels, weights, *inputs in zip(*(t.split(size) for t in tensors), strict=True):
                yield Batch(Inputs(*inputs), labels, weights)

    def _gather(self, rows: Tensor) -> Batch:
        if (windows := self.schema.windows) is None:
            inputs = Inputs(_take(self.numbers, rows), _take(self.categories, rows))
            return Batch(inputs, _take(self.labels, rows), _take(self.weights, rows))
        back = torch.arange(windows.length - 1, -1, -1, device=rows.device)
        steps = (rows[:, None] - back).clamp_(min=0)
        real = back < _take(self.history, rows)
        inputs = mask_padding(_take(self.numbers, steps), _take(self.categories, steps), real)
        if not windows.every_step:
            return Batch(inputs, _take(self.labels, rows), _take(self.weights, rows))
        labels = _take(self.labels, steps).masked_fill_(~real[..., None], torch.nan)
        return Batch(inputs, labels, _take(self.weights, steps) * real[..., None])


def _allocate(like: Tensor, rows: int, device: torch.device) -> Tensor:
    if device.type != "cpu":
        return like.new_empty(rows, like.shape[1], device=device)
    # NumPy asks for huge pages, which makes gathering rows at random much quicker.
    return torch.from_numpy(np.empty((rows, like.shape[1]), like.numpy().dtype))


def _take(tensor: Tensor, rows: Tensor) -> Tensor:
    if tensor.shape[1] == 1:  # torch copies rows one by one, but elements in a tight loop
        return tensor.view(-1).index_select(0, rows.view(-1)).view(*rows.shape, 1)
    if not tensor.shape[1]:
        return tensor.new_empty(*rows.shape, 0)
    return tensor.index_select(0, rows.view(-1)).view(*rows.shape, tensor.shape[1])


def _labels_and_weights(schema: FeatureSchema, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    labels = schema.labels(table)
    for column, target in zip(labels.T, schema.targets, strict=True):
        if target.task == "regression":
            column[:] = (column - target.constant[0]) / target.std
        elif target.task == "multiclass":
            column[column == target.width] = np.nan  # there is no output to train for it
    weights = ~np.isnan(labels) * schema.row_weights(table)[:, None]
    for column, target in zip(weights.T, schema.targets, strict=True):
        if target.given:
            column *= labels[:, schema.position(target.given)] == 1
    return labels, weights


def _history(present: np.ndarray, positions: np.ndarray, length: int) -> np.ndarray:
    """As the exported graph counts it: from the window's first row that has any value."""
    rows = np.arange(len(present))
    next_present = np.minimum.accumulate(np.where(present, rows, len(rows))[::-1])[::-1]
    first = next_present[rows - np.minimum(positions, length - 1)]
    return (rows + 1 - first).clip(min=0).astype(np.int16)[:, None]


def rows_at_once(schema: FeatureSchema) -> int:
    """A batch size for scoring, at which memory does not grow with the window."""
    if schema.samples:
        return 64
    return max(_STEPS_PREDICTED // max(schema.windows.length if schema.windows else 0, 16), 1)


def predict_table(predictor: Predictor, table: pa.Table) -> list[np.ndarray]:
    """The model's outputs for every row. With windows, at their last step."""
    last = (slice(None), -1) if predictor.shape.every_step else ...
    with torch.inference_mode():
        examples = Examples.encode(table, predictor.schema, predictor.preprocess)
        pieces = [
            [output[last].clone() for output in predictor.read(predictor.scores(batch.inputs))]
            for batch in examples.batches(rows_at_once(predictor.schema), examples.chosen)
        ]
        return [torch.cat(outputs).numpy() for outputs in zip(*pieces, strict=True)]
