"""Summarises a column of numbers, one chunk at a time and in constant memory."""

from functools import lru_cache
from typing import Any

import numpy as np

from ..io.stats import QUANTILE_LEVELS, ColumnStats

_BLOCK_SIZE = 1 << 15  # this many float64 values fit in the processor's cache
_SKETCH_SIZE = 1 << 13
_SAMPLE_STRIDE = 5  # the sketch keeps every fifth value of a large chunk's sorted sample


class NumberSummary:
    """Tracks a column's moments and quantiles. Summaries of different rows can be merged.

    The moments are exact. The quantiles come from a sketch of weighted points, so they are exact
    for up to `_SKETCH_SIZE` values and are estimated for more.
    """

    def __init__(self) -> None:
        self.count = 0
        self.missing = 0
        self.min = np.inf
        self.max = -np.inf
        # The mean is `_origin + _offset`, where the origin is a value of the column. Otherwise
        # the rounding of a large mean, such as 1.4e9, would leak into the variance at every merge.
        self._origin = 0.0
        self._offset = 0.0
        self._squares = 0.0  # the sum of squared deviations from the mean
        self._points: list[np.ndarray] = []
        self._weights: list[np.ndarray] = []

    def add(self, values: np.ndarray) -> None:
        """Adds a chunk of values. NaN and infinite values count as missing."""
        if not len(values):
            return
        low, high = values.min(), values.max()
        if not (np.isfinite(low) and np.isfinite(high)):
            finite = values[np.isfinite(values)]
            self.missing += len(values) - len(finite)
            self.add(finite)
            return
        self.min = min(self.min, float(low))
        self.max = max(self.max, float(high))
        for start in range(0, len(values), _BLOCK_SIZE):
            self._add_block_moments(values[start : start + _BLOCK_SIZE])

        sample = values
        if len(values) > _SKETCH_SIZE:
            sample = np.sort(values[_stratified_sample(len(values))])
            sample = sample[_SAMPLE_STRIDE // 2 :: _SAMPLE_STRIDE]
        weights = np.full(len(sample), len(values) / len(sample))
        self._extend_sketch([sample.astype(np.float64)], [weights])

    def merge(self, other: "NumberSummary") -> None:
        self.missing += other.missing
        if other.count:
            self.min = min(self.min, other.min)
            self.max = max(self.max, other.max)
            self._merge_moments(other.count, other._origin, other._offset, other._squares)
            self._extend_sketch(other._points, other._weights)

    def state(self) -> dict[str, Any]:
        """Returns the values from which `restore` rebuilds this summary in another pod or run."""
        sketch = {"_points": self._points, "_weights": self._weights}
        return vars(self) | {name: np.concatenate([[], *arrays]) for name, arrays in sketch.items()}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._points, self._weights = [state["_points"]], [state["_weights"]]

    def compress(self, max_points: int = _SKETCH_SIZE) -> None:
        """Replaces a sketch of more than `max_points` with one of evenly spaced quantiles."""
        if sum(map(len, self._points)) > max_points:
            self._points = [self._quantiles((np.arange(_SKETCH_SIZE) + 0.5) / _SKETCH_SIZE)]
            self._weights = [np.full(_SKETCH_SIZE, self.count / _SKETCH_SIZE)]

    def result(self) -> ColumnStats:
        if not self.count:
            return ColumnStats(count=0, missing=self.missing)
        inner_quantiles = self._quantiles(np.array(QUANTILE_LEVELS[1:-1])).tolist()
        return ColumnStats(
            count=self.count,
            missing=self.missing,
            mean=self._origin + self._offset,
            std=(self._squares / (self.count - 1)) ** 0.5 if self.count > 1 else None,
            min=self.min,
            max=self.max,
            quantiles=[self.min, *inner_quantiles, self.max],
        )

    def _add_block_moments(self, block: np.ndarray) -> None:
        # Measured from one of its own values, a block this short loses at most 1e-11 to rounding.
        origin = float(block[0])
        shifted = np.subtract(block, origin, dtype=np.float64)
        total = float(np.einsum("i->", shifted))
        total_of_squares = float(np.einsum("i,i", shifted, shifted))
        offset = total / len(block)
        self._merge_moments(len(block), origin, offset, max(total_of_squares - total * offset, 0.0))

    def _merge_moments(self, count: int, origin: float, offset: float, squares: float) -> None:
        """Merges in the moments of other values, with Chan, Golub and LeVeque's update."""
        if not self.count:
            self._origin = origin
        delta = (origin - self._origin) + (offset - self._offset)
        share = count / (self.count + count)
        self._squares += squares + delta * delta * self.count * share
        self._offset += delta * share
        self.count += count

    def _extend_sketch(self, points: list[np.ndarray], weights: list[np.ndarray]) -> None:
        """Adds weighted points, and compresses the sketch once it has grown too large."""
        self._points += points
        self._weights += weights
        self.compress(max_points=16 * _SKETCH_SIZE)

    def _quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Returns, for each level, the smallest point with at least that share at or below it."""
        points = np.concatenate(self._points)
        order = np.argsort(points)
        cumulative_weights = np.concatenate(self._weights)[order].cumsum()
        thresholds = levels * cumulative_weights[-1] * (1 - 1e-12)  # allows for rounding
        return points[order[np.searchsorted(cumulative_weights, thresholds)]]


@lru_cache(8)
def _stratified_sample(n_rows: int) -> np.ndarray:
    """Returns one random row from each of `_SKETCH_SIZE` equal ranges of rows.

    A fixed stride would miss values that repeat periodically.
    """
    jitter = np.random.default_rng(n_rows).random(_SKETCH_SIZE)
    positions = (np.arange(_SKETCH_SIZE) + jitter) * (n_rows / _SKETCH_SIZE)
    return positions.astype(np.int64).clip(max=n_rows - 1)
