"""`tabm` is an ensemble of MLPs that share most of their weights."""

from typing import TYPE_CHECKING, Any

from ..architecture import Architecture, TrainingFacts, small_data_factor
from ..axes import AxesByParameter, Axis, NetworkNames, embedded_names, embedding_axes
from ..interface import Shape

if TYPE_CHECKING:
    from .network import TabM


class TabMArchitecture(Architecture):
    """TabM takes its size and its regularisation from the number of rows and the device."""

    name = "tabm"
    settings = ("hidden", "dropout", "members", "bins", "blur")

    def defaults(self, facts: TrainingFacts) -> dict[str, Any]:
        is_tiny = facts.rows < 4_000
        is_small = facts.rows < 15_000
        is_large = facts.rows >= 100_000
        members_on_cpu = 16 if is_small else 8
        dropout_if_small = 0.2 if is_tiny else 0.1
        return {
            "hidden": [256, 256] if facts.on_gpu and is_large else [128, 128],
            "members": 32 if facts.on_gpu else members_on_cpu,
            "bins": 64 if is_large or is_tiny else 24,
            "blur": round(0.1 * small_data_factor(facts.rows), 4),
            "dropout": dropout_if_small if is_small else 0.0,
        }

    def build(self, shape: Shape, /, **settings: Any) -> "TabM":
        from .network import TabM

        return TabM(shape, **settings)

    def warm_start_axes(self, network: "TabM", names: NetworkNames) -> AxesByParameter:
        embedded = embedded_names(network.embed, names)
        return embedding_axes(network.embed, names) | {
            "layers.0.shared.weight": {1: Axis(embedded, zero_new=True)},
            "layers.0.before": {2: Axis(embedded)},
            "heads": {1: names.output_axis()},
            "offsets": {1: names.output_axis()},
        }
