"""Divides the test rows into slices by the values of a column."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.tables.cells import Cells, as_labels, as_numbers

_MAX_VALUE_SLICES = 20


class Slice(NamedTuple):
    """A slice is a named subset of the rows."""

    label: str
    mask: np.ndarray


def slice_rows(cells: Cells) -> Iterator[Slice]:
    """Yields the non-empty slices: by value, or by quartile for many distinct numbers or dates."""
    has_many_values = pc.count_distinct(cells).as_py() > _MAX_VALUE_SLICES
    if has_many_values and cells.type != pa.string():
        slices = _slice_by_quartile(cells)
    else:
        slices = _slice_by_value(cells)
    return (row_slice for row_slice in slices if row_slice.mask.any())


def _slice_by_value(cells: Cells) -> Iterator[Slice]:
    """Yields a slice for each of the most frequent values, then the other and the missing rows."""
    labels = as_labels(cells)
    value_counts = pc.value_counts(labels.drop_null())
    by_frequency = np.argsort(-value_counts.field("counts").to_numpy(), kind="stable")
    top_labels = value_counts.field("values").take(by_frequency[:_MAX_VALUE_SLICES])
    label_indices = pc.index_in(labels, top_labels).fill_null(-1).to_numpy()
    is_missing = labels.is_null().to_numpy(zero_copy_only=False)
    for index, label in enumerate(top_labels.to_pylist()):
        yield Slice(label, label_indices == index)
    yield Slice("(others)", (label_indices < 0) & ~is_missing)
    yield Slice("(missing)", is_missing)


def _slice_by_quartile(cells: Cells) -> Iterator[Slice]:
    def format_value(value: float) -> str:
        if pa.types.is_timestamp(cells.type):
            return f"{datetime.fromtimestamp(value, UTC):%Y-%m-%d %H:%M:%S}"
        return f"{value:.7g}"

    values = as_numbers(cells)
    is_finite = np.isfinite(values)
    edges = np.quantile(values[is_finite], [0.25, 0.5, 0.75, 1], method="lower")
    for low, high in pairwise([-np.inf, *np.unique(edges)]):
        mask = (values > low) & (values <= high)
        yield Slice(f"{format_value(values[mask].min())} to {format_value(high)}", mask)
    yield Slice("(missing)", ~is_finite)
