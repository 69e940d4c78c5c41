"""Works out what each group of input files contributes, reading it only if no earlier run has."""

import numpy as np
import pyarrow as pa

from ..checks.findings import Problem
from ..documents import checksum, fingerprint
from ..examples.coverage import TimeCounts, find_coverage
from ..examples.period import Period, period_up_to, selects_by_time
from ..io.column_types.number_dates import formats_to_try
from ..io.parts import FileGroup
from ..io.shuffle import Router
from ..io.source import Source
from ..parallel import in_threads
from ..runs.outputs.step_output import PendingOutput
from ..runs.step_context import StepContext
from ..spec.durations import parse_duration
from .reuse import EarlierSplits, StoredProfiles
from .time_range import (
    PeriodCounts,
    count_times,
    count_within,
    effect_on,
    find_holes,
    is_outside,
)

#: The key of a part that has no rows, because its files lie outside the period.
EMPTY_PART = "empty"


class InputParts:
    """Making one infers the source's schema. Its `index` fills as the methods are called."""

    def __init__(
        self, step: StepContext, source: Source, earlier: EarlierSplits, pending: PendingOutput
    ) -> None:
        self._spec = step.spec
        self._source = source
        self._earlier = earlier
        self._extents: list[TimeCounts] = []
        self.index = earlier.new_index(source)
        self._profiles = StoredProfiles(earlier, pending, step.forgotten_users())
        data = step.spec.data
        number_dates = formats_to_try(step.spec, source.names, data.time)
        with self._profiles:
            source.infer_schema(ids=data.user, cache=self._profiles, number_dates=number_dates)
        source.require_rows()

    def find_period(self, warnings: list[str], problems: list[Problem]) -> Period | None:
        """Returns the period whose rows the run uses, or None if it does not select by time."""
        column = self._spec.data.time
        if not column or not selects_by_time(self._spec):
            return None

        def extent_of(group: FileGroup) -> tuple[str, TimeCounts]:
            key = self._conversion_key(group, [column])
            return key, self._earlier.time_counts(key) or count_times(self._source, group, column)

        extents = list(in_threads(extent_of, self._source.groups))
        self.index.time_counts = dict(extents)
        self._extents = [extent for _, extent in extents]
        spec, counts = self._spec, TimeCounts.merge(self._extents)
        has_dates = self._source.columns[column].type == "timestamp"
        coverage = find_coverage(counts, has_dates, spec.checks)
        warnings += coverage.describe_stray_rows(column)
        problems += find_holes(spec, counts, coverage)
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
                if is_outside(period, self._extents[number]):
                    return EMPTY_PART
                effect = [period.column, effect_on(period, self._extents[number])]
            own_splits = split_of(self._profiles.id_counts(group).values)
            conversion = self._conversion_key(group, source.schema.names)
            written_ids = str(source.written_id_type)
            return fingerprint(conversion, written_ids, checksum(own_splits.tobytes()), effect)

        self.index.part_keys = list(in_threads(part_key, range(len(source.groups))))

    def _conversion_key(self, group: FileGroup, names: list[str]) -> str:
        """The other files decide a column's type too, and so what this group's cells become."""
        conversions = []
        for name in names:
            column, field = self._source.columns[name], self._source.schema.field(name)
            placeholders = column.real_dates if column.placeholder_counts else None
            conversions.append(
                [str(field), column.type, group[0].cell_formats.get(name), placeholders]
            )
        return fingerprint(self._earlier.group_key(group), conversions)
