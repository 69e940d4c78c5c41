"""Every network, built-in or custom, is built from a `Shape` and called with `Inputs`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

#: A slot is a row of a categorical feature's embedding. The vocabulary starts at FIRST_SLOT.
UNKNOWN_SLOT = 0
MISSING_SLOT = 1
FIRST_SLOT = 2


class EventShape(NamedTuple):
    """The sizes of `EventInputs`."""

    length: int
    numbers: int
    categories: list[int]  # the number of slots of each categorical column
    columns: list[str]  # the names of the categorical columns


class EventInputs(NamedTuple):
    """Each example's newest events, oldest first. The padding is in front."""

    numbers: "Tensor"  # float32 [batch, length, numbers]: scaled values, then missing flags
    categories: "Tensor"  # int64 [batch, length, categories]: 0 is unknown and 1 is missing
    ages: "Tensor"  # float32 [batch, length]: days, or units of time, before the example
    mask: "Tensor"  # float32 [batch, length]: 0 for the padding


class Shape(NamedTuple):
    """The sizes of a network's inputs and outputs."""

    numbers: int
    categories: list[int]  # the number of slots of each categorical feature
    outputs: int
    length: int | None = None  # the number of steps in a window, or None without windows
    every_step: bool = False  # whether each step of a window has outputs
    sample: tuple[int, ...] | None = None  # the shape of an object from data.samples
    #: The training percentiles of each numeric feature. These features come first in `numbers`.
    percentiles: Sequence[list[float]] = ()
    events: EventShape | None = None  # with history.events


class Inputs(NamedTuple):
    """A batch of inputs. With windows, each tensor has the steps as its second axis."""

    numbers: "Tensor"  # float32 [batch, numbers]: the values, missing flags, calendar parts
    categories: "Tensor"  # int64 [batch, categories]: 0 is unknown and 1 is missing
    mask: "Tensor | None" = None  # float32 [batch, length]: 0 for the padding in front
    samples: "Tensor | None" = None  # float32 [batch, *Shape.sample]
    events: EventInputs | None = None  # with history.events

    def map(self, function: Callable[["Tensor"], "Tensor"]) -> "Inputs":
        """Returns the inputs with the function applied to every tensor."""
        return Inputs(
            function(self.numbers),
            function(self.categories),
            None if self.mask is None else function(self.mask),
            None if self.samples is None else function(self.samples),
            None if self.events is None else EventInputs(*map(function, self.events)),
        )
