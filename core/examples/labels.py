"""Computes the labels that a spec declares, from the rows at and after each cut-off."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..io.column_types.cells import as_labels
from ..spec.columns import Target
from ..spec.durations import parse_duration, unit_of
from ..spec.history import Label
from .aggregates import NumberAggregates, Ranges
from .coverage import Coverage
from .definitions import previous_label_column
from .events import Events, Timeline, concatenated_ranges


class Spans:
    """Holds the rows that a label counts, with `t <= time < t + within` for each example.

    For the examples before the time `hidden_from`, the log ends there.
    """

    def __init__(
        self,
        label: Label,
        log: Events,
        examples: Timeline,
        coverage: Coverage,
        hidden_from: float = np.inf,
    ) -> None:
        self._label = label
        self._log = log
        self._coverage = coverage
        self._users, self._starts = examples.groups, examples.times
        self._length = parse_duration(label.within)
        self._ends = self._starts + self._length
        self._log_ends = np.where(
            self._starts < hidden_from, min(coverage.end, hidden_from), coverage.end
        )
        _, self.unit = unit_of(label.within)
        self._is_counted = counted_rows(label, log)
        self._rows = log.timeline if self._is_counted.all() else log.timeline[self._is_counted]

    def aggregate(self) -> pa.Array:
        values = self._aggregate(self._starts, self._ends)
        is_covered = self._coverage.covers(self._starts, self._ends) & (
            self._ends <= self._log_ends
        )
        return pa.array(values, mask=~is_covered | np.isnan(values))

    def previous_aggregate(self) -> pa.Array:
        """Returns the aggregate of the span that ends at each example's time."""
        values = self._aggregate(self._starts - self._length, self._starts)
        return pa.array(values, from_pandas=True)

    def covered_lengths(self) -> np.ndarray:
        is_covered = self._coverage.covers(self._starts, np.minimum(self._log_ends, self._ends))
        return np.where(is_covered, np.clip(self._log_ends - self._starts, 0, self._length), np.nan)

    def time_to_first_row(self) -> np.ndarray:
        return self._time_to_first_row(self._starts, self._ranges(self._starts, self._ends))

    def values(self, column: str) -> pa.ListArray:
        offsets, rows = self._rows_of_spans()
        cells = self._log.table[column].take(np.flatnonzero(self._is_counted)[rows])
        return pa.ListArray.from_arrays(offsets, cells.combine_chunks())

    def distinct_items(self) -> pa.ListArray:
        """The items are in the order of their first rows and, at one time, of their text."""
        assert self._label.of
        items = as_labels(self._log.table[self._label.of].combine_chunks()).filter(self._is_counted)
        ranks = pc.rank(items, tiebreaker="dense").to_numpy().astype(np.int64)
        in_order = np.lexsort([ranks, self._rows.times, self._rows.groups])
        offsets, rows = self._rows_of_spans()
        rows = in_order[rows]
        examples = np.repeat(np.arange(len(self._users)), np.diff(offsets))
        firsts = np.sort(np.unique(examples * (len(ranks) + 1) + ranks[rows], return_index=True)[1])
        return pa.ListArray.from_arrays(
            pa.array(np.searchsorted(firsts, offsets), pa.int32()),
            items.take(rows[firsts]),
            mask=self.aggregate().is_null(),
        )

    def _rows_of_spans(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns where each span starts, and the counted rows of one span after another."""
        ranges = self._ranges(self._starts, self._ends)
        offsets = np.r_[0, ranges.count[0].cumsum()]
        return offsets, concatenated_ranges(ranges.start[0], ranges.stop)

    def _ranges(self, starts: np.ndarray, ends: np.ndarray) -> Ranges:
        rows, users = self._rows, self._users
        start, stop = rows.rows_before(users, starts), rows.rows_before(users, ends)
        return Ranges(start[None], stop, len(rows), independent=True)

    def _time_to_first_row(self, starts: np.ndarray, ranges: Ranges) -> np.ndarray:
        first_times = np.append(self._rows.times, np.inf)[ranges.start[0]]
        return np.where(ranges.count[0] > 0, first_times - starts, np.inf)

    def _aggregate(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        label, ranges = self._label, self._ranges(starts, ends)
        if label.aggregate == "first":
            return np.minimum(self._time_to_first_row(starts, ranges), self._length) / self.unit
        if label.number_column:
            numbers = self._log.numbers(label.number_column)
            if len(self._rows) < len(numbers):
                numbers = numbers[self._is_counted]
            return getattr(NumberAggregates(ranges, self._rows, numbers), label.aggregate)[0]
        count = ranges.count[0]
        if label.aggregate == "count" or label.lists_items:
            return count
        return (count == 0 if label.aggregate == "none" else count > 0).astype(np.int64)


def with_label(
    table: pa.Table,
    target: Target,
    log: Events,
    examples: Timeline,
    coverage: Coverage,
    hidden_from: float = np.inf,
) -> pa.Table:
    """Appends the columns of a target's label, and the aggregate of the span before."""
    assert target.label
    spans = Spans(target.label, log, examples, coverage, hidden_from)
    for name, cells in target.task_class.labels_from_log(target.column, spans).items():
        table = table.append_column(name, cells)
    return table.append_column(previous_label_column(target.column), spans.previous_aggregate())


def counted_rows(label: Label, log: Events) -> np.ndarray:
    is_counted = np.ones(len(log), bool)
    for column, values in label.where.items():
        is_counted &= log.categories(column, label.match_case).is_among(values)
    if label.number_column:
        is_counted &= np.isfinite(log.numbers(label.number_column))
    elif label.of:
        is_counted &= log.categories(label.of, match_case=True).codes > 0
    return is_counted
