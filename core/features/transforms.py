"""What is done to a number on its way into a network. Written once, for NumPy and for torch."""

from typing import Any, Literal

from ..documents import Record


class Operation(Record):
    """A fitted step of a feature's chain."""

    kind: Literal["affine", "clip", "signed_log", "interpolate"]
    #: affine: centre and scale. clip: low and high. interpolate: the knots, then their results.
    values: list[float] = []


def apply_transform(kind: str, values: Any, x: Any, library: Any) -> Any:
    """`values` is [..., its length], and broadcasts against `x` by feature."""
    if kind == "affine":
        return (x - values[..., 0]) * values[..., 1]
    if kind == "clip":
        return library.minimum(library.maximum(x, values[..., 0]), values[..., 1])
    if kind == "signed_log":
        return library.sign(x) * library.log1p(abs(x))
    # A sum of ramps, because ONNX has no binary search.
    half = values.shape[-1] // 2
    knots, results = values[..., :half], values[..., half:]
    low, high = knots[..., :-1], knots[..., 1:]
    slopes = (results[..., 1:] - results[..., :-1]) / (high - low)
    inside = library.minimum(library.maximum(x[..., None], low), high)
    return results[..., 0] + ((inside - low) * slopes).sum(-1)
