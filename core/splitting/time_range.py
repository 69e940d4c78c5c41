"""Selects rows by time. Periods count back from the data's end, so a schedule needs no dates."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..checks.findings import Problem
from ..checks.gaps import EMPTY_SHARE, choose_cycle, describe_gap, find_gaps
from ..errors import InputError
from ..examples.coverage import Coverage, TimeCounts
from ..examples.period import TOO_NEW, TOO_OLD, Period
from ..io.column_types.cells import as_ids, as_numbers
from ..io.counts import ValueCounts
from ..io.parts import FileGroup
from ..io.source import Source
from ..spec import Spec
from ..spec.durations import parse_duration


class PeriodCounts(NamedTuple):
    """Counts the rows that a period keeps and leaves out."""

    rows: ValueCounts  # by user
    rows_before_holdout: ValueCounts  # by user
    dropped: Counter[str]  # by reason


def count_times(source: Source, group: FileGroup, column: str) -> TimeCounts:
    tables = source.group_tables(group, [column])
    times = (as_numbers(table[column]).astype(np.float64, copy=False) for table in tables)
    return TimeCounts.merge(map(TimeCounts.of, times))


def find_holes(spec: Spec, counts: TimeCounts, coverage: Coverage) -> list[Problem]:
    """A table has its own labels, so a hole matters only if it takes up much of a period."""
    settings = (spec.data.lookback, spec.data.label_delay, spec.split.holdout)
    lengths = [parse_duration(setting or 0) for setting in settings]
    times = np.array(counts.last)
    cycle = choose_cycle(times, coverage, max(lengths))
    return [
        describe_gap(gap, "The data", coverage.has_dates)
        for gap in find_gaps(times, np.array(counts.rows), coverage, cycle, spec.checks)
        if gap.share <= EMPTY_SHARE
        and gap.before - max(gap.after, coverage.end - sum(lengths)) > max(lengths) / 2
    ]


def effect_on(period: Period, extent: TimeCounts) -> list[float | str | None]:
    """Returns the period's limits as far as they matter to a group, so a moving one may not."""

    def position(limit: float | None, if_unset: str) -> float | str | None:
        if limit is None:
            return if_unset
        if not extent.rows or limit >= extent.last[-1]:
            return "after"
        return "before" if limit < extent.first[0] else limit

    return [
        position(period.start, if_unset="before"),
        position(period.cutoff, if_unset="after"),
        position(period.end, if_unset="after"),
    ]


def is_outside(period: Period, extent: TimeCounts) -> bool:
    start, _, end = effect_on(period, extent)
    return start == "after" or end == "before"


def count_within(
    source: Source,
    user: str,
    period: Period,
    extents: list[TimeCounts],
    id_counts: Callable[[FileGroup], ValueCounts],
) -> PeriodCounts:
    """Counts each user's rows in the period. It reads only the groups that a limit cuts through."""
    counts = PeriodCounts(ValueCounts(), ValueCounts(), Counter())
    for group, extent in zip(source.groups, extents, strict=True):
        start, cutoff, end = effect = effect_on(period, extent)
        if extent.rows_without_time or any(isinstance(limit, float) for limit in effect):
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
