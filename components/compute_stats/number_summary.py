"""A mergeable summary of a column of numbers, in constant memory."""

from functools import lru_cache
from typing import Any

import numpy as np

from ...core.features.stats import QUANTILE_LEVELS, ColumnStats

_BLOCK = 1 << 15  # float64 values that stay in the processor's cache
_POINTS = 1 << 13  # the size of the quantile sketch
_THINNING = 5


class NumberSummary:
    """Moments are exact. Quantiles are exact up to _POINTS values, and estimated beyond."""

    def __init__(self) -> None:
        self.count = self.missing = 0
        self.min, self.max = np.inf, -np.inf
        # The mean is kept as an offset from a value of the column, or its rounding near 1.4e9
        # would leak into the variance at every merge.
        self._origin = self._offset = self._squares = 0.0
        self._points: list[np.ndarray] = []
        self._weights: list[np.ndarray] = []

    def add(self, values: np.ndarray) -> None:
        if not len(values):
            return
        low, high = values.min(), values.max()
        if not (np.isfinite(low) and np.isfinite(high)):
            finite = values[np.isfinite(values)]
            self.missing += len(values) - len(finite)
            return self.add(finite)
        self.min, self.max = min(self.min, float(low)), max(self.max, float(high))
        for start in range(0, len(values), _BLOCK):
            origin = float(values[start])
            block = np.subtract(values[start : start + _BLOCK], origin, dtype=np.float64)
            # Measured from one of its own values, a block this short loses at most 1e-11.
            total, squares = float(np.einsum("i->", block)), float(np.einsum("i,i", block, block))
            offset = total / len(block)
            self._combine(len(block), origin, offset, max(squares - total * offset, 0.0))
        sample = values
        if len(values) > _POINTS:
            sample = np.sort(values[_sample_rows(len(values))])[_THINNING // 2 :: _THINNING]
        self._keep([sample.astype(np.float64)], [np.full(len(sample), len(values) / len(sample))])

    def merge(self, other: "NumberSummary") -> None:
        self.missing += other.missing
        if other.count:
            self.min, self.max = min(self.min, other.min), max(self.max, other.max)
            self._combine(other.count, other._origin, other._offset, other._squares)
            self._keep(other._points, other._weights)

    def state(self) -> dict[str, Any]:
        return dict(vars(self))

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._points, self._weights = ([*map(np.array, state[k])] for k in ("_points", "_weights"))

    def _combine(self, count: int, origin: float, offset: float, squares: float) -> None:
        """Chan, Golub and LeVeque's update."""
        if not self.count:
            self._origin = origin
        gap = (origin - self._origin) + (offset - self._offset)
        share = count / (self.count + count)
        self._squares += squares + gap * gap * self.count * share
        self._offset += gap * share
        self.count += count

    def _keep(self, points: list[np.ndarray], weights: list[np.ndarray]) -> None:
        self._points += points
        self._weights += weights
        if sum(map(len, self._points)) > 16 * _POINTS:
            self._points = [self._quantiles((np.arange(_POINTS) + 0.5) / _POINTS)]
            self._weights = [np.full(_POINTS, self.count / _POINTS)]

    def _quantiles(self, levels: np.ndarray) -> np.ndarray:
        """The smallest value with at least that share at or below it."""
        points = np.concatenate(self._points)
        order = np.argsort(points)
        below = np.concatenate(self._weights)[order].cumsum()
        return points[order[np.searchsorted(below, levels * below[-1] * (1 - 1e-12))]]

    def result(self) -> ColumnStats:
        if not self.count:
            return ColumnStats(count=0, missing=self.missing)
        return ColumnStats(
            count=self.count,
            missing=self.missing,
            mean=self._origin + self._offset,
            std=(self._squares / (self.count - 1)) ** 0.5 if self.count > 1 else None,
            min=self.min,
            max=self.max,
            quantiles=[
                self.min,
                *self._quantiles(np.array(QUANTILE_LEVELS[1:-1])).tolist(),
                self.max,
            ],
        )


@lru_cache(8)
def _sample_rows(rows: int) -> np.ndarray:
    """One row at random from each equal stretch. A fixed stride would miss periodic values."""
    jitter = np.random.default_rng(rows).random(_POINTS)
    return ((np.arange(_POINTS) + jitter) * (rows / _POINTS)).astype(np.int64).clip(max=rows - 1)
