"""This module applies fitted transforms to numeric features, in NumPy and torch alike."""

from typing import Any, Literal

from ..documents import Record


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
