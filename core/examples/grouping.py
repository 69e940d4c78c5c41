"""Brings each user's rows from all the tables together, in bounded memory.

Rows are first written to a store, or without one to the local disk, in buckets of users.
Each bucket is then read and sorted alone.
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from ..io.shuffle import ExternalSort, Router
from ..parallel import in_threads
from ..store import Store
from .events import FLAG_FIELD, Events, sort_events
from .tables import InputTable, rows_per_user

_ROWS_PER_GROUP = 250_000  # so that a group's arrays stay in the processor's cache


def user_router(table: InputTable, ids: pa.Array) -> Router:
    """Returns a router to each row's position in `ids`, which is negative for other users."""
    is_present = rows_per_user(table, ids) > 0  # the others may not fit the table's type of ids
    id_type = table.source.schema.field(table.keys.user).type
    return Router(ids.filter(is_present), np.flatnonzero(is_present).astype(np.int32), id_type)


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


class UserGroups:
    """Call `spill` once, and then `read` for each bucket."""

    def __init__(
        self,
        store: Store | None,
        folder: str,
        tables: Mapping[str, InputTable],
        ids: pa.Array,
        buckets: np.ndarray,
    ) -> None:
        """`buckets` gives the bucket of each id, and must ascend. Other users' rows are dropped."""
        self._tables = tables
        self._buckets = buckets
        self._routers = {name: user_router(table, ids) for name, table in tables.items()}
        self._rows_per_user = np.zeros(len(ids), np.int64)
        self._sorters: dict[str, ExternalSort] = {}
        for number, (name, table) in enumerate(tables.items()):
            row_counts = rows_per_user(table, ids)
            self._rows_per_user += row_counts
            if row_counts.any():
                user = table.source.schema.field(table.keys.user)
                own_ids, own_buckets = ids.filter(row_counts > 0), buckets[row_counts > 0]
                sorter = ExternalSort(store, f"{folder}/{number}", user, own_ids, own_buckets)
                self._sorters[name] = sorter

    def spill(self, on_rows: Callable[[int], None]) -> None:
        """Reads every table once. `on_rows` is told how many rows each chunk had."""

        def chunks(table: InputTable, number: int) -> Iterator[pa.Table]:
            for rows in table.read(table.source.parts[number]):
                yield rows
                on_rows(len(rows))

        def spill_part(job: tuple[str, int]) -> None:
            name, number = job
            self._sorters[name].add_part(number, chunks(self._tables[name], number))

        jobs = [
            (name, number)
            for name in self._sorters
            for number in range(len(self._tables[name].source.parts))
        ]
        list(in_threads(spill_part, jobs))

    def read(self, bucket: int) -> Iterator[dict[str, Events]]:
        """Yields a few whole users' rows at a time, by table. Users are numbered as in `ids`."""
        first, end = np.searchsorted(self._buckets, [bucket, bucket + 1])
        events = {}
        for name, table in self._tables.items():
            rows = self._sorters[name].read_bucket(bucket) if name in self._sorters else None
            if rows is None or not len(rows):
                rows = table.empty()
            users = self._routers[name](rows[table.keys.user])
            events[name] = as_events(table, rows, users)

        group_of_user = self._rows_per_user[first:end].cumsum() // _ROWS_PER_GROUP
        last_users = first + np.flatnonzero(np.diff(group_of_user, append=-1))
        for first_user, last_user in zip(np.r_[first, last_users + 1], last_users, strict=False):
            yield {name: rows.of_users(first_user, last_user) for name, rows in events.items()}

    def discard(self) -> None:
        for sorter in self._sorters.values():
            sorter.discard()
