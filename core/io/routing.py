"""This module sends each row to its user's destination, such as a split or a sort bucket."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .column_types.cells import Cells

#: The destination of a row whose user is missing or unknown.
NOWHERE = -1
_MAX_LOOKUP_TABLE_SIZE = 20_000_000


class Router:
    """A router maps a column of user ids to the destination of each row."""

    def __init__(self, ids: pa.Array, destinations: np.ndarray, id_type: pa.DataType) -> None:
        """`destinations` has a number for each id. `id_type` is the type of the user column."""
        self._ids = ids.cast(id_type)
        # An unknown id gets index -1, which selects the NOWHERE at the end.
        self._destinations = np.append(destinations, np.array(NOWHERE, destinations.dtype))
        self._lookup_table = None
        # Arrow hashes all the ids again for every chunk. Dense integers need no hashing.
        if pa.types.is_integer(id_type) and len(ids):
            values = self._ids.to_numpy()
            self._offset = values.min() - 1
            span = values.max() - self._offset
            if span < _MAX_LOOKUP_TABLE_SIZE:
                # Ids out of range are clipped to the first or last entry, which stay NOWHERE.
                self._lookup_table = np.full(span + 2, NOWHERE, destinations.dtype)
                self._lookup_table[values - self._offset] = destinations

    def __call__(self, users: Cells) -> np.ndarray:
        if self._lookup_table is not None and not users.null_count:
            return self._lookup_table.take(users.to_numpy() - self._offset, mode="clip")
        indices = pc.index_in(users, self._ids).fill_null(-1).to_numpy()
        return self._destinations[indices]


def partition_rows(table: pa.Table, destinations: np.ndarray, count: int) -> list[pa.Table]:
    """Returns a table for each of `count` destinations, with its rows in their original order."""
    if count <= 3:
        return [take_rows(table, np.flatnonzero(destinations == index)) for index in range(count)]
    # NumPy sorts small integers by radix, in linear time. NOWHERE becomes 0 and sorts first.
    keys = (destinations + 1).astype(np.min_scalar_type(count + 1))
    ends = np.bincount(keys, minlength=count + 1).cumsum()
    dropped_count = ends[0]
    sorted_table = take_rows(table, np.argsort(keys, kind="stable")[dropped_count:])
    return [sorted_table[start:stop] for start, stop in pairwise(ends - dropped_count)]


def take_rows(table: pa.Table, indices: np.ndarray) -> pa.Table:
    """Works like `table.take`, but is faster because it does not check the indices."""
    return pc.take(table, pa.array(indices.astype(np.uint32)), boundscheck=False)
