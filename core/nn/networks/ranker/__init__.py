"""`ranker` is a stack of residual blocks over several channels."""

from typing import TYPE_CHECKING, Any

from ..architecture import Architecture, TrainingFacts
from ..axes import AxesByParameter, Axis, NetworkNames, embedded_names, embedding_axes
from ..interface import Shape

if TYPE_CHECKING:
    from .network import Ranker


class RankerArchitecture(Architecture):
    """The ranker has one residual block for each width in `hidden`."""

    name = "ranker"

    def defaults(self, facts: TrainingFacts) -> dict[str, Any]:
        return {"hidden": [128, 128], "dropout": 0.0}

    def build(self, shape: Shape, /, **settings: Any) -> "Ranker":
        from .network import Ranker

        return Ranker(shape, **settings)

    def warm_start_axes(self, network: "Ranker", names: NetworkNames) -> AxesByParameter:
        inputs = Axis(embedded_names(network.embed, names), zero_new=True)
        axes = embedding_axes(network.embed, names)
        for channel in range(network.spread.out_channels):
            axes[f"blocks.0.dense.{channel}.weight"] = {1: inputs}
        return axes | {
            "blocks.0.skip.weight": {1: inputs},
            "head.weight": {0: names.output_axis()},
            "head.bias": {0: names.output_axis()},
        }
