"""Divides the test rows into slices by the values of a column."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.io.column_types.cells import Cells, as_labels, as_numbers, by_label
from ...core.metrics.weighting import row_blocks

_MAX_VALUE_SLICES = 20


class Slice(NamedTuple):
    """A slice is a named subset of the rows."""

    label: str
    mask: np.ndarray


def slice_rows(cells: Cells, users: np.ndarray) -> Iterator[Slice]:
    """Yields the non-empty slices: by value, or by quartile for many distinct numbers or dates."""
    if cells.type != pa.string() and _has_many_values(cells):
        labels, indices = _slice_by_quartile(cells)
    else:
        labels, indices = _slice_by_value(cells, users)
    slices = (Slice(label, indices == index) for index, label in enumerate(labels))
    return (row_slice for row_slice in slices if row_slice.mask.any())


def _has_many_values(cells: Cells) -> bool:
    """Stops counting early, because a hash table of millions of distinct values is large."""
    distinct = pa.array([], cells.type)
    for block in row_blocks(len(cells)):
        distinct = pc.unique(pa.concat_arrays([distinct, pc.unique(cells[block])])).drop_null()
        if len(distinct) > _MAX_VALUE_SLICES:
            return True
    return False


def _slice_by_value(cells: Cells, users: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Returns the most frequent values' labels, then the others', and each row's index in them.

    A value that only one user has may be their name or address, so it is among the others.
    """
    rows = pa.table({"value": cells, "user": users})
    by_value = rows.group_by("value", use_threads=False).aggregate(
        [("user", "count"), ("user", "min"), ("user", "max")]
    )
    shared = by_value.filter(pc.not_equal(by_value["user_min"], by_value["user_max"]))
    frequent_labels = as_labels(shared.sort_by([("user_count", "descending")])["value"])
    top_labels = pc.unique(frequent_labels.drop_null())[:_MAX_VALUE_SLICES]
    others, missing = len(top_labels), len(top_labels) + 1

    def slice_indices(labels: Cells) -> Cells:
        indices = pc.index_in(labels, top_labels).fill_null(others)
        return pc.if_else(labels.is_null(), missing, indices).cast(pa.int8())

    indices = [by_label(cells[block], slice_indices) for block in row_blocks(len(cells))]
    return [*top_labels.to_pylist(), "(others)", "(missing)"], np.concatenate(indices)


def _slice_by_quartile(cells: Cells) -> tuple[list[str], np.ndarray]:
    """Returns the labels of the quartiles and the missing rows, and each row's index in them."""

    def format_value(value: float) -> str:
        if pa.types.is_timestamp(cells.type):
            return f"{datetime.fromtimestamp(value, UTC):%Y-%m-%d %H:%M:%S}"
        return f"{value:.7g}"

    values = as_numbers(cells)
    edges = np.unique(
        np.quantile(values[np.isfinite(values)], [0.25, 0.5, 0.75, 1], method="lower")
    )
    labels = []
    indices = np.full(len(values), len(edges), np.int8)
    for index, (low, high) in enumerate(pairwise([-np.inf, *edges])):
        mask = (values > low) & (values <= high)
        indices[mask] = index
        labels.append(f"{format_value(values[mask].min())} to {format_value(high)}")
    return [*labels, "(missing)"], indices
