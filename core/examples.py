"""A split as a few large tensors, from which whole batches are gathered.

A window is never stored: it is the row where it ends, and the count of real rows behind that.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from .features import Layout
from .models import Inputs
from .predictor import Predictor, mask_padding, rows_present
from .series import Windows, rows_to_end

_ROWS_PREPROCESSED = 4096  # at a time, so that the float64 steps stay in the processor's cache
_STEPS_PREDICTED = 1 << 14


@dataclass
class Examples:
    numbers: Tensor
    categories: Tensor
    labels: Tensor  # [rows, targets]; NaN if missing, standardised if regression
    history: Tensor  # for windows: the real steps up to and including each row
    chosen: Tensor  # the rows that are examples
    windows: Windows | None

    @classmethod
    def encode(cls, table: pa.Table, predictor: Predictor, stride: int | None = None) -> "Examples":
        """Every row, or with a stride only what can be trained on. Windows need whole users."""
        layout, windows = predictor.layout, predictor.layout.windows
        numbers, categories = map(torch.from_numpy, layout.raw_arrays(table))
        labels = _scaled_labels(layout, table)
        chosen, history = np.ones(len(table), bool), np.zeros(0, np.int16)
        if windows:
            positions = windows.positions(table)
            labels = windows.ahead(labels, positions)
            history = _history(rows_present(numbers, categories).numpy(), positions, windows.length)
            # Counted back from the last label, so that the latest rows are always trained on.
            chosen = (rows_to_end(positions) - windows.horizon) % (stride or 1) == 0
        if stride:
            labelled = ~np.isnan(labels).all(1)
            if windows and windows.every_step:
                so_far = np.r_[0, labelled.cumsum()]
                labelled = so_far[1:] > so_far[np.arange(1, len(table) + 1) - history]
            chosen &= labelled
        return cls(
            torch.cat([predictor.preprocess(rows) for rows in numbers.split(_ROWS_PREPROCESSED)]),
            categories.contiguous(),
            torch.from_numpy(labels).float().contiguous(),
            torch.from_numpy(history),
            torch.from_numpy(np.flatnonzero(chosen)),
            windows,
        )

    @classmethod
    def join(cls, pieces: Iterable["Examples"]) -> "Examples":
        pieces = list(pieces)
        starts = np.cumsum([0, *(len(piece.labels) for piece in pieces)]).tolist()
        joined = {
            name: torch.cat([getattr(piece, name) for piece in pieces])
            for name in ("numbers", "categories", "labels", "history")
        }
        chosen = [piece.chosen + start for piece, start in zip(pieces, starts, strict=False)]
        return cls(**joined, chosen=torch.cat(chosen), windows=pieces[0].windows)

    def __len__(self) -> int:
        return len(self.chosen)

    def to(self, device: torch.device) -> "Examples":
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **{name: tensor.to(device) for name, tensor in tensors.items()})

    def batches(self, size: int, order: Tensor | None = None) -> Iterator[tuple[Inputs, Tensor]]:
        rows = self.chosen if order is None else self.chosen[order.to(self.chosen.device)]
        return map(self.gather, rows.split(size) if len(rows) else ())

    def gather(self, rows: Tensor) -> tuple[Inputs, Tensor]:
        if self.windows is None:
            inputs = Inputs(_take(self.numbers, rows), _take(self.categories, rows))
            return inputs, _take(self.labels, rows)
        back = torch.arange(self.windows.length - 1, -1, -1, device=rows.device)
        steps = (rows[:, None] - back).clamp_(min=0)
        real = back < self.history[rows][:, None]
        inputs = mask_padding(_take(self.numbers, steps), _take(self.categories, steps), real)
        if not self.windows.every_step:
            return inputs, _take(self.labels, rows)
        return inputs, _take(self.labels, steps).masked_fill_(~real[..., None], torch.nan)


def _take(tensor: Tensor, rows: Tensor) -> Tensor:
    return tensor.index_select(0, rows.view(-1)).view(*rows.shape, tensor.shape[1])


def _scaled_labels(layout: Layout, table: pa.Table) -> np.ndarray:
    labels = layout.labels(table)
    for column, target in zip(labels.T, layout.targets, strict=True):
        if target.task == "regression":
            column[:] = (column - target.constant[0]) / target.std
        elif target.task == "multiclass":
            column[column == target.width] = np.nan  # there is no output to train for it
    return labels


def _history(present: np.ndarray, positions: np.ndarray, length: int) -> np.ndarray:
    """As the exported graph counts it: from the window's first row that has any value."""
    rows = np.arange(len(present))
    next_present = np.minimum.accumulate(np.where(present, rows, len(rows))[::-1])[::-1]
    first = next_present[rows - np.minimum(positions, length - 1)]
    return (rows + 1 - first).clip(min=0).astype(np.int16)


def rows_at_once(windows: Windows | None) -> int:
    """A batch size for scoring, at which memory does not grow with the window."""
    return max(_STEPS_PREDICTED // (windows.length if windows else 8), 1)


def predict_table(predictor: Predictor, table: pa.Table) -> list[np.ndarray]:
    """For each target, the predictions for every row. With windows, at their last step."""
    windows = predictor.layout.windows
    last = (slice(None), -1) if windows and windows.every_step else ...
    with torch.inference_mode():
        batches = Examples.encode(table, predictor).batches(rows_at_once(windows))
        pieces = [[out[last].clone() for out in predictor.predict(inputs)] for inputs, _ in batches]
        return [torch.cat(outputs).numpy() for outputs in zip(*pieces, strict=True)]
