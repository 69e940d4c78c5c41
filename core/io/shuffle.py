"""Routes rows by their user, to splits or buckets, and sorts them by user and time.

The shuffle runs in bounded memory. The first pass writes each input's rows, grouped by bucket of
users, to a store or a local file. The second reads and sorts a bucket at a time.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..documents import DamagedFile
from ..errors import InputError
from ..parallel import in_threads, map_parts
from ..store import Store
from .column_types.cells import Cells, as_sortable
from .scratch import ScratchTables

#: The destination of a row whose user is missing or unknown.
NOWHERE = -1
_MAX_LOOKUP_TABLE_SIZE = 20_000_000
CELLS_IN_BUCKET = 25_000_000
CELLS_IN_GROUP = 5_000_000
_CELLS_IN_SEGMENT = 100_000  # Smaller ones would cost more in requests than in bytes.
# A user's rank within a bucket then fits in 16 bits, which NumPy sorts by radix.
_USERS_IN_BUCKET = 1 << 16


class Router:
    """Maps a column of user ids to the destination of each row."""

    def __init__(self, ids: pa.Array, destinations: np.ndarray, id_type: pa.DataType) -> None:
        """`destinations` has a number for each id. `id_type` is the type of the user column."""
        self._ids = ids.cast(id_type)
        # An unknown id gets index -1, which selects the NOWHERE at the end.
        self._destinations = np.append(destinations, np.array(NOWHERE, destinations.dtype))
        self.count = int(destinations.max(initial=NOWHERE)) + 1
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


def by_bucket(
    tables: Iterable[pa.Table], user: str, bucket_of: Router
) -> Iterator[tuple[int, pa.Table]]:
    """Yields rows with their bucket, in pieces that are as large as memory allows."""
    waiting: dict[int, list[pa.Table]] = defaultdict(list)
    cells = 0

    def flush() -> Iterator[tuple[int, pa.Table]]:
        for bucket in sorted(waiting):
            yield bucket, pa.concat_tables(waiting.pop(bucket))

    for table in tables:
        pieces = partition_rows(table, bucket_of(table[user]), bucket_of.count)
        for bucket, rows in enumerate(pieces):
            if len(rows):
                waiting[bucket].append(rows)
        cells += table.num_rows * table.num_columns
        if cells >= min(CELLS_IN_BUCKET, bucket_of.count * _CELLS_IN_SEGMENT):
            yield from flush()
            cells = 0
    yield from flush()


class Segment(NamedTuple):
    """Says where in a store some rows lie, as an Arrow stream."""

    path: str
    offset: int
    size: int
    checksum: int


def write_segments(store: Store, path: str, tables: Iterable[pa.Table]) -> list[Segment]:
    """Writes the tables one after another, so that each can be read with one request."""
    segments, offset = [], 0
    with store.create(path) as stream:
        for table in tables:
            # Growing a buffer would copy the rows several times.
            sizer = pa.MockOutputStream()
            _write_stream(sizer, table)
            content = pa.allocate_buffer(sizer.size())
            _write_stream(pa.FixedSizeBufferWriter(content), table)
            stream.write(content)
            segments.append(Segment(path, offset, content.size, zlib.crc32(content)))
            offset += content.size
    return segments


def _write_stream(sink: pa.NativeFile, table: pa.Table) -> None:
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)


def read_segments(store: Store, segments: Iterable[Segment]) -> list[pa.Table]:
    tables = []
    for path, own_segments in groupby(segments, key=lambda segment: segment.path):
        with store.open(path) as stream:
            for segment in own_segments:
                stream.seek(segment.offset)
                content = stream.read_buffer(segment.size)
                if zlib.crc32(content) != segment.checksum:
                    raise DamagedFile(f"{store.uri(path)} is damaged. Run again to make it anew.")
                tables.append(pa.ipc.open_stream(content).read_all())
    return tables


class Spill(NamedTuple):
    """Holds rows for a while, in a store's folder, where any worker can read them.

    Without a store they are in a local file without a name, so that a killed process leaves none.
    """

    store: Store | None
    folder: str
    scratch: ScratchTables

    @classmethod
    def open(cls, store: Store | None = None, folder: str = "") -> "Spill":
        return cls(store, folder, ScratchTables(compression=None))

    def below(self, name: str) -> "Spill":
        return Spill.open(self.store, f"{self.folder}/{name}")

    def map(self, function: Callable[[Any], Any], parts: Iterable[Any]) -> Iterator[Any]:
        """Runs `function` wherever it can reach the rows."""
        return map_parts(function, parts) if self.store else in_threads(function, parts)

    def write(self, name: str, tables: Iterable[pa.Table]) -> list[Any]:
        """Returns each table's place, for `read`."""
        if self.store:
            return write_segments(self.store, f"{self.folder}/{name}", tables)
        return [self.scratch.put(table) for table in tables]

    def read(self, places: list[Any]) -> list[pa.Table]:
        if self.store:
            return read_segments(self.store, places)
        return [self.scratch.get(place) for place in places]

    def discard(self) -> None:
        if self.store:
            self.store.delete(self.folder)


def pack_users(rows_per_user: np.ndarray, column_count: int) -> np.ndarray:
    """Returns the bucket of each user. Buckets are numbered from 0, without gaps."""
    rows_in_bucket = max(CELLS_IN_BUCKET // column_count, 1)
    rows_before = rows_per_user.cumsum() - rows_per_user
    users_before = np.arange(len(rows_per_user))
    buckets_with_gaps = rows_before // rows_in_bucket + users_before // _USERS_IN_BUCKET
    _, buckets = np.unique(buckets_with_gaps, return_inverse=True)
    return buckets


def shuffle_rows(
    spill: Spill,
    inputs: int,
    read: Callable[[int], Iterable[pa.Table]],
    user: str,
    bucket_of: Router,
) -> dict[int, list[Any]]:
    """Spills the tables that `read` gives for each input's number.

    Returns the places of each bucket's rows, in input order.
    """

    def write(number: int) -> list[tuple[int, Any]]:
        buckets = []

        def pieces() -> Iterator[pa.Table]:
            for bucket, rows in by_bucket(read(number), user, bucket_of):
                buckets.append(bucket)
                yield rows

        places = spill.write(str(number), pieces())
        return list(zip(buckets, places, strict=True))

    by_number = defaultdict(list)
    for bucket, place in chain.from_iterable(spill.map(write, range(inputs))):
        by_number[bucket].append(place)
    return dict(sorted(by_number.items()))


def sorted_by_user(
    table: pa.Table, users: np.ndarray, sequence: str | None, time: str | None
) -> Iterator[pa.Table]:
    """Yields the rows in the order of the numbers in `users`, then of sequence, time and input.

    Each table holds whole users, and about `CELLS_IN_GROUP` cells.
    """
    ranks = users - users.min()
    ranks = ranks.astype(np.min_scalar_type(ranks.max()))  # NumPy sorts up to 16 bits by radix.
    order = sort_order(table, ranks, sequence, time)
    user_ends = np.bincount(ranks).cumsum()
    rows_in_group = max(CELLS_IN_GROUP // table.num_columns, 1)
    table, start = table.combine_chunks(), 0
    while start < len(order):
        earliest_stop = min(start + rows_in_group, len(order))
        stop = user_ends[np.searchsorted(user_ends, earliest_stop)]
        yield _take_rows(table, order[start:stop])
        start = stop


def require_times(times: np.ndarray, column: str | None) -> None:
    if np.isnan(times).any():
        raise InputError(
            f"Some rows have no value in the time column {column!r}, or only a placeholder date, "
            "so they cannot be ordered into windows. Fill in their times, or remove the rows."
        )


def sort_order(
    table: pa.Table, user_ranks: np.ndarray, sequence: str | None, time: str | None
) -> np.ndarray:
    """Returns the row indices that stably sort the table by user, sequence and time."""
    keys = []  # np.lexsort takes the least significant key first.
    if time:
        times = as_sortable(table[time])
        require_times(times, time)
        already_in_order = (times[1:] >= times[:-1]).all()  # An event log usually is.
        if not already_in_order:
            keys.append(times)
    if sequence:
        keys.append(pc.rank(table[sequence], tiebreaker="dense").to_numpy())
    if not keys:
        return np.argsort(user_ranks, kind="stable")
    return np.lexsort([*keys, user_ranks])
