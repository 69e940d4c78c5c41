"""`linear` is linear or logistic regression."""

from typing import TYPE_CHECKING, Any

from ..architecture import Architecture
from ..axes import AxesByParameter, Axis, NetworkNames
from ..interface import Shape

if TYPE_CHECKING:
    from .network import LinearModel


class LinearArchitecture(Architecture):
    """The linear model has no settings."""

    name = "linear"
    settings = ()

    def build(self, shape: Shape, /, **settings: Any) -> "LinearModel":
        from .network import LinearModel

        return LinearModel(shape)

    def warm_start_axes(self, network: "LinearModel", names: NetworkNames) -> AxesByParameter:
        outputs = names.output_axis()
        return {
            "numbers.weight": {0: outputs, 1: Axis(names.numbers, zero_new=True)},
            "numbers.bias": {0: outputs},
            "categories.vectors": {0: names.slot_axis(), 1: outputs},
        }
