"""Computes each aggregate over ranges of rows. All results have the shape [spans, examples]."""

from functools import cached_property

import numpy as np

from .events import Timeline
from .ranges import Ranges

SECONDS_PER_DAY = 86_400


def _divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)


class TimeAggregates:
    """Describes when the rows happened. Lengths of time are given in multiples of `unit`."""

    def __init__(self, ranges: Ranges, rows: Timeline, now: np.ndarray, unit: float) -> None:
        self._ranges = ranges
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
        days = np.floor(self._times / self._unit)
        day_changes = np.r_[0, np.cumsum(days[1:] != days[:-1])]
        changes_within = self._ranges.last(day_changes) - self._ranges.first(day_changes)
        return np.nan_to_num(changes_within + 1)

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
        but_last = Ranges(np.minimum(ranges.start, stop), stop, len(self._times))
        longest = but_last.reduce(np.maximum, np.diff(self._times), 0)
        return np.where(ranges.count > 1, longest / self._unit, np.nan)

    @cached_property
    def gap_last(self) -> np.ndarray:
        """Is the time between the last two different times."""
        ranges, times = self._ranges, self._times
        is_new_time = np.diff(times, prepend=np.nan) != 0
        first_at_time = np.maximum.accumulate(np.where(is_new_time, np.arange(len(times)), 0))
        row_before = np.nan_to_num(ranges.last(first_at_time)).astype(np.int64) - 1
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
        positions = np.arange(len(self._rows), dtype=np.float64) - self._rows.first_row_of_group
        mean_position = self._ranges.first(positions) + (count - 1) / 2
        offsets = self._ordered_values - self._values[self._rows.first_row_of_group]
        products = self._ranges.reduce(np.add, positions * offsets, 0)
        covariance = products - mean_position * self._offset_sum
        rise = _divide(12 * covariance, count * (count + 1.0))
        return self._zero_if_constant(np.where(count > 1, rise, np.nan))

    @cached_property
    def _offsets(self) -> np.ndarray:
        """Offsets from the group's first value keep squares accurate when the values are large."""
        return self._values - self._values[self._rows.first_row_of_group]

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
        self._shares: dict[int, np.ndarray] = {}

    @cached_property
    def distinct(self) -> np.ndarray:
        return self._ranges.count_distinct(self._codes)

    def share(self, code: int) -> np.ndarray:
        if code not in self._shares:
            ranges = self._ranges
            matches_before = np.zeros(len(self._codes) + 1, np.int32)
            np.cumsum(self._codes == code, out=matches_before[1:])
            matches = matches_before[ranges.stop] - matches_before[ranges.start]
            self._shares[code] = _divide(matches, ranges.count)
        return self._shares[code]
