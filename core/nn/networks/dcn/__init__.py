"""`dcn` is a deep and cross network."""

from typing import TYPE_CHECKING, Any

from ..architecture import Architecture, TrainingFacts
from ..axes import (
    AxesByParameter,
    Axis,
    NetworkNames,
    embedded_names,
    embedding_axes,
    positional_names,
)
from ..interface import Shape

if TYPE_CHECKING:
    from .network import Dcn


class DcnArchitecture(Architecture):
    """DCN's `hidden` and `dropout` apply to its deep network, and not to the cross layers."""

    name = "dcn"

    def defaults(self, facts: TrainingFacts) -> dict[str, Any]:
        return {"hidden": [128, 128], "dropout": 0.0}

    def build(self, shape: Shape, /, **settings: Any) -> "Dcn":
        from .network import Dcn

        return Dcn(shape, **settings)

    def warm_start_axes(self, network: "Dcn", names: NetworkNames) -> AxesByParameter:
        embedded = embedded_names(network.embed, names)
        inputs = Axis(embedded, zero_new=True)
        ranks = positional_names(network.rank)
        axes = embedding_axes(network.embed, names)
        for index in range(len(network.crosses)):
            axes[f"crosses.{index}.0.weight"] = {0: Axis(ranks), 1: inputs}
            axes[f"crosses.{index}.1.weight"] = {0: Axis(embedded), 1: Axis(ranks, zero_new=True)}
            axes[f"crosses.{index}.1.bias"] = {0: Axis(embedded)}
        deep_units = positional_names(network.head.in_features - len(embedded))
        return axes | {
            "deep.dense0.weight": {1: inputs},
            "head.weight": {0: names.output_axis(), 1: Axis(embedded + deep_units, zero_new=True)},
            "head.bias": {0: names.output_axis()},
        }
