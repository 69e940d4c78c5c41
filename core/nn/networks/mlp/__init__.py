"""`mlp` is a multilayer perceptron with embedded categories."""

from typing import TYPE_CHECKING, Any

from ..architecture import Architecture, TrainingFacts
from ..axes import AxesByParameter, Axis, NetworkNames, embedded_names, embedding_axes
from ..interface import Shape

if TYPE_CHECKING:
    from .network import Mlp


class MlpArchitecture(Architecture):
    """The MLP is the only built-in model that is known to gain from bf16 on a CPU."""

    name = "mlp"

    def defaults(self, facts: TrainingFacts) -> dict[str, Any]:
        return {"hidden": [128, 128], "dropout": 0.0}

    def build(self, shape: Shape, /, **settings: Any) -> "Mlp":
        from .network import Mlp

        return Mlp(shape, **settings)

    def warm_start_axes(self, network: "Mlp", names: NetworkNames) -> AxesByParameter:
        embedded = embedded_names(network.embed, names)
        return embedding_axes(network.embed, names) | {
            "layers.dense0.weight": {1: Axis(embedded, zero_new=True)},
            "head.weight": {0: names.output_axis()},
            "head.bias": {0: names.output_axis()},
        }

    def is_faster_in_cpu_bf16(self, batch_size: int, /, **settings: Any) -> bool:
        return batch_size >= 1024 and min(settings.get("hidden", [0])) >= 128
