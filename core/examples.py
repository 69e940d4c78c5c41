"""A split as a few large tensors, from which whole batches are gathered."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from .models import Inputs
from .predictor import Predictor


@dataclass
class Examples:
    numbers: Tensor
    categories: Tensor
    labels: Tensor  # [rows, targets]; NaN if missing, standardised if regression

    @classmethod
    def encode(cls, table: pa.Table, predictor: Predictor) -> "Examples":
        layout = predictor.layout
        numbers, categories = layout.raw_arrays(table)
        labels = layout.labels(table)
        for column, target in zip(labels.T, layout.targets, strict=True):
            if target.task == "regression":
                column[:] = (column - target.constant[0]) / target.std
            elif target.task == "multiclass":
                column[column == target.width] = np.nan  # there is no output to train for it
        return cls(
            predictor.preprocess(torch.from_numpy(numbers)).contiguous(),
            torch.from_numpy(categories).contiguous(),
            torch.from_numpy(labels).float().contiguous(),
        )

    @classmethod
    def join(cls, pieces: Iterable["Examples"]) -> "Examples":
        return cls(*map(torch.cat, zip(*(piece._tensors() for piece in pieces), strict=True)))

    def _tensors(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)]

    def __len__(self) -> int:
        return len(self.labels)

    def labelled(self) -> "Examples":
        rows = ~self.labels.isnan().all(-1)
        return self if rows.all() else Examples(*(tensor[rows] for tensor in self._tensors()))

    def to(self, device: torch.device) -> "Examples":
        return Examples(*(tensor.to(device) for tensor in self._tensors()))

    def batches(self, size: int, order: Tensor | None = None) -> Iterator[tuple[Inputs, Tensor]]:
        order = torch.arange(len(self)) if order is None else order
        for rows in order.to(self.labels.device).split(size):
            numbers, categories, labels = (t.index_select(0, rows) for t in self._tensors())
            yield Inputs(numbers, categories), labels


def predict_table(predictor: Predictor, table: pa.Table) -> list[np.ndarray]:
    """For each target, the predictions for every row."""
    with torch.inference_mode():
        batches = Examples.encode(table, predictor).batches(8192)
        pieces = [predictor.predict(inputs) for inputs, _ in batches]
        return [torch.cat(outputs).numpy() for outputs in zip(*pieces, strict=True)]
