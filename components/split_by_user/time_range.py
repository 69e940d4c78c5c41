"""Selects rows by time. Periods count back from the newest row, so a schedule needs no dates."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...core.errors import InputError
from ...core.features.period import TIME_ZONE_ALLOWANCE, Period, two_largest
from ...core.spec import Spec
from ...core.spec.durations import parse_duration
from ...core.tables.cells import as_ids, as_numbers
from ...core.tables.counts import ValueCounts
from ...core.tables.source import Source


class PeriodCounts(NamedTuple):
    """Counts the rows that a period keeps and leaves out."""

    rows: ValueCounts  # by user
    rows_before_holdout: ValueCounts  # by user
    dropped: Counter[str]  # by reason


class _TimeExtent(NamedTuple):
    """Holds the oldest time in a column and its two newest distinct times."""

    oldest: float
    second_newest: float | None
    newest: float


def find_period(source: Source, spec: Spec) -> Period | None:
    """Returns the period whose rows the run uses, or None if the spec does not select by time."""
    data, holdout = spec.data, spec.split.holdout
    if not data.time or not (data.lookback or data.label_delay or holdout):
        return None
    oldest, second_newest, newest = _scan_times(source, data.time)
    longest_duration = max(parse_duration(duration) for duration in spec.spans().values())
    if second_newest is not None:
        plausible_gap = 10 * max(second_newest - oldest, longest_duration)
        if newest - second_newest > plausible_gap:
            raise InputError(
                f"The newest value of {data.time!r} lies far beyond all the others, and periods "
                "count back from it. Fix that value, or add it to data.missing."
            )
    end = newest - parse_duration(data.label_delay or 0)
    return Period(
        column=data.time,
        start=end - parse_duration(data.lookback) if data.lookback else None,
        end=end,
        cutoff=end - parse_duration(holdout) if holdout else None,
    )


def _scan_times(source: Source, column: str) -> _TimeExtent:
    """Reads the time column. A future date counts as newest only if all dates are in the future.

    Otherwise one date mistyped as 2099 would push all the others out of the lookback.
    """
    is_date = source.columns[column].type == "timestamp"
    now = time.time() + TIME_ZONE_ALLOWANCE if is_date else np.inf
    oldest = np.inf
    newest_overall = np.zeros(0)
    newest_in_past = np.zeros(0)
    for table in _read_columns(source, [column]):
        times = as_numbers(table[column]).astype(np.float64, copy=False)
        times = times[np.isfinite(times)]
        oldest = times.min(initial=oldest)
        newest_overall = two_largest(np.r_[newest_overall, times])
        newest_in_past = two_largest(np.r_[newest_in_past, times[times < now]])

    newest_times = newest_in_past.tolist() or newest_overall.tolist()
    return _TimeExtent(
        oldest=oldest,
        second_newest=newest_times[0] if len(newest_times) == 2 else None,
        newest=newest_times[-1] if newest_times else 0.0,
    )


def count_within(source: Source, user: str, period: Period) -> PeriodCounts:
    """Counts each user's rows in the period, and fails if no row is left to train on."""
    rows = ValueCounts()
    rows_before_holdout = ValueCounts()
    dropped = Counter[str]()
    for table in _read_columns(source, [user, period.column]):
        masks_by_reason = period.excluded_rows(table)
        dropped += Counter({reason: int(mask.sum()) for reason, mask in masks_by_reason.items()})
        in_period = period.within(table)
        rows.add(in_period[user])
        rows_before_holdout.add(in_period[user].filter(~period.held_out(in_period)))
    if not rows_before_holdout.counts.sum():
        raise InputError(
            "No rows are left to train on. Shorten data.label_delay or split.holdout, or lengthen "
            "data.lookback."
        )
    return PeriodCounts(rows.relabelled(as_ids), rows_before_holdout.relabelled(as_ids), dropped)


def _read_columns(source: Source, columns: list[str]) -> Iterator[pa.Table]:
    for part in source.parts:
        yield from source.tables(part, columns)
