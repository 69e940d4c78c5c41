"""Computes each aggregate over ranges of rows. All results have the shape [spans, examples]."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .events import Timeline, is_new_value

_LONGEST_SHORT_RANGE = 2048
_ROWS_PER_LOOKUP = 8  # To look into a word of bits costs about as much as a pass over these rows.
_LOW_BITS = np.array([(1 << count) - 1 for count in range(64)], np.uint64)
_FEW_CATEGORIES = 8


class _Level(NamedTuple):
    """Lists the ranges that include a run of `width` segments, and where that run starts."""

    width: int
    ranges: np.ndarray
    first_segments: np.ndarray


class Ranges:
    """Holds the ranges `start <= row < stop`, with a start for each span and example.

    It aggregates them all at once, in nearly linear time. A running total would be simpler, but its
    rounding would carry rows outside a range into the result. Here the array is cut wherever a
    range starts or stops, each segment is reduced once, and a range is put together from runs of
    1, 2, 4, ... segments that lie wholly inside it.

    A sum's last digit then depends on where the other ranges cut the array. It does not for ranges
    that are `independent`, as those of cut-offs must be, because a later run computes only the new.
    """

    def __init__(
        self, start: np.ndarray, stop: np.ndarray, n_rows: int, independent: bool = False
    ) -> None:
        self.independent = independent
        self.start = start  # [spans, examples]
        self.stop = stop  # [examples]
        self.count = stop - start
        self._n_rows = n_rows

    def reduce(self, operation: np.ufunc, values: np.ndarray, empty: float) -> np.ndarray:
        """Returns [spans, examples]. `empty` is the operation's result for no rows."""
        if self.independent and (operation is np.add or self.count.sum() <= 4 * self._n_rows):
            return self._reduce_each(operation, values, empty)
        boundaries, levels = self._plan
        results = np.full(self.start.size, empty, np.float64)
        if levels:
            runs = operation.reduceat(values[: boundaries[-1]], boundaries[:-1], dtype=np.float64)
            for width, ranges, first_segments in levels:
                results[ranges] = operation(results[ranges], runs[first_segments])
                runs = operation(runs[:-width], runs[width:])
        return results.reshape(self.start.shape)

    def _reduce_each(self, operation: np.ufunc, values: np.ndarray, empty: float) -> np.ndarray:
        """Reduces a short range directly, and a long one from runs of 1, 2, 4, ... rows."""
        results = np.full(self.start.size, empty, np.float64)
        short, edges, long = self._by_length
        if len(short):
            padded = np.append(values, 0.0)  # An edge may lie at the end.
            results[short] = operation.reduceat(padded, edges)[::2]
        runs, width = values, 1
        next_rows, lengths = self.start.ravel()[long], self.count.ravel()[long]
        while width <= lengths.max(initial=0):
            has_run = np.flatnonzero(lengths & width)
            results[long[has_run]] = operation(results[long[has_run]], runs[next_rows[has_run]])
            next_rows[has_run] += width
            runs, width = operation(runs[:-width], runs[width:], dtype=np.float64), 2 * width
        return results.reshape(self.start.shape)

    @cached_property
    def _by_length(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the short ranges, each one's start and stop in turn, and the long ranges."""
        counts = self.count.ravel()
        is_short = (self.count > 0) & (self.count <= _LONGEST_SHORT_RANGE)
        # `reduceat` also reduces the rows between two ranges. In the order of examples, it passes
        # over those once, and not once for each span.
        examples, spans = np.nonzero(is_short.T)
        short = spans * len(self.stop) + examples
        starts = self.start.ravel()[short]
        edges = np.column_stack([starts, starts + counts[short]]).ravel()
        return short, edges, np.flatnonzero(counts > _LONGEST_SHORT_RANGE)

    def first(self, values: np.ndarray) -> np.ndarray:
        return self.pick(values, self.start)

    def last(self, values: np.ndarray) -> np.ndarray:
        return self.pick(values, self.stop - 1)

    def pick(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Returns the values at `rows`, with NaN for each empty range."""
        if not len(values):
            return np.full(self.start.shape, np.nan)
        return np.where(self.count > 0, values.take(rows, mode="clip"), np.nan)

    def count_matches(self, is_match: np.ndarray) -> np.ndarray:
        if self.count.size < len(is_match) // _ROWS_PER_LOOKUP:
            return _count_by_words(is_match, self.start, self.stop)
        matches_before = np.zeros(len(is_match) + 1, np.int32)
        np.cumsum(is_match, out=matches_before[1:])
        return matches_before[self.stop] - matches_before[self.start]

    def count_distinct(self, codes: np.ndarray) -> np.ndarray:
        """Counts the different codes in each range. Starts and stops must not decrease.

        A row counts for the consecutive ranges that hold it but not the last row with its code.
        """
        order = np.argsort(codes, kind="stable")
        sorted_codes = codes[order]
        previous_row = np.full(len(codes), -1)
        previous_row[order[1:]] = np.where(sorted_codes[1:] == sorted_codes[:-1], order[:-1], -1)

        first_holding = self._count_up_to_each_row(self.stop)[:-1]
        counts = np.zeros(self.start.shape)
        for span, start in enumerate(self.start):
            first_past = self._count_up_to_each_row(start)
            first_past[-1] = 0  # for the rows whose previous row is -1
            end = first_past[:-1]
            begin = np.minimum(np.maximum(first_holding, first_past[previous_row]), end)
            size = len(start) + 1
            changes = np.bincount(begin, minlength=size) - np.bincount(end, minlength=size)
            counts[span] = changes.cumsum()[:-1]
        return counts

    def _count_up_to_each_row(self, positions: np.ndarray) -> np.ndarray:
        """Counts the ascending positions that are at or before each row, and one row more."""
        lengths = np.diff(positions, prepend=0, append=self._n_rows + 1)
        return np.repeat(np.arange(len(positions) + 1), lengths)

    @cached_property
    def _plan(self) -> tuple[np.ndarray, list[_Level]]:
        is_boundary = np.zeros(self._n_rows + 1, bool)
        is_boundary[self.start] = True
        is_boundary[self.stop] = True
        boundaries = np.flatnonzero(is_boundary)
        segment_at = np.empty(self._n_rows + 1, np.int64)
        segment_at[boundaries] = np.arange(len(boundaries))
        lengths = (segment_at[self.stop] - segment_at[self.start]).ravel()
        next_segments = segment_at[self.start].ravel()
        levels = []
        for bit in range(int(lengths.max(initial=0)).bit_length()):
            width = 1 << bit
            ranges = np.flatnonzero(lengths & width)
            levels.append(_Level(width, ranges, next_segments[ranges]))
            next_segments[ranges] += width
        return boundaries, levels


def _count_by_words(is_match: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Keeps a running count only for each word of 64 rows, and counts the bits within a word."""
    bits = np.packbits(is_match, bitorder="little")
    words = np.append(bits, np.zeros(8 - len(bits) % 8, np.uint8)).view("<u8")
    counts = np.bitwise_count(words)
    before_word = counts.cumsum(dtype=np.int64) - counts

    def matches_before(rows: np.ndarray) -> np.ndarray:
        return before_word[rows >> 6] + np.bitwise_count(words[rows >> 6] & _LOW_BITS[rows & 63])

    return matches_before(stop) - matches_before(start)


def _divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)


class TimeAggregates:
    """Describes when the rows happened. Lengths of time are given in multiples of `unit`."""

    def __init__(self, ranges: Ranges, rows: Timeline, now: np.ndarray, unit: float) -> None:
        self._ranges = ranges
        self._rows = rows
        self._times = rows.times
        self._now = now
        self._unit = unit

    @cached_property
    def count(self) -> np.ndarray:
        return self._ranges.count.astype(np.float64)

    @cached_property
    def recency(self) -> np.ndarray:
        return (self._now - self._ranges.last(self._times)) / self._unit

    @cached_property
    def tenure(self) -> np.ndarray:
        return (self._now - self._ranges.first(self._times)) / self._unit

    @cached_property
    def active_days(self) -> np.ndarray:
        """Counts the different days in UTC, or the different whole units of a plain number."""
        is_new_day = is_new_value(np.floor(self._times / self._unit))
        # A range's first row counts even if its day began before.
        began_before = self._ranges.first(is_new_day) == 0
        return np.add(self._ranges.count_matches(is_new_day), began_before, dtype=np.float64)

    @cached_property
    def gap_mean(self) -> np.ndarray:
        """Is the mean time between active days, so that the lines of one order are no gaps."""
        duration = self._ranges.last(self._times) - self._ranges.first(self._times)
        return _divide(duration / self._unit, self.active_days - 1)

    @cached_property
    def gap_max(self) -> np.ndarray:
        ranges = self._ranges
        # The gap after a range's last row would tell when the next row comes.
        stop = np.maximum(ranges.stop - 1, 0)
        but_last = Ranges(
            np.minimum(ranges.start, stop), stop, len(self._times), ranges.independent
        )
        longest = but_last.reduce(np.maximum, np.diff(self._times), 0)
        return np.where(ranges.count > 1, longest / self._unit, np.nan)

    @cached_property
    def gap_last(self) -> np.ndarray:
        """Is the time between the last two different times."""
        ranges, times = self._ranges, self._times
        row_before = self._rows.first_tied_row(ranges.stop - 1) - 1
        gap = (ranges.last(times) - ranges.pick(times, row_before)) / self._unit
        return np.where(row_before >= ranges.start, gap, np.nan)


class NumberAggregates:
    """Describes a column of numbers, none of which is missing.

    Rows with the same time have no order, so `first`, `last` and `trend` see their mean, unless
    `uses_line_order`.
    """

    def __init__(
        self, ranges: Ranges, rows: Timeline, values: np.ndarray, uses_line_order: bool = False
    ) -> None:
        self._uses_line_order = uses_line_order
        self._ranges = ranges
        self._rows = rows
        self._values = values

    @cached_property
    def sum(self) -> np.ndarray:
        return self._ranges.reduce(np.add, self._values, 0)

    @cached_property
    def mean(self) -> np.ndarray:
        return _divide(self.sum, self._ranges.count)

    @cached_property
    def min(self) -> np.ndarray:
        smallest = self._ranges.reduce(np.minimum, self._values, np.inf)
        return np.where(self._ranges.count > 0, smallest, np.nan)

    @cached_property
    def max(self) -> np.ndarray:
        largest = self._ranges.reduce(np.maximum, self._values, -np.inf)
        return np.where(self._ranges.count > 0, largest, np.nan)

    @cached_property
    def first(self) -> np.ndarray:
        return self._ranges.first(self._ordered_values)

    @cached_property
    def last(self) -> np.ndarray:
        return self._ranges.last(self._ordered_values)

    @cached_property
    def std(self) -> np.ndarray:
        count = self._ranges.count
        squares = self._ranges.reduce(np.add, self._offsets**2, 0)
        deviations = np.maximum(squares - _divide(self._offset_sum**2, count), 0)
        return self._zero_if_constant(np.sqrt(_divide(deviations, count - 1)))

    @cached_property
    def trend(self) -> np.ndarray:
        """Is the rise from the first row to the last of a least-squares line through the values."""
        count = self._ranges.count
        positions = np.arange(len(self._rows), dtype=np.float64)
        positions -= self._rows.first_of_group(positions)
        mean_position = self._ranges.first(positions) + (count - 1) / 2
        offsets = self._ordered_values - self._rows.first_of_group(self._values)
        products = self._ranges.reduce(np.add, positions * offsets, 0)
        covariance = products - mean_position * self._offset_sum
        rise = _divide(12 * covariance, count * (count + 1.0))
        return self._zero_if_constant(np.where(count > 1, rise, np.nan))

    @cached_property
    def _offsets(self) -> np.ndarray:
        """Offsets from the group's first value keep squares accurate when the values are large."""
        return self._values - self._rows.first_of_group(self._values)

    @cached_property
    def _offset_sum(self) -> np.ndarray:
        return self._ranges.reduce(np.add, self._offsets, 0)

    @cached_property
    def _ordered_values(self) -> np.ndarray:
        return self._values if self._uses_line_order else self._rows.average_ties(self._values)

    def _zero_if_constant(self, results: np.ndarray) -> np.ndarray:
        """Removes what rounding leaves where all the values are equal."""
        return np.where((self.min == self.max) & (self._ranges.count > 1), 0, results)


class CategoryAggregates:
    """Describes a column of categories, none of which is missing."""

    def __init__(self, ranges: Ranges, codes: np.ndarray) -> None:
        self._ranges = ranges
        self._codes = codes
        self._matches: dict[int, np.ndarray] = {}

    @cached_property
    def distinct(self) -> np.ndarray:
        last_code = int(self._codes.max(initial=0))
        if last_code > _FEW_CATEGORIES:
            return self._ranges.count_distinct(self._codes)
        counts = np.zeros(self._ranges.start.shape)
        for code in range(int(self._codes.min(initial=last_code)), last_code + 1):
            counts += self._count(code) > 0
        return counts

    def share(self, code: int) -> np.ndarray:
        return _divide(self._count(code), self._ranges.count)

    def _count(self, code: int) -> np.ndarray:
        if code not in self._matches:
            self._matches[code] = self._ranges.count_matches(self._codes == code)
        return self._matches[code]
