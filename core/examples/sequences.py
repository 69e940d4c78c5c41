"""Gives each example its user's newest events, as a list of steps in the column EVENTS.

A step is one row of a log or, with a bucket, the rows that lie in one stretch of time before the
example. The list stays with its example wherever that goes, so a long history is cut only here.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..io.column_types.cells import as_labels, by_label
from ..spec.durations import parse_duration
from .definitions import OF_NUMBERS, DerivedFeature, EventSequence
from .events import Events, Timeline

_BLOCKS = 4


class _Ranges(NamedTuple):
    """Each step's range of a log's rows, as [examples, length]."""

    starts: np.ndarray
    stops: np.ndarray
    is_real: np.ndarray  # false for the padding
    middle_ages: np.ndarray | float = 0.0  # of the buckets, for those without a row


def compute_sequences(
    sequence: EventSequence, log: Events, examples: Timeline, unit: float
) -> pa.ListArray:
    """Returns each example's steps, oldest first. Ages and gaps are multiples of `unit`."""
    if not sequence.bucket:
        log = _with_ties_in_order(log, sequence.fields)
        ranges = _single_rows(log.timeline, examples, sequence)
    elif sequence.keeps_empty:
        ranges = _buckets(log.timeline, examples, sequence)
    else:
        ranges = _buckets_with_rows(log.timeline, examples, sequence)
    steps = _Steps(log, examples, ranges, unit, sequence.start or 0.0)
    arrays = [steps.compute(field, is_bucket=bool(sequence.bucket)) for field in sequence.fields]
    values = pa.StructArray.from_arrays(arrays, [field.name for field in sequence.fields])
    return pa.ListArray.from_arrays(np.r_[0, steps.counts.cumsum()].astype(np.int32), values)


def _single_rows(log: Timeline, examples: Timeline, sequence: EventSequence) -> _Ranges:
    first = log.rows_before(examples.groups, -np.inf)[:, None]
    stop = log.rows_before(examples.groups, examples.times)[:, None]
    edges = stop + np.arange(-sequence.length, 1)
    starts = edges[:, :-1]
    is_real = (starts >= first) & _is_kept(sequence, starts - first, starts[:, :1] > first)
    return _Ranges(starts, edges[:, 1:], is_real)


def _buckets(log: Timeline, examples: Timeline, sequence: EventSequence) -> _Ranges:
    """Buckets count back from the example, as far as the user's first row."""
    bucket, users = parse_duration(sequence.bucket or 0), examples.groups
    first = log.rows_before(users, -np.inf)[:, None]
    ages = bucket * np.arange(sequence.length, -1, -1)
    times = examples.times[:, None] - ages
    edges = log.rows_before(users.repeat(len(ages)), times.ravel()).reshape(times.shape)
    numbers = np.floor(times[:, :1] / bucket) + np.arange(sequence.length)
    is_real = (edges[:, 1:] > first) & _is_kept(sequence, numbers, edges[:, :1] > first)
    return _Ranges(edges[:, :-1], edges[:, 1:], is_real, middle_ages=ages[1:] + bucket / 2)


def _is_kept(sequence: EventSequence, numbers: np.ndarray, is_cut: np.ndarray) -> np.ndarray:
    """Begins a history that is cut at a step whose number is a multiple of a block's size.

    The next examples then begin with the same step, and can share a pass of the encoder.
    """
    size = max(sequence.length // _BLOCKS, 1) if sequence.drops_blocks else 1
    return ~is_cut | (numbers >= -(-numbers[:, :1] // size) * size)


def _buckets_with_rows(log: Timeline, examples: Timeline, sequence: EventSequence) -> _Ranges:
    """Skips the empty buckets, as some stored models do."""
    length, bucket = sequence.length, parse_duration(sequence.bucket or 0)
    users, now = examples.groups, examples.times
    first = log.rows_before(users, -np.inf)
    edges = np.repeat(log.rows_before(users, now)[:, None], length + 1, axis=1)
    for step in reversed(range(length)):
        edges[:, step] = edges[:, step + 1]
        has_more = np.flatnonzero(edges[:, step] > first)
        newest = log.times[edges[has_more, step] - 1]
        begins = now[has_more] - np.ceil((now[has_more] - newest) / bucket) * bucket
        # Rounding must not leave the newest row out of its own bucket.
        edges[has_more, step] = log.rows_before(users[has_more], np.minimum(begins, newest))
    return _Ranges(edges[:, :-1], edges[:, 1:], np.diff(edges) > 0)


def _with_ties_in_order(log: Events, fields: list[DerivedFeature]) -> Events:
    """Sorts rows with the same user and time by their values, so that their lines do not matter."""
    if not log.timeline.has_ties:
        return log
    keys: dict[tuple[str, bool], np.ndarray] = {}
    # A label that is not known yet must not decide the order of the values that are.
    for field in sorted(fields, key=lambda field: field.delay):
        if field.where and (field.where[0], False) not in keys:
            keys[field.where[0], False] = _label_ranks(log, field.where[0])
        is_number = field.aggregate in OF_NUMBERS
        if field.column and (field.column, is_number) not in keys:
            read = _finite_numbers if is_number else _label_ranks
            keys[field.column, is_number] = read(log, field.column)
    instants = log.timeline.first_tied_row(np.arange(len(log)))
    return Events(log.table.take(np.lexsort([*reversed(keys.values()), instants])), log.timeline)


def _label_ranks(log: Events, column: str) -> np.ndarray:
    ranks = by_label(log.table[column], lambda labels: pc.rank(labels, tiebreaker="dense"))
    return ranks.to_numpy()


def _finite_numbers(log: Events, column: str) -> np.ndarray:
    numbers = log.numbers(column)
    return np.where(np.isfinite(numbers), numbers, np.nan)


class _Steps:
    """Holds the steps of all examples, one after another. Each is a range of the log's rows."""

    def __init__(
        self, log: Events, examples: Timeline, ranges: _Ranges, unit: float, log_start: float
    ) -> None:
        self._log = log
        self._examples = examples
        self.counts = ranges.is_real.sum(1)
        self._starts = ranges.starts[ranges.is_real]
        self._stops = ranges.stops[ranges.is_real]
        self._middle_ages = (ranges.middle_ages * ranges.is_real)[ranges.is_real]
        self._unit = unit
        self._log_start = log_start
        newest_times = log.timeline.times[self._stops - 1]
        self._times = np.where(self._stops > self._starts, newest_times, np.nan)

    def compute(self, field: DerivedFeature, is_bucket: bool) -> pa.Array:
        if field.aggregate == "newest":
            return self._newest_labels(field, is_bucket)
        if field.aggregate == "recency":
            ages = np.repeat(self._examples.times, self.counts) - self._times
            values = np.where(np.isnan(ages), self._middle_ages, ages) / self._unit
        elif field.aggregate == "tenure":
            values = (self._times - self._log_start) / self._unit
        elif field.aggregate == "gap_last":
            values = self._gaps() / self._unit
        else:
            values = self._totals(field)
        with np.errstate(over="ignore"):  # an infinite value counts as missing
            return pa.array(values.astype(np.float32), from_pandas=True)

    def _gaps(self) -> np.ndarray:
        timeline, starts = self._log.timeline, self._starts
        gaps = self._times - timeline.times[starts - 1]
        first_rows = timeline.first_of_group(np.arange(len(timeline)))
        return np.where(starts > first_rows[self._stops - 1], gaps, np.nan)

    def _known_stops(self, delay: float) -> np.ndarray:
        """Returns the ends of the steps without the rows whose labels have not settled."""
        if not delay:
            return self._stops
        examples = self._examples
        known = self._log.timeline.rows_before(examples.groups, examples.times - delay)
        return np.clip(np.repeat(known, self.counts), self._starts, self._stops)

    def _newest_labels(self, field: DerivedFeature, is_bucket: bool) -> pa.Array:
        assert field.column
        stops = self._known_stops(field.delay)
        is_missing = stops == self._starts
        if is_bucket:
            is_missing |= self._log.is_ambiguous(field.column)[stops - 1]
        labels = as_labels(self._log.table[field.column].combine_chunks())
        return labels.take(pa.array(stops - 1, mask=is_missing))

    def _totals(self, field: DerivedFeature) -> np.ndarray:
        """Returns each step's count, sum or mean of the rows that the field selects."""
        log = self._log
        is_selected = np.ones(len(log), bool)
        if field.where:
            column, label = field.where
            is_selected = log.categories(column, field.match_case).is_among([label])
        if field.column:
            is_selected &= np.isfinite(log.numbers(field.column))
        selected_before = np.r_[0, is_selected.cumsum()]
        starts = selected_before[self._starts]
        stops = selected_before[self._known_stops(field.delay)]
        counts = stops - starts
        if not field.column:
            return counts
        # A running total would be quicker, but would carry the rounding errors of other rows.
        has_rows = counts > 0
        edges = np.column_stack([starts[has_rows], stops[has_rows]]).ravel()
        sums = np.full(len(counts), np.nan)
        sums[has_rows] = np.add.reduceat(np.r_[log.numbers(field.column)[is_selected], 0], edges)[
            ::2
        ]
        return sums if field.aggregate == "sum" else sums / np.maximum(counts, 1)
