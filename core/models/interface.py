"""What every network is built for, and what it is given."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor


class Shape(NamedTuple):
    numbers: int
    categories: list[int]  # the slots of each categorical feature
    outputs: int
    length: int | None = None  # of a window
    every_step: bool = False  # whether each step of a window has outputs
    sample: tuple[int, ...] | None = None  # the shape of an object from data.samples
    #: For the first of the numbers, which are the numeric features: their training percentiles.
    percentiles: Sequence[list[float]] = ()


class Inputs(NamedTuple):
    """With windows, each tensor has the steps as its second axis."""

    numbers: Tensor  # float32 [batch, numbers]: the values, missing flags, calendar parts
    categories: Tensor  # int64 [batch, categories]: 0 is unknown and 1 is missing
    mask: Tensor | None = None  # float32 [batch, length]: 0 for the padding in front
    samples: Tensor | None = None  # float32 [batch, *Shape.sample]
