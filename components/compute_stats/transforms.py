"""Fits a chain of transforms to a column's statistics, with no second pass over the data."""

from collections.abc import Sequence

import numpy as np

from ...core.features.stats import QUANTILE_LEVELS, ColumnStats
from ...core.features.transforms import Operation, apply_transform

_KNOT_STRIDE = 4  # of the 101 percentiles


def fit_chain(chain: Sequence[str], stats: ColumnStats) -> tuple[list[Operation], list[float]]:
    """The operations, and the percentiles after them: all keep order, so those carry through."""
    if stats.min == stats.max:  # it taught nothing, so other values must change nothing
        return [affine(stats.mean or 0.0, 0.0)], [0.0]
    percentiles, operations = np.array(stats.quantiles), []
    for name in chain:
        if name == "none":
            continue
        if operations:
            middles = (percentiles[1:] + percentiles[:-1]) / 2
            operation = _fit(name, percentiles, middles.mean(), middles.std())
        else:
            operation = _fit(name, percentiles, stats.mean or 0.0, stats.std or 0.0)
        operations.append(operation)
        percentiles = apply_transform(operation.kind, np.array(operation.values), percentiles, np)
    return operations, percentiles.tolist()


def affine(center: float, spread: float) -> Operation:
    return Operation(kind="affine", values=[center, 1 / spread if spread > 1e-300 else 0.0])


def _fit(name: str, percentiles: np.ndarray, mean: float, std: float) -> Operation:
    if name == "signed_log":
        return Operation(kind="signed_log")
    if name == "clip":
        # A column that is nearly always one value would lose its few others.
        ends = [1, 99] if percentiles[1] < percentiles[99] else [0, 100]
        return Operation(kind="clip", values=percentiles[ends].tolist())
    if name == "minmax":
        return affine(percentiles[0], percentiles[100] - percentiles[0])
    if name == "robust":
        return affine(percentiles[50], (percentiles[75] - percentiles[25]) or std)
    if name == "quantile" and percentiles[0] < percentiles[100]:
        knots = np.unique(percentiles[::_KNOT_STRIDE])
        ranks = np.array([np.mean(QUANTILE_LEVELS, where=percentiles == knot) for knot in knots])
        return Operation(kind="interpolate", values=[*knots, *(ranks - 0.5) * 12**0.5])
    return affine(mean, std)
