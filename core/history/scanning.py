"""Reads each table once, for the range of its times and for the rows of some training users."""

import time
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..features.period import TIME_ZONE_ALLOWANCE, two_largest
from ..parallel import in_threads
from ..tables.part import Part
from .events import Events
from .grouping import as_events, user_router
from .tables import InputTable

_MAX_GAP_FACTOR = 10


class TableScan(NamedTuple):
    sample: Events
    oldest: float
    newest: float  # of the rows that are not dated in the future, if there are any
    second_newest: float
    rows_without_time: int


def scan(table: InputTable, sampled_ids: pa.Array) -> TableScan:
    router = user_router(table, sampled_ids)
    now = time.time() + TIME_ZONE_ALLOWANCE if table.has_dates else np.inf

    def scan_part(part: Part) -> tuple[list[pa.Table], list[np.ndarray], int]:
        sampled_rows, extreme_times, rows_without_time = [], [], 0
        for rows in table.read(part):
            sampled_rows.append(rows.filter(router(rows[table.keys.user]) >= 0))
            times = table.times(rows)
            rows_without_time += int(np.isnan(times).sum())
            times = times[np.isfinite(times)]
            if len(times):
                extreme_times.append(
                    np.r_[times.min(), times.max(), two_largest(times[times < now])]
                )
        return sampled_rows, extreme_times, rows_without_time

    sampled_rows, extreme_times, rows_without_time = [table.empty()], [np.zeros(0)], 0
    for part_rows, part_times, part_count in in_threads(scan_part, table.source.parts):
        sampled_rows += part_rows
        extreme_times += part_times
        rows_without_time += part_count
    rows = pa.concat_tables(sampled_rows).combine_chunks()
    times = np.unique(np.concatenate(extreme_times))
    if (times < now).any():
        times = times[times < now]
    return TableScan(
        sample=as_events(table, rows, router(rows[table.keys.user])),
        oldest=times[0] if len(times) else 0.0,
        newest=times[-1] if len(times) else 0.0,
        second_newest=times[-2] if len(times) > 1 else 0.0,
        rows_without_time=rows_without_time,
    )


def require_plausible_end(log: TableScan, column: str | None) -> None:
    """Refuses a stray late time, after which every user would seem to have left."""
    earlier_length = log.second_newest - log.oldest
    if 0 < _MAX_GAP_FACTOR * earlier_length < log.newest - log.second_newest:
        raise InputError(
            f"The newest value of {column!r} lies far beyond all the others, and the log is taken "
            "to be complete up to it. Fix that value, or add it to data.missing."
        )


def scan_times(table: InputTable) -> TableScan:
    """Finds only the range of the times."""
    keys = [name for name in (table.keys.user, table.keys.time) if name]
    return scan(table._replace(columns=keys, written_ids=False), pa.array([], pa.string()))
