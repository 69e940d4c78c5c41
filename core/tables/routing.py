"""Sends each row where its user goes."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import Cells

NOWHERE = -1
_LARGEST_TABLE = 20_000_000


class Router:
    """Gives each row the number of its user; NOWHERE for a row of nobody's, or a stranger's."""

    def __init__(self, ids: pa.Array, numbers: np.ndarray, stored_as: pa.DataType) -> None:
        self._ids = ids.cast(stored_as)
        self._numbers = np.append(numbers, np.array(NOWHERE, numbers.dtype))
        self._by_offset = None
        # Arrow hashes all the ids again for every chunk. Dense integers need no hashing.
        if pa.types.is_integer(stored_as) and len(ids):
            values = self._ids.to_numpy()
            self._before_first = values.min() - 1
            if (span := values.max() - self._before_first) < _LARGEST_TABLE:
                self._by_offset = np.full(span + 2, NOWHERE, numbers.dtype)
                self._by_offset[values - self._before_first] = numbers

    def __call__(self, cells: Cells) -> np.ndarray:
        if self._by_offset is not None and not cells.null_count:
            return self._by_offset.take(cells.to_numpy() - self._before_first, mode="clip")
        return self._numbers[pc.index_in(cells, self._ids).fill_null(-1).to_numpy()]


def divide(table: pa.Table, destinations: np.ndarray, count: int) -> list[pa.Table]:
    """The rows for each of `count` destinations, in their order."""
    if count <= 3:
        return [reorder(table, np.flatnonzero(destinations == index)) for index in range(count)]
    # NumPy sorts small integers by radix, in linear time.
    shifted = (destinations + 1).astype(np.min_scalar_type(count + 1))
    ends = np.bincount(shifted, minlength=count + 1).cumsum()
    ordered = reorder(table, np.argsort(shifted, kind="stable")[ends[0] :])
    return [ordered[start:stop] for start, stop in pairwise(ends - ends[0])]


def reorder(table: pa.Table, rows: np.ndarray) -> pa.Table:
    return pc.take(table, pa.array(rows.astype(np.uint32)), boundscheck=False)
