"""Divides test rows by the values of a column."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.tables.cells import Cells, as_labels, as_numbers

_MOST_VALUES = 20


def slices_of(cells: Cells) -> Iterator[tuple[str, np.ndarray]]:
    """The commonest labels and the rest; or of many numbers, the quarters."""
    many = pc.count_distinct(cells).as_py() > _MOST_VALUES
    divide = _quarters if many and cells.type != pa.string() else _labels
    return ((label, chosen) for label, chosen in divide(cells) if chosen.any())


def _labels(cells: Cells) -> Iterator[tuple[str, np.ndarray]]:
    labels = as_labels(cells)
    counted = pc.value_counts(labels.drop_null())
    order = np.argsort(-counted.field("counts").to_numpy(), kind="stable")
    common = counted.field("values").take(order[:_MOST_VALUES])
    places = pc.index_in(labels, common).fill_null(-1).to_numpy()
    missing = labels.is_null().to_numpy(zero_copy_only=False)
    yield from ((label, places == place) for place, label in enumerate(common.to_pylist()))
    yield "(others)", (places < 0) & ~missing
    yield "(missing)", missing


def _quarters(cells: Cells) -> Iterator[tuple[str, np.ndarray]]:
    def written(value: float) -> str:
        if pa.types.is_timestamp(cells.type):
            return f"{datetime.fromtimestamp(value, UTC):%Y-%m-%d %H:%M:%S}"
        return f"{value:.7g}"

    values = as_numbers(cells)
    known = np.isfinite(values)
    edges = np.quantile(values[known], [0.25, 0.5, 0.75, 1], method="lower")
    for low, high in pairwise([-np.inf, *np.unique(edges)]):
        chosen = (values > low) & (values <= high)
        yield f"{written(values[chosen].min())} to {written(high)}", chosen
    yield "(missing)", ~known
