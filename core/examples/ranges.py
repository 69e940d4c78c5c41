"""Aggregates many overlapping ranges of an array at once, in time that is nearly linear.

A running total would be simpler, but its rounding would carry rows outside a range into the
result. Here the array is cut wherever a range starts or stops, each segment is reduced once, and
a range is put together from runs of 1, 2, 4, ... segments that lie wholly inside it.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np


class _Level(NamedTuple):
    """Lists the ranges that include a run of `width` segments, and where that run starts."""

    width: int
    ranges: np.ndarray
    first_segments: np.ndarray


class Ranges:
    """Holds the ranges `start <= row < stop`, with a start for each span and example."""

    def __init__(self, start: np.ndarray, stop: np.ndarray, n_rows: int) -> None:
        self.start = start  # [spans, examples]
        self.stop = stop  # [examples]
        self.count = stop - start
        self._n_rows = n_rows

    def reduce(self, operation: np.ufunc, values: np.ndarray, empty: float) -> np.ndarray:
        """Returns [spans, examples]. `empty` is the operation's result for no rows."""
        boundaries, levels = self._plan
        results = np.full(self.start.size, empty, np.float64)
        if levels:
            runs = operation.reduceat(values[: boundaries[-1]], boundaries[:-1], dtype=np.float64)
            for width, ranges, first_segments in levels:
                results[ranges] = operation(results[ranges], runs[first_segments])
                runs = operation(runs[:-width], runs[width:])
        return results.reshape(self.start.shape)

    def first(self, values: np.ndarray) -> np.ndarray:
        return self.pick(values, self.start)

    def last(self, values: np.ndarray) -> np.ndarray:
        return self.pick(values, self.stop - 1)

    def pick(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Returns the values at `rows`, with NaN for each empty range."""
        if not len(values):
            return np.full(self.start.shape, np.nan)
        return np.where(self.count > 0, values.take(rows, mode="clip"), np.nan)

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
