"""Selects rows by time. Periods count back from the newest row, so a schedule needs no dates."""

import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...core.errors import InputError
from ...core.features.period import TIME_ZONE_ALLOWANCE, TOO_NEW, TOO_OLD, Period, two_largest
from ...core.outputs.splits import TimeExtent
from ...core.spec import Spec
from ...core.spec.durations import parse_duration
from ...core.tables.cells import as_ids, as_numbers
from ...core.tables.counts import ValueCounts
from ...core.tables.file_groups import FileGroup
from ...core.tables.source import Source


class PeriodCounts(NamedTuple):
    """Counts the rows that a period keeps and leaves out."""

    rows: ValueCounts  # by user
    rows_before_holdout: ValueCounts  # by user
    dropped: Counter[str]  # by reason


def selects_by_time(spec: Spec) -> bool:
    data = spec.data
    return bool(data.time and (data.lookback or data.label_delay or spec.split.holdout))


def scan_times(source: Source, group: FileGroup, column: str) -> TimeExtent:
    is_date = source.columns[column].type == "timestamp"
    now = time.time() + TIME_ZONE_ALLOWANCE if is_date else np.inf
    oldest, has_missing_times = np.inf, False
    newest, newest_in_past = np.zeros(0), np.zeros(0)
    for table in source.group_tables(group, [column]):
        times = as_numbers(table[column]).astype(np.float64, copy=False)
        times = times[np.isfinite(times)]
        has_missing_times |= len(times) < len(table)
        oldest = times.min(initial=oldest)
        newest = two_largest(np.r_[newest, times])
        newest_in_past = two_largest(np.r_[newest_in_past, times[times < now]])
    return TimeExtent(
        oldest=oldest if len(newest) else None,
        newest=newest.tolist(),
        newest_in_past=newest_in_past.tolist(),
        has_missing_times=has_missing_times,
    )


def find_period(spec: Spec, extents: list[TimeExtent]) -> Period:
    """A future date counts as newest only if all dates are in the future.

    Otherwise one date mistyped as 2099 would push all the others out of the lookback.
    """
    data, holdout = spec.data, spec.split.holdout
    assert data.time
    times = [time for extent in extents for time in extent.newest_in_past]
    times = times or [time for extent in extents for time in extent.newest]
    *earlier, newest = two_largest(np.array(times)).tolist() or [0.0]
    if earlier:
        oldest = min(extent.oldest for extent in extents if extent.oldest is not None)
        longest_duration = max(parse_duration(duration) for duration in spec.spans().values())
        if newest - earlier[0] > 10 * max(earlier[0] - oldest, longest_duration):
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


def effect_on(period: Period, extent: TimeExtent) -> list[float | str | None]:
    """Returns the period's limits as far as they matter to a group, so a moving one may not."""

    def position(limit: float | None, if_unset: str) -> float | str | None:
        if limit is None:
            return if_unset
        if extent.oldest is None or limit >= extent.newest[-1]:
            return "after"
        return "before" if limit < extent.oldest else limit

    return [
        position(period.start, if_unset="before"),
        position(period.cutoff, if_unset="after"),
        position(period.end, if_unset="after"),
    ]


def is_outside(period: Period, extent: TimeExtent) -> bool:
    start, _, end = effect_on(period, extent)
    return start == "after" or end == "before"


def count_within(
    source: Source,
    user: str,
    period: Period,
    extents: list[TimeExtent],
    id_counts: Callable[[FileGroup], ValueCounts],
) -> PeriodCounts:
    """Counts each user's rows in the period. It reads only the groups that a limit cuts through."""
    counts = PeriodCounts(ValueCounts(), ValueCounts(), Counter())
    for group, extent in zip(source.groups, extents, strict=True):
        start, cutoff, end = effect = effect_on(period, extent)
        if extent.has_missing_times or any(isinstance(limit, float) for limit in effect):
            _count_by_reading(source, group, user, period, counts)
        elif start == "after" or end == "before":
            reason = TOO_OLD if start == "after" else TOO_NEW
            counts.dropped[reason] += sum(part.rows for part in group)
        else:
            rows = id_counts(group)
            counts.rows.merge(rows)
            if cutoff == "after":
                counts.rows_before_holdout.merge(rows)
    if not counts.rows_before_holdout.counts.sum():
        raise InputError(
            "No rows are left to train on. Shorten data.label_delay or split.holdout, or lengthen "
            "data.lookback."
        )
    return counts._replace(dropped=+counts.dropped)


def _count_by_reading(
    source: Source, group: FileGroup, user: str, period: Period, counts: PeriodCounts
) -> None:
    rows, rows_before_holdout = ValueCounts(), ValueCounts()
    for table in source.group_tables(group, [user, period.column]):
        for reason, mask in period.excluded_rows(table).items():
            counts.dropped[reason] += int(mask.sum())
        in_period = period.within(table)
        rows.add(in_period[user])
        rows_before_holdout.add(in_period[user].filter(~period.held_out(in_period)))
    counts.rows.merge(rows.relabelled(as_ids))
    counts.rows_before_holdout.merge(rows_before_holdout.relabelled(as_ids))
