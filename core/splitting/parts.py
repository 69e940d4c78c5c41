"""Works out what each group of input files contributes, reading it only if no earlier run has.

Periods count back from the data's end, so a schedule needs no dates.
"""

from collections import Counter
from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa

from ..checks.findings import Problem
from ..checks.gaps import EMPTY_SHARE, choose_cycle, describe_gap, find_gaps
from ..documents import checksum, fingerprint
from ..errors import InputError
from ..examples.coverage import Coverage, TimeCounts, find_coverage
from ..examples.period import TOO_NEW, TOO_OLD, Period, period_up_to, selects_by_time
from ..io.column_types.cells import as_ids, as_numbers
from ..io.column_types.number_dates import formats_to_try
from ..io.counts import ValueCounts
from ..io.parts import FileGroup
from ..io.shuffle import Router
from ..io.source import Source
from ..parallel import in_threads, map_parts
from ..runs.outputs.step_output import PendingOutput
from ..runs.step_context import StepContext
from ..spec import Spec
from ..spec.durations import parse_duration
from .reuse import EarlierSplits, StoredProfiles
from .users import PeriodCounts

#: The key of a part that has no rows, because its files lie outside the period.
EMPTY_PART = "empty"


class InputParts:
    """Infers the source's schema, and fills `index` with the keys by which parts are reused."""

    def __init__(
        self, step: StepContext, source: Source, earlier: EarlierSplits, pending: PendingOutput
    ) -> None:
        self._spec = step.spec
        self._source = source
        self._earlier = earlier
        self._extents: list[TimeCounts] = []
        self.index = earlier.new_index(source)
        self._profiles = StoredProfiles(source, earlier, pending, step.forgotten_users())
        data = step.spec.data
        number_dates = formats_to_try(step.spec, source.names, data.time)
        with self._profiles:
            source.infer_schema(ids=data.user, cache=self._profiles, number_dates=number_dates)
        source.require_rows()

    @cached_property
    def _time_counts(self) -> TimeCounts:
        source, column = self._source, self._spec.data.time or ""
        keys = [self._earlier.rows_key(source, group, [column]) for group in source.groups]
        known = {key: counts for key in keys if (counts := self._earlier.time_counts(key))}
        numbers = [number for number, key in enumerate(keys) if key not in known]
        counted = map_parts(lambda n: _count_times(source, source.groups[n], column), numbers)
        known |= {keys[number]: counts for number, counts in zip(numbers, counted, strict=True)}
        self._extents = [known[key] for key in keys]
        self.index.time_counts |= dict(zip(keys, self._extents, strict=True))
        return TimeCounts.merge(self._extents)

    @cached_property
    def coverage(self) -> Coverage | None:
        """The span of time that the table covers, if it has times."""
        column = self._spec.data.time
        if not column:
            return None
        has_dates = self._source.columns[column].type == "timestamp"
        return find_coverage(self._time_counts, has_dates, self._spec.checks)

    def find_period(self, warnings: list[str], problems: list[Problem]) -> Period | None:
        """Returns the period whose rows the run uses, or None if it does not select by time."""
        column = self._spec.data.time
        if not column or not selects_by_time(self._spec):
            return None
        spec, counts, coverage = self._spec, self._time_counts, self.coverage
        assert coverage
        warnings += coverage.describe_stray_rows(column)
        problems += _find_holes(spec, counts, coverage)
        return period_up_to(coverage.end - parse_duration(spec.data.label_delay or 0), spec)

    def count_within(self, period: Period) -> PeriodCounts:
        user, id_counts = self._spec.data.user, self._profiles.id_counts
        return count_within(self._source, user, period, self._extents, id_counts)

    def add_part_keys(self, ids: pa.Array, splits: np.ndarray, period: Period | None) -> None:
        """Hashes all that decides each part's rows. `splits` has an index for each of the ids."""
        source = self._source
        split_of = Router(ids, splits, pa.string())

        def part_key(number: int) -> str:
            group, effect = source.groups[number], None
            if period:
                if _is_outside(period, self._extents[number]):
                    return EMPTY_PART
                effect = [period.column, _limits_within(period, self._extents[number])]
            own_splits = split_of(self._profiles.id_counts(group).values)
            conversion = self._earlier.rows_key(source, group, source.schema.names)
            written_ids = str(source.written_id_type)
            return fingerprint(conversion, written_ids, checksum(own_splits.tobytes()), effect)

        self.index.part_keys = list(in_threads(part_key, range(len(source.groups))))


def _count_times(source: Source, group: FileGroup, column: str) -> TimeCounts:
    tables = source.group_tables(group, [column])
    times = (as_numbers(table[column]).astype(np.float64, copy=False) for table in tables)
    return TimeCounts.merge(map(TimeCounts.of, times))


def _find_holes(spec: Spec, counts: TimeCounts, coverage: Coverage) -> list[Problem]:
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


def _limits_within(period: Period, extent: TimeCounts) -> list[float | str | None]:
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


def _is_outside(period: Period, extent: TimeCounts) -> bool:
    start, _, end = _limits_within(period, extent)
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
    effects = [_limits_within(period, extent) for extent in extents]
    numbers_read = [
        number
        for number, (extent, effect) in enumerate(zip(extents, effects, strict=True))
        if extent.rows_without_time or any(isinstance(limit, float) for limit in effect)
    ]
    counted = map_parts(
        lambda number: _count_by_reading(source, source.groups[number], user, period), numbers_read
    )
    for number, (group, (start, cutoff, end)) in enumerate(
        zip(source.groups, effects, strict=True)
    ):
        if number in numbers_read:
            own_counts = next(counted)
            counts.rows.merge(own_counts.rows)
            counts.rows_before_holdout.merge(own_counts.rows_before_holdout)
            counts.dropped.update(own_counts.dropped)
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


def _count_by_reading(source: Source, group: FileGroup, user: str, period: Period) -> PeriodCounts:
    rows, rows_before_holdout, dropped = ValueCounts(), ValueCounts(), Counter[str]()
    for table in source.group_tables(group, [user, period.column]):
        for reason, mask in period.excluded_rows(table).items():
            dropped[reason] += int(mask.sum())
        in_period = period.within(table)
        rows.add(in_period[user])
        rows_before_holdout.add(in_period[user].filter(~period.held_out(in_period)))
    return PeriodCounts(rows.relabelled(as_ids), rows_before_holdout.relabelled(as_ids), dropped)
