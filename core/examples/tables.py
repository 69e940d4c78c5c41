"""Opens the tables that examples are derived from, scans them, and groups their rows by user."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, pairwise, takewhile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..features.selection import check_time
from ..io.column_types.cells import as_numbers
from ..io.column_types.number_dates import formats_to_try
from ..io.files import SourceFile, find_files
from ..io.hashing import hash_array
from ..io.input_files import find_inputs, without_files
from ..io.parts import Part
from ..io.shaping.definition import Shaping, find_join_files
from ..io.shuffle import Router, Spill, pack_users, shuffle_rows
from ..io.source import SHARED_SETTINGS, Source
from ..parallel import map_parts
from ..spec import Spec
from ..spec.data import Data
from ..spec.evaluation import Checks
from ..spec.history import Attributes, Log
from .coverage import Coverage, TimeCounts, find_coverage
from .definitions import TableColumns
from .events import FLAG_FIELD, Events, sort_events

#: Counts the rows through all files. No real column's name starts with a space.
ROW_NUMBER = " row"


class InputTable(NamedTuple):
    """This is `data.path`, another log or an attribute table, with its schema inferred."""

    source: Source
    keys: TableColumns
    columns: list[str]  # those that are read, with the keys
    written_ids: bool = False  # whether the examples' ids come from it
    row_numbers: bool = False  # whether to add the column ROW_NUMBER

    @property
    def has_dates(self) -> bool:
        time = self.keys.time
        return time is not None and self.source.columns[time].type == "timestamp"

    def read(self, part: Part) -> Iterator[pa.Table]:
        start = 0
        if self.row_numbers:
            earlier_parts = takewhile(lambda other: other is not part, self.source.parts)
            start = sum(other.rows for other in earlier_parts)
        for rows in self.source.tables(part, self.columns, self.written_ids):
            if self.row_numbers:
                rows = rows.append_column(ROW_NUMBER, [np.arange(start, start + len(rows))])
                start += len(rows)
            yield rows

    def read_group(self, number: int) -> Iterator[pa.Table]:
        for part in self.source.groups[number]:
            yield from self.read(part)

    def empty(self) -> pa.Table:
        schema = self.source.schema
        fields = [
            schema.field(name) if name in schema.names else pa.field(name, pa.float64())
            for name in self.columns
        ]
        return pa.schema(fields).empty_table()

    def times(self, table: pa.Table) -> np.ndarray:
        """Returns the rows' times as numbers. Without a time column, every row is in the past."""
        if self.keys.time is None:
            return np.full(len(table), -np.inf)
        times = as_numbers(table[self.keys.time]).astype(np.float64, copy=False)
        return times if np.isfinite(times).all() else np.where(np.isinf(times), np.nan, times)


def key_columns(spec: Spec, table: Log | Attributes) -> TableColumns:
    return TableColumns(user=table.user or spec.data.user, time=table.time)


def find_other_files(
    spec: Spec, warnings: list[str], outside: str | None = None
) -> dict[str, list[SourceFile]]:
    """Lists the files of each other table, with those of its joins, and adds to `warnings`."""
    files = {}
    for name, (setting, table) in spec.other_tables().items():
        files[name], table_warnings = find_files(table.path, outside)
        warnings += table_warnings
        if isinstance(table, Log):
            join_files = list(find_join_files(table, setting, warnings, outside))
            files[name] = [*without_files(files[name], join_files), *join_files]
    return files


def without_other_tables(
    files: list[SourceFile], other_files: dict[str, list[SourceFile]]
) -> list[SourceFile]:
    return without_files(files, chain(*other_files.values()))


def open_main_table(spec: Spec, columns: list[str], outside: str | None = None) -> InputTable:
    """Opens the files at `data.path` for the user, the time and some other columns."""
    data = spec.data
    inputs = find_inputs(data, outside)
    files = without_other_tables(inputs.files, find_other_files(spec, [], outside))
    names = list(dict.fromkeys(name for name in (data.user, data.time, *columns) if name))
    source = Source(files, data, [*spec.named_columns(), *names], inputs.lookup_files)
    for name in names:
        source.require(name, spec.named_columns().get(name, "data.path"))
    source.infer_schema(
        [*names, data.users.key] if data.users else names,
        ids=data.user,
        number_dates=formats_to_try(spec, names, data.time),
    )
    source.require_rows()
    if data.time:
        check_time(source.columns[data.time])
    return InputTable(source, TableColumns(user=data.user, time=data.time), names)


def open_other_table(spec: Spec, name: str, files: list[SourceFile]) -> Source:
    """Reads the headers of another log or attribute table, and checks the columns that it names."""
    setting, table = spec.other_tables()[name]
    keys = key_columns(spec, table)
    shared = spec.data.model_dump(include=SHARED_SETTINGS)
    data = Data.model_validate(shared | {"path": table.path, "user": keys.user, "time": keys.time})
    columns_by_key = {
        "columns": table.columns or [],
        "exclude": table.exclude,
        "by": [table.by] if isinstance(table, Log) and table.by else [],
        "time": [keys.time] if keys.time else [],
        "user": [keys.user],
    }
    named = {column: key for key, columns in columns_by_key.items() for column in columns}
    shaping = Shaping.of(table, setting) if isinstance(table, Log) else None
    source = Source(files, data, named, shaping=shaping)
    source.require_all({column: f"{setting}.{key}" for column, key in named.items()})
    return source


def rows_per_user(table: InputTable, ids: pa.Array) -> np.ndarray:
    """Counts the rows that each of the canonical `ids` has in the table."""
    return table.source.ids.counts_of(ids)


def cells_per_user(tables: Iterable[InputTable], ids: pa.Array) -> np.ndarray:
    """Counts the cells that each of the `ids` has in all the tables together."""
    return np.sum([rows_per_user(table, ids) * len(table.columns) for table in tables], axis=0)


def require_one_row_per_user(table: InputTable, ids: pa.Array, setting: str) -> None:
    repeated_users = np.count_nonzero(rows_per_user(table, ids) > 1)
    if repeated_users:
        raise InputError(
            f"{repeated_users:,} users have several rows in {table.source.parts[0].file.uri}. Keep "
            f"one row a user, set {setting}.time, or list the table in history.logs."
        )


_ROWS_PER_GROUP = 250_000  # so that a group's arrays stay in the processor's cache


def user_router(table: InputTable, ids: pa.Array, destinations: np.ndarray | None = None) -> Router:
    """Returns a router to each id's destination, or else its position. Others' are negative."""
    is_present = rows_per_user(table, ids) > 0  # the others may not fit the table's type of ids
    destinations = np.arange(len(ids)) if destinations is None else destinations
    id_type = table.source.schema.field(table.keys.user).type
    return Router(ids.filter(is_present), destinations[is_present].astype(np.int32), id_type)


def as_events(table: InputTable, rows: pa.Table, users: np.ndarray) -> Events:
    """Sorts rows, and leaves out those without a time, which are neither past nor future."""
    times = table.times(rows)
    has_time = ~np.isnan(times)
    if not has_time.all():
        rows, users, times = rows.filter(has_time), users[has_time], times[has_time]
    flags = {name for name, column in table.source.columns.items() if column.type == "flag"}
    fields = [
        field.with_metadata(FLAG_FIELD) if field.name in flags else field for field in rows.schema
    ]
    return sort_events(pa.table(rows.columns, schema=pa.schema(fields)), users, times)


def groups_of_users(events: dict[str, Events], first: int, end: int) -> Iterator[dict[str, Events]]:
    """Yields a few whole users' rows at a time, by table, for the users from `first` to `end`."""
    users = np.arange(first, end + 1, dtype=np.int32)
    rows_before = np.sum(
        [np.searchsorted(rows.timeline.groups, users) for rows in events.values()], axis=0
    )
    group_of_user = (rows_before[1:] - rows_before[0]) // _ROWS_PER_GROUP
    for last in (first + np.flatnonzero(np.diff(group_of_user, append=-1))).tolist():
        yield {name: rows.of_users(first, last) for name, rows in events.items()}
        first = last + 1


class UserBucket(NamedTuple):
    first: int  # It has the users from this position in the ids up to `end`.
    end: int
    places: dict[str, list[Any]]  # of its spilled rows, by table


class UserGroups:
    """Brings each user's rows of all tables together, in bounded memory.

    The rows of other users than `ids` are dropped.
    """

    def __init__(self, tables: Mapping[str, InputTable], ids: pa.Array, spill: Spill) -> None:
        self._tables = tables
        self._ids = ids
        self._spills = {name: spill.below(str(number)) for number, name in enumerate(tables)}
        self._routers = {name: user_router(table, ids) for name, table in tables.items()}

    def shuffle(self) -> list[UserBucket]:
        """Reads every table once. Each of the buckets can then be read alone."""
        buckets = pack_users(cells_per_user(self._tables.values(), self._ids), column_count=1)
        places = {}
        for name, table in self._tables.items():
            bucket_of = user_router(table, self._ids, buckets)
            inputs = len(table.source.groups)
            places[name] = shuffle_rows(
                self._spills[name], inputs, table.read_group, table.keys.user, bucket_of
            )
        starts = np.searchsorted(buckets, np.arange(buckets[-1] + 2)).tolist()
        return [
            UserBucket(first, end, {name: own.get(number, []) for name, own in places.items()})
            for number, (first, end) in enumerate(pairwise(starts))
        ]

    def read(self, bucket: UserBucket) -> Iterator[dict[str, Events]]:
        """Yields a few whole users' rows at a time, by table. Users are numbered as in `ids`."""
        events = {}
        for name, table in self._tables.items():
            rows = pa.concat_tables(self._spills[name].read(bucket.places[name]) or [table.empty()])
            events[name] = as_events(table, rows, self._routers[name](rows[table.keys.user]))
        return groups_of_users(events, bucket.first, bucket.end)


_ROWS_SAMPLED = 500_000
_MIN_USERS_SAMPLED = 10
_USERS_TO_SHOW_GAPS = 300


class TableScan(NamedTuple):
    sample: Events  # its users are numbered by their positions in the sampled ids
    coverage: Coverage
    rows_without_time: int


def users_to_sample(tables: Iterable[InputTable], ids: pa.Array) -> int:
    """Returns how many of the first ids it takes to have enough rows."""
    row_counts = np.sum([rows_per_user(table, ids) for table in tables], axis=0)
    enough = int(np.searchsorted(row_counts.cumsum(), _ROWS_SAMPLED)) + 1
    return min(max(enough, _MIN_USERS_SAMPLED), len(ids))


def sample_users(tables: Sequence[InputTable]) -> pa.Array:
    """Returns a random sample of the first table's users, with enough rows for the checks."""
    ids = tables[0].source.ids.values.drop_null()
    ids = ids.take(np.argsort(hash_array(ids.to_numpy(False))))
    return ids[: users_to_sample(tables, ids)]


def scan(table: InputTable, sampled_ids: pa.Array, checks: Checks) -> TableScan:
    scan_one = partial(scan_group, table, user_router(table, sampled_ids))
    groups = list(map_parts(scan_one, range(len(table.source.groups))))
    return join_scans(table, sampled_ids, groups, checks)


#: The sampled users' rows in one group of files, and the times of all its rows.
GroupScan = tuple[pa.Table, TimeCounts]


def scan_group(table: InputTable, sampled: Router, number: int) -> GroupScan:
    sampled_rows, counts = [table.empty()], []
    for rows in table.read_group(number):
        sampled_rows.append(rows.filter(sampled(rows[table.keys.user]) >= 0))
        if table.keys.time:
            counts.append(TimeCounts.of(table.times(rows)))
    return pa.concat_tables(sampled_rows), TimeCounts.merge(counts)


def join_scans(
    table: InputTable, sampled_ids: pa.Array, groups: list[GroupScan], checks: Checks
) -> TableScan:
    rows = pa.concat_tables(rows for rows, _ in groups).combine_chunks()
    counts = TimeCounts.merge(own_counts for _, own_counts in groups)
    coverage = find_coverage(counts, table.has_dates, checks)
    if 0 < len(sampled_ids) < _USERS_TO_SHOW_GAPS and len(rows) < sum(counts.rows) / 2:
        coverage.counts = counts
    return TableScan(
        sample=as_events(table, rows, user_router(table, sampled_ids)(rows[table.keys.user])),
        coverage=coverage,
        rows_without_time=counts.rows_without_time,
    )


def scan_times(table: InputTable, checks: Checks) -> TableScan:
    """Reads only the times, and samples no user."""
    keys = [name for name in (table.keys.user, table.keys.time) if name]
    return scan(table._replace(columns=keys, written_ids=False), pa.array([], pa.string()), checks)
