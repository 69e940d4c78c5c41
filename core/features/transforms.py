"""Applies fitted transforms to numeric features, in NumPy and torch alike."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ..documents import Record
from ..io.stats import QUANTILE_LEVELS, ColumnStats

_KNOT_STRIDE = 4  # the quantile transform has a knot at every fourth of the 101 percentiles


class Operation(Record):
    """An operation is one fitted step in a feature's chain of transforms."""

    kind: Literal["affine", "clip", "signed_log", "interpolate"]
    #: The parameters: [centre, scale] for affine, [low, high] for clip, and for interpolate the
    #: knots followed by the output at each knot.
    values: list[float] = []


def apply_transform(kind: str, parameters: Any, x: Any, library: Any) -> Any:
    """Applies one kind of `Operation` to `x`, using `library`, which is numpy or torch.

    The last axis of `parameters` holds an operation's values. Any other axes broadcast against the
    features in `x`.
    """
    if kind == "affine":
        return (x - parameters[..., 0]) * parameters[..., 1]
    if kind == "clip":
        return _clip(x, parameters[..., 0], parameters[..., 1], library)
    if kind == "signed_log":
        return library.sign(x) * library.log1p(abs(x))
    return _interpolate(x, parameters, library)


def _clip(x: Any, low: Any, high: Any, library: Any) -> Any:
    return library.minimum(library.maximum(x, low), high)


def _interpolate(x: Any, parameters: Any, library: Any) -> Any:
    """Interpolates linearly as a sum of ramps, because ONNX has no binary search."""
    knot_count = parameters.shape[-1] // 2
    knots = parameters[..., :knot_count]
    outputs = parameters[..., knot_count:]
    starts = knots[..., :-1]
    ends = knots[..., 1:]
    slopes = (outputs[..., 1:] - outputs[..., :-1]) / (ends - starts)
    clipped = _clip(x[..., None], starts, ends, library)
    return outputs[..., 0] + ((clipped - starts) * slopes).sum(-1)


class FittedChain(NamedTuple):
    """Holds the fitted operations, and the column's percentiles after they are applied."""

    operations: list[Operation]
    percentiles: list[float]


def fit_chain(transforms: Sequence[str], stats: ColumnStats) -> FittedChain:
    """Fits each transform to the output of the one before it.

    Every transform is monotonic, so transforming the percentiles gives the output's percentiles.
    """
    if stats.min == stats.max:
        # The model learns nothing from a constant column, so other values must have no effect.
        return FittedChain([affine(stats.mean or 0.0, 0.0)], [0.0])
    percentiles = np.array(stats.quantiles)
    mean, std = stats.mean or 0.0, stats.std or 0.0
    operations = []
    for name in transforms:
        if name == "none":
            continue
        if operations:  # the moments of transformed values have to be estimated
            midpoints = (percentiles[1:] + percentiles[:-1]) / 2
            mean, std = midpoints.mean(), midpoints.std()
        operation = _fit_transform(name, percentiles, mean, std)
        operations.append(operation)
        percentiles = apply_transform(operation.kind, np.array(operation.values), percentiles, np)
    return FittedChain(operations, percentiles.tolist())


def affine(center: float, spread: float) -> Operation:
    """Returns the operation `(x - center) / spread`, which always gives 0 if the spread is 0."""
    scale = 1 / spread if spread > 1e-300 else 0.0
    return Operation(kind="affine", values=[center, scale])


def _fit_transform(name: str, percentiles: np.ndarray, mean: float, std: float) -> Operation:
    if name == "signed_log":
        return Operation(kind="signed_log")
    if name == "clip":
        # Clipping a column that nearly always has one value would erase its few other values.
        bounds = [1, 99] if percentiles[1] < percentiles[99] else [0, 100]
        return Operation(kind="clip", values=percentiles[bounds].tolist())
    if name == "minmax":
        return affine(percentiles[0], percentiles[100] - percentiles[0])
    if name == "robust":
        interquartile_range = percentiles[75] - percentiles[25]
        return affine(percentiles[50], interquartile_range or std)
    if name == "quantile" and percentiles[0] < percentiles[100]:
        knots = np.unique(percentiles[::_KNOT_STRIDE])
        ranks = np.array([np.mean(QUANTILE_LEVELS, where=percentiles == knot) for knot in knots])
        standardized_ranks = (ranks - 0.5) * 12**0.5  # a uniform variable has variance 1/12
        return Operation(kind="interpolate", values=[*knots, *standardized_ranks])
    return affine(mean, std)
