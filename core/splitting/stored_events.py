"""Keeps a table's rows in the store, grouped by bucket of users: a file for each group of inputs.

That is the shuffle by user of this run. Later runs take those files over, and so read only the
inputs that are new.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..documents import fingerprint
from ..examples.tables import InputTable
from ..io.counts import positions_in
from ..io.parts import count_files
from ..io.shuffle import Router, Segment, by_bucket, read_segments, require_times, write_segments
from ..io.users.forgotten_users import ForgottenUsers
from ..io.users.ids import user_keys
from ..io.writing import from_parquet, to_parquet
from ..parallel import map_parts
from ..progress import ProgressBar
from ..runs.outputs.step_output import SEGMENTS_SUFFIX, PendingOutput
from ..store import Store
from .grid import Grid, prefixes_of
from .reuse import EarlierSplits
from .users import Users

_INDEX_FILE = "_events/index.pq"
#: Each of a segment's buckets reads all of it, so files from much smaller grids are written again.
_MAX_BUCKETS_IN_SEGMENT = 2
#: A segment has the rows of the users with `low <= prefix < high`, from the time `first` to `last`.
_SEGMENT = np.dtype(
    [
        *[(name, "i8") for name in ("file", "low", "high", "offset", "size", "checksum")],
        *[(name, "f8") for name in ("first", "last")],
    ]
)


class BucketEvents(NamedTuple):
    """Says where one bucket's rows of one table lie. Some other users' rows may be among them."""

    keys: list[str]  # of the files, in input order
    paths: list[str]
    segments: np.ndarray  # `file` is a position in those lists

    def between(self, start: float, stop: float) -> np.ndarray:
        """Marks the segments that may have a row with `start <= time < stop`."""
        return (self.segments["last"] >= start) & (self.segments["first"] < stop)

    def keys_of(self, mask: np.ndarray) -> list[str]:
        return [self.keys[file] for file in np.unique(self.segments["file"][mask])]

    def read(self, store: Store, mask: np.ndarray) -> list[pa.Table]:
        """Returns the rows of some segments, in input order."""
        places = self.segments[mask][["file", "offset", "size", "checksum"]].tolist()
        return read_segments(store, [Segment(self.paths[file], *rest) for file, *rest in places])


class StoredEvents:
    """Call `add` for each table, and then `of_bucket`."""

    def __init__(
        self,
        earlier: EarlierSplits,
        pending: PendingOutput,
        grid: Grid,
        users: Users,
        forgotten: ForgottenUsers,
        only_chosen: str,
    ) -> None:
        """`only_chosen` is a hash of `users` if no other users' rows are to be kept."""
        self._earlier = earlier
        self._pending = pending
        self._grid = grid
        self._users = users
        self._forgotten = forgotten
        self._only_chosen = only_chosen
        self._keys: dict[str, list[str]] = {}
        self._paths: dict[str, list[str]] = {}
        self._segments: dict[str, np.ndarray] = {}
        self.files_read = self.files_reused = 0

    def add(self, name: str, table: InputTable, needs_times: bool, sorts_users: bool) -> None:
        source, pending = table.source, self._pending
        written_ids = str(source.written_id_type) if table.written_ids else None
        settings = [name, table.keys, written_ids, self._only_chosen, needs_times]
        keys = [
            fingerprint(self._earlier.rows_key(source, group, table.columns), settings)
            for group in source.groups
        ]
        segments = self._take_over(keys)
        new_numbers = [number for number in range(len(keys)) if number not in segments]
        new_parts = [part for number in new_numbers for part in source.groups[number]]
        self.files_read += count_files(new_parts)
        self.files_reused += len(source.parts) - len(new_parts)
        if new_numbers:
            bar = ProgressBar(sum(part.rows for part in new_parts), "grouping rows by user")
            bucket_of, prefix_of = self._routers(table)
            sort_key = prefix_of if sorts_users else None
            shuffle = _Shuffle(
                table, bucket_of, sort_key, self._grid, pending.store, needs_times, bar
            )
            jobs = [(number, pending.path(_file_name(keys[number]))) for number in new_numbers]
            segments |= zip(new_numbers, map_parts(shuffle.write, jobs), strict=True)
        for number, own_segments in segments.items():
            own_segments["file"] = number
        self._keys[name] = keys
        self._paths[name] = [pending.path_to_read(_file_name(key)) for key in keys]
        self._segments[name] = np.concatenate([segments[number] for number in range(len(keys))])

    def of_bucket(self, grid: Grid, bucket: int) -> dict[str, BucketEvents]:
        low = bucket * grid.prefixes_in_bucket
        high = low + grid.prefixes_in_bucket
        events = {}
        for name, keys in self._keys.items():
            segments = self._segments[name]
            # An earlier run may have had more buckets than this one, or fewer.
            is_own = (segments["low"] < high) & (segments["high"] > low)
            events[name] = BucketEvents(keys, self._paths[name], segments[is_own])
        return events

    def write_index(self) -> None:
        tables = []
        for name, keys in self._keys.items():
            segments = self._segments[name]
            columns = {field: segments[field] for field in _SEGMENT.names or ()}
            files = pa.DictionaryArray.from_arrays(columns.pop("file").astype(np.int32), keys)
            tables.append(pa.table({"key": files, **columns}))
        index = pa.concat_tables(tables)
        self._pending.write(_INDEX_FILE, to_parquet(index, write_page_checksum=True))

    def _take_over(self, keys: list[str]) -> dict[int, np.ndarray]:
        """Reuses the files that an earlier run has, and returns their segments by group number."""
        found: dict[int, np.ndarray] = {}
        for output in self._earlier.outputs:
            numbers = [
                number
                for number, key in enumerate(keys)
                if number not in found and _file_name(key) in output.files
            ]
            if not numbers:
                continue
            index = from_parquet(self._pending.store.require(output.path(_INDEX_FILE)))
            segments = np.zeros(len(index), _SEGMENT)
            for field in index.column_names[1:]:
                segments[field] = index[field].to_numpy()
            files = pc.index_in(index["key"], pa.array(keys)).fill_null(-1).to_numpy()
            widest = _MAX_BUCKETS_IN_SEGMENT * self._grid.prefixes_in_bucket
            for number in numbers:
                own_segments = segments[files == number]
                if (own_segments["high"] - own_segments["low"] <= widest).all():
                    self._pending.reuse(output, _file_name(keys[number]))
                    found[number] = own_segments
        return found

    def _routers(self, table: InputTable) -> tuple[Router, Router]:
        """Returns routers to each row's bucket, and to the prefix of its user's hash.

        Users that this run leaves out are kept too, because a later one may take them in.
        """
        ids = table.source.ids.values.drop_null()
        positions = positions_in(ids, self._users.ids)
        keys, is_chosen = self._users.keys[positions], positions >= 0
        is_kept = is_chosen.copy()
        if not self._only_chosen and not is_chosen.all():
            others = ids.filter(~is_chosen)
            keys[~is_chosen] = user_keys(others)
            is_kept[~is_chosen] = ~self._forgotten.includes(others)
        id_type = table.source.schema.field(table.keys.user).type
        ids, keys = ids.filter(is_kept), keys[is_kept]
        bucket_of = Router(ids, self._grid.buckets_of(keys), id_type)
        return bucket_of, Router(ids, prefixes_of(keys), id_type)


def _file_name(key: str) -> str:
    return f"_events/{key}{SEGMENTS_SUFFIX}"


class _Shuffle(NamedTuple):
    table: InputTable
    bucket_of: Router
    sort_key: Router | None
    grid: Grid
    store: Store
    needs_times: bool
    bar: ProgressBar

    def write(self, job: tuple[int, str]) -> np.ndarray:
        """Writes one group of input files to a path, and returns the segments."""
        number, path = job
        table, width, extents = self.table, self.grid.prefixes_in_bucket, []

        def chunks() -> Iterator[pa.Table]:
            source = table.source
            for rows in source.group_tables(
                source.groups[number], table.columns, table.written_ids
            ):
                yield rows
                self.bar.advance(len(rows))

        def measured() -> Iterator[pa.Table]:
            for bucket, rows in by_bucket(chunks(), table.keys.user, self.bucket_of):
                if self.sort_key:
                    keys = self.sort_key(rows[table.keys.user]).astype(np.uint16)
                    rows = rows.take(np.argsort(keys, kind="stable"))
                times = table.times(rows)
                if self.needs_times:
                    require_times(times, table.keys.time)
                first = np.fmin.reduce(times, initial=np.inf)
                extents.append((bucket, first, np.fmax.reduce(times, initial=-np.inf)))
                yield rows

        segments = write_segments(self.store, path, measured())
        rows = [
            (number, bucket * width, (bucket + 1) * width, *segment[1:], first, last)
            for segment, (bucket, first, last) in zip(segments, extents, strict=True)
        ]
        return np.array(rows, _SEGMENT)
