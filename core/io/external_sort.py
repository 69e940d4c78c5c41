"""This module sorts rows by user and time, in bounded memory.

Users are packed into buckets. The first pass writes each chunk's rows, grouped by bucket, to a
store or to a local file. The second pass reads and sorts one bucket at a time.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..store import Store
from .column_types.cells import as_sortable
from .routing import Router, partition_rows, take_rows
from .scratch_tables import ScratchTables, StoredTable

CELLS_IN_BUCKET = 25_000_000
CELLS_IN_GROUP = 5_000_000
# A user's rank within a bucket then fits in 16 bits, which NumPy sorts by radix.
_USERS_IN_BUCKET = 1 << 16


class _BatchLocation(NamedTuple):
    """A location says where a serialised record batch lies in the file of one part."""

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
            yield take_rows(table, order[start:stop])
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
