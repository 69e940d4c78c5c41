from typing import NamedTuple

from torch import Tensor


class Shape(NamedTuple):
    """What a network is built for."""

    numbers: int
    categories: list[int]  # the slots of each categorical feature
    outputs: int


class Inputs(NamedTuple):
    numbers: Tensor  # float32 [batch, numbers]: scaled, imputed, then the missing flags
    categories: Tensor  # int64 [batch, categories]: 0 is unknown and 1 is missing
