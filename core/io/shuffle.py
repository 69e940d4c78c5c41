"""Routes rows by their user, to splits or buckets, and sorts them by user and time.

The sort runs in bounded memory. Users are packed into buckets. The first pass writes each chunk's
rows, grouped by bucket, to a store or a local file. The second reads and sorts a bucket at a time.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..store import Store
from .column_types.cells import Cells, as_sortable
from .scratch import ScratchTables, StoredTable

#: The destination of a row whose user is missing or unknown.
NOWHERE = -1
_MAX_LOOKUP_TABLE_SIZE = 20_000_000
CELLS_IN_BUCKET = 25_000_000
CELLS_IN_GROUP = 5_000_000
# A user's rank within a bucket then fits in 16 bits, which NumPy sorts by radix.
_USERS_IN_BUCKET = 1 << 16


class Router:
    """Maps a column of user ids to the destination of each row."""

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
        return [_take_rows(table, np.flatnonzero(destinations == index)) for index in range(count)]
    # NumPy sorts small integers by radix, in linear time. NOWHERE becomes 0 and sorts first.
    keys = (destinations + 1).astype(np.min_scalar_type(count + 1))
    ends = np.bincount(keys, minlength=count + 1).cumsum()
    dropped_count = ends[0]
    sorted_table = _take_rows(table, np.argsort(keys, kind="stable")[dropped_count:])
    return [sorted_table[start:stop] for start, stop in pairwise(ends - dropped_count)]


def _take_rows(table: pa.Table, indices: np.ndarray) -> pa.Table:
    """Works like `table.take`, but is faster because it does not check the indices."""
    return pc.take(table, pa.array(indices.astype(np.uint32)), boundscheck=False)


class _BatchLocation(NamedTuple):
    """Says where a serialised record batch lies in the file of one part."""

    part: int
    offset: int
    size: int


class _StoreSpill:
    """Keeps each part's rows in a file of a store, so that a pod needs no local disk."""

    def __init__(self, store: Store, folder: str) -> None:
        self._store = store
        self._folder = folder
        self._locations: dict[int, list[_BatchLocation]] = defaultdict(list)

    def write(self, part: int, tables: Iterable[tuple[int, pa.Table]]) -> None:
        with self._store.create(f"{self._folder}/{part}") as stream:
            for bucket, rows in tables:
                for batch in rows.to_batches():
                    offset = stream.tell()
                    stream.write(batch.serialize())
                    size = stream.tell() - offset
                    self._locations[bucket].append(_BatchLocation(part, offset, size))

    def read(self, bucket: int, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        locations = sorted(self._locations[bucket])
        for part, locations_in_part in groupby(locations, key=lambda location: location.part):
            with self._store.open(f"{self._folder}/{part}") as stream:
                for location in locations_in_part:
                    stream.seek(location.offset)
                    yield pa.ipc.read_record_batch(stream.read_buffer(location.size), schema)

    def discard(self) -> None:
        self._store.delete(self._folder)


class _LocalSpill:
    """Keeps the rows in a file without a name, so that a killed process leaves none of them."""

    def __init__(self) -> None:
        self._tables = ScratchTables(compression=None)
        self._locations: dict[int, list[tuple[int, StoredTable]]] = defaultdict(list)

    def write(self, part: int, tables: Iterable[tuple[int, pa.Table]]) -> None:
        for bucket, rows in tables:
            stored = self._tables.put(rows)
            self._locations[bucket].append((part, stored))

    def read(self, bucket: int, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for _, stored in sorted(self._locations[bucket]):
            yield from self._tables.get(stored).to_batches()

    def discard(self) -> None:
        self._tables = ScratchTables(compression=None)
        self._locations.clear()


def pack_users(rows_per_user: np.ndarray, column_count: int) -> np.ndarray:
    """Returns the bucket of each user. Buckets are numbered from 0, without gaps."""
    rows_in_bucket = max(CELLS_IN_BUCKET // column_count, 1)
    rows_before = rows_per_user.cumsum() - rows_per_user
    users_before = np.arange(len(rows_per_user))
    buckets_with_gaps = rows_before // rows_in_bucket + users_before // _USERS_IN_BUCKET
    _, buckets = np.unique(buckets_with_gaps, return_inverse=True)
    return buckets


class ExternalSort:
    """To sort, call `add_part` for each part of the input, then `read_sorted` for each bucket."""

    def __init__(
        self, store: Store | None, folder: str, user: pa.Field, ids: pa.Array, buckets: np.ndarray
    ) -> None:
        """`buckets` gives the bucket of each id, and must ascend. Other users' rows are dropped.

        The rows wait in the store's `folder` or, without a store, on the local disk.
        """
        self._spill = _StoreSpill(store, folder) if store else _LocalSpill()
        self._user_column = user.name
        self.bucket_count = int(buckets[-1]) + 1
        ranks_in_bucket = np.arange(len(buckets)) - np.searchsorted(buckets, buckets)
        self._bucket_of = Router(ids, buckets.astype(np.int32), user.type)
        self._rank_of = Router(ids, ranks_in_bucket.astype(np.int32), user.type)
        self._schema = pa.schema([])

    def add_part(self, part: int, tables: Iterable[pa.Table]) -> None:
        """Writes one part of the input. Several threads may call this at once."""
        self._spill.write(part, self._by_bucket(tables))

    def _by_bucket(self, tables: Iterable[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
        for table in tables:
            self._schema = table.schema
            buckets = self._bucket_of(table[self._user_column])
            for bucket, rows in enumerate(partition_rows(table, buckets, self.bucket_count)):
                if len(rows):
                    yield bucket, rows

    def read_sorted(
        self, bucket: int, sequence: str | None, time: str | None
    ) -> Iterator[pa.Table]:
        """Yields a bucket's rows, sorted by user, sequence, time and input order.

        Each table holds whole users, and about `CELLS_IN_GROUP` cells.
        """
        table = self.read_bucket(bucket)
        user_ranks = self._rank_of(table[self._user_column]).astype(np.uint16)
        order = sort_order(table, user_ranks, sequence, time)
        user_ends = np.bincount(user_ranks).cumsum()
        rows_in_group = max(CELLS_IN_GROUP // table.num_columns, 1)
        start = 0
        while start < len(order):
            earliest_stop = min(start + rows_in_group, len(order))
            stop = user_ends[np.searchsorted(user_ends, earliest_stop)]
            yield _take_rows(table, order[start:stop])
            start = stop

    def discard(self) -> None:
        """Deletes the temporary files."""
        self._spill.discard()

    def read_bucket(self, bucket: int) -> pa.Table:
        """Returns a bucket's rows in input order."""
        batches = self._spill.read(bucket, self._schema)
        return pa.Table.from_batches(batches, self._schema).combine_chunks()


def sort_order(
    table: pa.Table, user_ranks: np.ndarray, sequence: str | None, time: str | None
) -> np.ndarray:
    """Returns the row indices that stably sort the table by user, sequence and time."""
    keys = []  # np.lexsort takes the least significant key first.
    if time:
        times = as_sortable(table[time])
        if np.isnan(times).any():
            raise InputError(
                f"Some rows have no value in the time column {time!r}, or only a placeholder date, "
                "so they cannot be ordered into windows. Fill in their times, or remove the rows."
            )
        already_in_order = (times[1:] >= times[:-1]).all()  # An event log usually is.
        if not already_in_order:
            keys.append(times)
    if sequence:
        keys.append(pc.rank(table[sequence], tiebreaker="dense").to_numpy())
    if not keys:
        return np.argsort(user_ranks, kind="stable")
    return np.lexsort([*keys, user_ranks])
