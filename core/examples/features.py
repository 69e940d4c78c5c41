"""Computes derived features. Training, the gate and `predict` all call `compute_features`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..io.column_types.cells import Cells, as_labels, as_numbers
from .aggregates import (
    CategoryAggregates,
    NumberAggregates,
    Ranges,
    TimeAggregates,
)
from .definitions import (
    MAIN,
    OF_CATEGORIES,
    OF_NEWEST_ROW,
    OF_NUMBERS,
    Derivation,
    DerivedFeature,
    Span,
)
from .events import Events, Timeline
from .period import DAY, Periods, is_within, skip_periods
from .sequences import compute_sequences
from .views import EVENTS, SINGLE_ROW, View

_CELLS_PER_SHARD = 5_000_000


class _Selection(NamedTuple):
    """Features that have these in common look at the same rows, and share their work."""

    table: str
    where: tuple[str, str] | None
    same: str | None
    delay: float
    match_case: bool
    incomplete_column: str | None  # rows in which it is missing are left out


def with_features(
    derivation: Derivation, examples: Events, tables: Mapping[str, Events], view: View = SINGLE_ROW
) -> Iterator[Events]:
    """Yields the examples a shard at a time, with a column for each derived feature.

    For a view of sequences, each shard holds whole users in the view's order.
    """
    cells = len(derivation.features) + (derivation.events.cells if derivation.events else 0)
    size = max(_CELLS_PER_SHARD // max(cells, 1), 1)
    users, start = examples.timeline.groups, 0
    while start < len(examples):
        stop = min(start + size, len(examples))
        if view.is_sequence:
            stop = int(np.searchsorted(users, users[stop - 1], side="right"))
        shard, start = examples[start:stop], stop
        first_user, last_user = shard.timeline.groups[[0, -1]]
        own_rows = {name: rows.of_users(first_user, last_user) for name, rows in tables.items()}
        columns = dict(zip(shard.table.schema.names, shard.table.columns, strict=True))
        table = pa.table(columns | compute_features(derivation, shard, own_rows))
        if view.is_sequence:
            order = view.order(table, shard.timeline.groups)
            yield Events(table.take(order), shard.timeline[order])
        else:
            yield Events(table, shard.timeline)


def compute_features(
    derivation: Derivation, examples: Events, tables: Mapping[str, Events]
) -> dict[str, Cells]:
    """Returns each feature, and any EVENTS. `tables` has all the rows of the examples' users."""
    logs = {f.table for f in derivation.readers if f.aggregate not in OF_NEWEST_ROW}
    lost = {name: derivation.lost if name in logs else [] for name in tables}
    tables = {name: _without_lost_time(events, lost[name]) for name, events in tables.items()}
    features_by_selection = defaultdict(list)
    has_value_masks = _HasValueMasks(tables)
    for feature in derivation.features:
        incomplete_column = None if has_value_masks.of(feature) is None else feature.column
        key = _Selection(
            feature.table,
            feature.where,
            feature.same,
            feature.delay,
            feature.match_case,
            incomplete_column,
        )
        features_by_selection[key].append(feature)

    def times_in(table: str) -> np.ndarray:
        have_times = derivation.tables[MAIN].time is not None
        now = example_times(tables[table].timeline, examples.timeline, have_times)
        return skip_periods(now, lost[table])

    def unit_of(table: str) -> float:
        return DAY if derivation.has_dates[table] else 1

    columns: dict[str, Cells] = {}
    for selection, features in features_by_selection.items():
        past = _Past(
            tables[selection.table],
            examples,
            times_in(selection.table),
            selection,
            has_value_masks.of(features[0]),
            spans=list({feature.span.name: feature.span for feature in features}.values()),
            unit=unit_of(selection.table),
            uses_line_order=derivation.uses_line_order,
        )
        columns |= {feature.name: past.compute(feature) for feature in features}
    columns = {feature.name: columns[feature.name] for feature in derivation.features}
    if sequence := derivation.events:
        log = sequence.table
        timeline = Timeline(examples.timeline.groups, times_in(log))
        columns[EVENTS] = compute_sequences(sequence, tables[log], timeline, unit_of(log))
    return columns


def _without_lost_time(log: Events, lost: Periods) -> Events:
    """Closes up the lost periods, in which every user would otherwise seem to have stayed away."""
    if not lost:
        return log
    groups, times = log.timeline.groups, log.timeline.times
    # A user's first row stays, so that they have a past.
    is_kept = ~is_within(times, lost) | (np.diff(groups, prepend=-1) != 0)
    timeline = Timeline(groups[is_kept], skip_periods(times[is_kept], lost))
    return Events(log.table.filter(is_kept), timeline)


def example_times(rows: Timeline, examples: Timeline, have_times: bool) -> np.ndarray:
    """An example without a time comes just after its user's last row, so all of them are past."""
    if have_times:
        return examples.times
    if not len(rows):
        return np.zeros(len(examples))
    last_rows = rows.rows_before(examples.groups, np.inf) - 1
    return np.nextafter(rows.times[last_rows], np.inf)


class _HasValueMasks:
    """Finds the rows in which a feature's column has a value, once for each column."""

    def __init__(self, tables: Mapping[str, Events]) -> None:
        self._tables = tables
        self._masks: dict[tuple[str, str], np.ndarray | None] = {}

    def of(self, feature: DerivedFeature) -> np.ndarray | None:
        """Returns None if the feature uses every row."""
        if feature.column is None or feature.aggregate in OF_NEWEST_ROW:
            return None
        key = (feature.table, feature.column)
        if key not in self._masks:
            events = self._tables[feature.table]
            if feature.aggregate in OF_CATEGORIES:
                has_value = events.categories(feature.column, feature.match_case).codes > 0
            else:
                has_value = np.isfinite(events.numbers(feature.column))
            self._masks[key] = None if has_value.all() else has_value
        return self._masks[key]


class _Past:
    """Holds, for each example and span, the range of selected rows from before the example."""

    def __init__(
        self,
        events: Events,
        examples: Events,
        now: np.ndarray,
        selection: _Selection,
        has_value: np.ndarray | None,
        spans: list[Span],
        unit: float,
        uses_line_order: bool,
    ) -> None:
        self._uses_line_order = uses_line_order
        self._match_case = selection.match_case
        self._events = events
        self._now = now
        self._unit = unit
        self._span_names = [span.name for span in spans]
        self._rows = _select_rows(events, selection, has_value)
        timeline = events.timeline
        if isinstance(self._rows, np.ndarray):
            timeline = timeline[self._rows]
        groups = examples.timeline.groups
        if selection.same:
            timeline, groups = self._group_by_category(timeline, examples, selection.same)
        self._timeline = timeline

        stop = timeline.rows_before(groups, now - selection.delay)
        starts = []
        for span in spans:
            start = timeline.rows_before(groups, now - span.length if span.duration else -np.inf)
            if span.rows:
                start = np.maximum(start, stop - span.rows)
                if not uses_line_order:  # Rows with the same time are all in, or all out.
                    start = timeline.first_tied_row(start)
            starts.append(np.minimum(start, stop))
        at_cutoffs = examples.timeline.at_cutoffs
        self._ranges = Ranges(np.array(starts), stop, len(timeline), independent=at_cutoffs)
        self._times = TimeAggregates(self._ranges, timeline, now, unit)
        self._numbers: dict[str, NumberAggregates] = {}
        self._categories: dict[str, CategoryAggregates] = {}

    def _group_by_category(
        self, timeline: Timeline, examples: Events, column: str
    ) -> tuple[Timeline, np.ndarray]:
        """Makes each user's rows of one category a group. Returns the examples' groups too."""
        categories = self._events.categories(column, self._match_case)
        slots = categories.count + 2  # an example whose code is -1 gets an empty group
        groups = timeline.groups.astype(np.int64) * slots + categories.codes[self._rows]
        order = np.argsort(groups, kind="stable")
        self._rows = np.arange(len(self._events))[self._rows][order]
        example_codes = categories.codes_of(as_labels(examples.table[column]))
        example_groups = examples.timeline.groups.astype(np.int64) * slots + example_codes
        return Timeline(groups, timeline.times)[order], example_groups

    def compute(self, feature: DerivedFeature) -> Cells:
        column = feature.column or ""
        if feature.aggregate == "newest":
            return self._newest(column)
        if feature.aggregate == "age":
            age = (self._now - as_numbers(self._newest(column))) / self._unit
            return _with_nulls(np.where(age < 0, np.nan, age) if feature.hides_future else age)
        if feature.aggregate == "share":
            code = self._events.categories(column, self._match_case).code_of(feature.category or "")
            by_span = self._of_categories(column).share(code)
        elif feature.aggregate == "distinct":
            by_span = self._of_categories(column).distinct
        elif feature.aggregate in OF_NUMBERS:
            by_span = getattr(self._of_numbers(column), feature.aggregate)
        else:
            by_span = getattr(self._times, feature.aggregate)
        return _with_nulls(by_span[self._span_names.index(feature.span.name)])

    def _newest(self, column: str) -> Cells:
        """A value is missing where several rows are the newest, and they disagree."""
        rows = self._ranges.stop - 1
        is_missing = self._ranges.count[self._span_names.index("")] == 0
        is_missing |= np.r_[self._events.is_ambiguous(column), False][rows]
        return self._events.table[column].take(pa.array(rows, mask=is_missing))

    def _of_numbers(self, column: str) -> NumberAggregates:
        if column not in self._numbers:
            values = self._events.numbers(column)[self._rows]
            self._numbers[column] = NumberAggregates(
                self._ranges, self._timeline, values, self._uses_line_order
            )
        return self._numbers[column]

    def _of_categories(self, column: str) -> CategoryAggregates:
        if column not in self._categories:
            codes = self._events.categories(column, self._match_case).codes[self._rows]
            self._categories[column] = CategoryAggregates(self._ranges, codes)
        return self._categories[column]


def _select_rows(
    events: Events, selection: _Selection, has_value: np.ndarray | None
) -> np.ndarray | slice:
    if selection.where is None:
        return slice(None) if has_value is None else np.flatnonzero(has_value)
    column, label = selection.where
    rows = np.flatnonzero(events.categories(column, selection.match_case).is_among([label]))
    return rows if has_value is None else rows[has_value[rows]]


def _with_nulls(values: np.ndarray) -> pa.Array:
    return pa.array(values, from_pandas=True)  # which turns NaN into null
