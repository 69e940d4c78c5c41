"""An `Architecture` holds everything that the rest of userfold needs to know about a model."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ...plugins import instantiate
from .axes import AxesByParameter, NetworkNames
from .interface import Shape

if TYPE_CHECKING:
    from torch import nn


class TrainingFacts(NamedTuple):
    """The facts about the data that a model's defaults may depend on."""

    rows: int
    users: int
    numeric_features: int
    is_forecast: bool


class Architecture(ABC):
    """A model's entry in the registry."""

    #: The value of `model.name` that selects it.
    name: str
    #: A model that reads rows is given a window as one wide row.
    reads: Literal["rows", "windows", "either"] = "rows"
    #: Whether it reads `Inputs.events` itself. Otherwise the event encoder reads them beside it.
    reads_events = False
    #: The `model.*` keys that apply to it. With "options", it also takes free-form arguments.
    settings: tuple[str, ...] = ("hidden", "dropout")

    @abstractmethod
    def build(self, shape: Shape, /, **settings: Any) -> "nn.Module":
        """Returns a new network. Import it inside this method, because it imports torch."""

    @abstractmethod
    def warm_start_axes(self, network: Any, names: NetworkNames) -> AxesByParameter:
        """Names the entries of each parameter axis that depends on the features or targets."""

    def defaults(self, facts: TrainingFacts) -> dict[str, Any]:
        """Returns the values to use for settings that the spec leaves out."""
        return {}

    def check_settings(self, /, **settings: Any) -> None:  # noqa: B027 (overriding it is optional)
        """Raises ValueError if the spec's values cannot work for this model."""

    def is_faster_in_cpu_bf16(self, batch_size: int, /, **settings: Any) -> bool:
        """Says whether bf16 is known to repay its casts on a processor that supports it."""
        return False

    def values_per_example(self, shape: Shape, /, **settings: Any) -> int | None:
        """Estimates the size of the largest activations, which limits the useful threads."""
        return None

    def flattens_windows(self, shape: Shape) -> bool:
        return self.reads == "rows" and shape.length is not None


class CustomArchitecture(Architecture):
    """A user's own class, which the spec names as `package.module:Class`."""

    reads = "either"
    reads_events = True
    settings = ("options",)

    def __init__(self, class_path: str) -> None:
        self.name = class_path

    def build(self, shape: Shape, /, **settings: Any) -> "nn.Module":
        return instantiate(self.name, shape, **settings)

    def warm_start_axes(self, network: Any, names: NetworkNames) -> AxesByParameter:
        return {}


def small_data_factor(rows: int) -> float:
    """Returns a multiplier for regularisation, which large data does not need.

    It is 1 up to 50,000 training rows, and falls quickly after that.
    """
    return min(50_000 / max(rows, 1), 1) ** 2
