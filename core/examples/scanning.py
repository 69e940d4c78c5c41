"""Reads each table once, for the span of time that it covers and for the rows of some users."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ..features.coverage import Coverage, TimeCounts, find_coverage
from ..io.parts import Part
from ..parallel import in_threads
from ..spec.evaluation import Checks
from .events import Events
from .grouping import as_events, user_router
from .tables import InputTable, rows_per_user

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
    ids = ids.take(np.argsort(pd.util.hash_array(ids.to_numpy(False), categorize=False)))
    return ids[: users_to_sample(tables, ids)]


def scan(table: InputTable, sampled_ids: pa.Array, checks: Checks) -> TableScan:
    router = user_router(table, sampled_ids)

    def scan_part(part: Part) -> tuple[list[pa.Table], TimeCounts]:
        sampled_rows, counts = [], []
        for rows in table.read(part):
            sampled_rows.append(rows.filter(router(rows[table.keys.user]) >= 0))
            if table.keys.time:
                counts.append(TimeCounts.of(table.times(rows)))
        return sampled_rows, TimeCounts.merge(counts)

    parts = list(in_threads(scan_part, table.source.parts))
    sampled_rows = [rows for part_rows, _ in parts for rows in part_rows]
    rows = pa.concat_tables([table.empty(), *sampled_rows]).combine_chunks()
    counts = TimeCounts.merge(part_counts for _, part_counts in parts)
    coverage = find_coverage(counts, table.has_dates, checks)
    if 0 < len(sampled_ids) < _USERS_TO_SHOW_GAPS and len(rows) < sum(counts.rows) / 2:
        coverage.counts = counts
    return TableScan(
        sample=as_events(table, rows, router(rows[table.keys.user])),
        coverage=coverage,
        rows_without_time=counts.rows_without_time,
    )


def scan_times(table: InputTable, checks: Checks) -> TableScan:
    """Reads only the times, and samples no user."""
    keys = [name for name in (table.keys.user, table.keys.time) if name]
    return scan(table._replace(columns=keys, written_ids=False), pa.array([], pa.string()), checks)
