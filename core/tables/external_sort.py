"""Puts each user's rows together and in order, in bounded memory and with no local disk.

Users are packed into buckets. One pass files each chunk's rows by bucket in the store; then a
bucket at a time is fetched and sorted.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..store import Store
from .routing import Router, divide, reorder

CELLS_IN_BUCKET = 25_000_000
CELLS_IN_GROUP = 5_000_000
_USERS_IN_BUCKET = 1 << 16  # so that their ranks sort by radix


def pack_users(rows: np.ndarray, columns: int) -> np.ndarray:
    """A bucket for each user, numbered from 0 without gaps."""
    by_rows = (rows.cumsum() - rows) // max(CELLS_IN_BUCKET // columns, 1)
    return np.unique(by_rows + np.arange(len(rows)) // _USERS_IN_BUCKET, return_inverse=True)[1]


class ExternalSort:
    def __init__(
        self, store: Store, folder: str, user: pa.Field, ids: pa.Array, buckets: np.ndarray
    ) -> None:
        """`buckets` has one for each id, in ascending order. Other users' rows are dropped."""
        self._store, self._folder, self._user = store, folder, user.name
        self.buckets = int(buckets[-1]) + 1
        ranks = np.arange(len(buckets)) - np.searchsorted(buckets, buckets)
        self._bucket_of = Router(ids, buckets.astype(np.int32), user.type)
        self._rank_of = Router(ids, ranks.astype(np.int32), user.type)
        self._places: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
        self._schema = pa.schema([])

    def file(self, part: int, tables: Iterable[pa.Table]) -> None:
        """Takes one part of the input. Parts may come from several threads."""
        with self._store.create(f"{self._folder}/{part}") as stream:
            for table in tables:
                self._schema = table.schema
                pieces = divide(table, self._bucket_of(table[self._user]), self.buckets)
                for bucket, piece in enumerate(pieces):
                    for batch in piece.to_batches() if len(piece) else ():
                        start = stream.tell()
                        stream.write(batch.serialize())
                        self._places[bucket].append((part, start, stream.tell() - start))

    def gather(self, bucket: int, sequence: str | None, time: str | None) -> Iterator[pa.Table]:
        """A bucket's rows by user, sequence, time and input order, in groups of whole users."""
        with ExitStack() as opened:
            streams, batches = {}, []
            for part, start, size in sorted(self._places[bucket]):
                if part not in streams:
                    opened.close()
                    streams = {
                        part: opened.enter_context(self._store.open(f"{self._folder}/{part}"))
                    }
                streams[part].seek(start)
                batches.append(
                    pa.ipc.read_record_batch(streams[part].read_buffer(size), self._schema)
                )
        table = pa.Table.from_batches(batches, self._schema).combine_chunks()
        del batches
        ranks = self._rank_of(table[self._user]).astype(np.uint16)
        order = _order(table, ranks, sequence, time)
        user_ends = np.bincount(ranks).cumsum()
        start = 0
        while start < len(order):
            wanted = min(start + max(CELLS_IN_GROUP // table.num_columns, 1), len(order))
            stop = user_ends[np.searchsorted(user_ends, wanted)]
            yield reorder(table, order[start:stop])
            start = stop

    def discard(self) -> None:
        self._store.delete(self._folder)


def _order(
    table: pa.Table, ranks: np.ndarray, sequence: str | None, time: str | None
) -> np.ndarray:
    keys = []
    if time:
        if pc.any(table[time].is_null(nan_is_null=True)).as_py():
            raise InputError(
                f"Some rows have no value in the time column {time!r}, so they have no place in "
                "a window. Fill them in or remove them."
            )
        times = table[time].to_numpy()
        if not (times[1:] >= times[:-1]).all():  # an event log needs no sorting by time
            keys.append(times)
    if sequence:
        keys.append(pc.rank(table[sequence], tiebreaker="dense").to_numpy())
    return np.lexsort([*keys, ranks]) if keys else np.argsort(ranks, kind="stable")
