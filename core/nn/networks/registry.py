"""Describes each built-in model without importing torch, so that the spec can name it."""

from typing import TYPE_CHECKING, Any

from .architecture import Architecture, TrainingFacts, small_data_factor
from .axes import (
    AxesByParameter,
    Axis,
    NetworkNames,
    embedded_names,
    embedding_axes,
    name_pairs,
    positional_names,
)
from .interface import Shape

if TYPE_CHECKING:
    from .dcn import Dcn
    from .linear import LinearModel
    from .mlp import Mlp
    from .ranker import Ranker
    from .sequence import SequenceModel
    from .tabm import TabM


class TabMArchitecture(Architecture):
    """TabM takes its size and its regularisation from the numbers of rows and features."""

    name = "tabm"
    settings = ("hidden", "dropout", "members", "bins", "number_width", "peaks", "blur")

    def defaults(self, facts: TrainingFacts) -> dict[str, Any]:
        is_tiny = facts.rows < 4_000
        is_small = facts.rows < 15_000
        is_wide = facts.numeric_features > 64  # the first layer then takes most of each step
        width_if_wide = 4 if facts.numeric_features <= 128 else 2
        dropout_if_small = 0.2 if is_tiny else 0.1
        return {
            "hidden": [128, 128],
            "members": 8 if facts.rows < 8_000 else 4,
            "bins": 24 if facts.numeric_features > 32 else 64,
            "number_width": width_if_wide if is_wide else 8,
            "peaks": not is_wide,
            "blur": round(0.1 * small_data_factor(facts.rows), 4),
            "dropout": dropout_if_small if is_small else 0.0,
        }

    def build(self, shape: Shape, /, **settings: Any) -> "TabM":
        from .tabm import TabM

        return TabM(shape, **settings)

    def warm_start_axes(self, network: "TabM", names: NetworkNames) -> AxesByParameter:
        embedded = embedded_names(network.embed, names)
        return embedding_axes(network.embed, names) | {
            "layers.0.shared.weight": {1: Axis(embedded, zero_new=True)},
            "layers.0.before": {2: Axis(embedded)},
            "heads": {1: names.output_axis()},
            "offsets": {1: names.output_axis()},
        }

    def values_per_example(self, shape: Shape, /, **settings: Any) -> int:
        encoded_numbers = shape.numbers * max(settings.get("bins", 0), shape.length or 1)
        return encoded_numbers + settings.get("members", 1) * max(settings["hidden"])

    def is_faster_in_cpu_bf16(self, batch_size: int, /, **settings: Any) -> bool:
        rows_per_step = batch_size * settings.get("members", 1)
        return rows_per_step >= 1024 and min(settings.get("hidden", [0])) >= 128


class MlpArchitecture(Architecture):
    """The MLP has one dense layer for each width in `hidden`."""

    name = "mlp"

    def defaults(self, facts: TrainingFacts) -> dict[str, Any]:
        return {"hidden": [128, 128], "dropout": 0.0}

    def build(self, shape: Shape, /, **settings: Any) -> "Mlp":
        from .mlp import Mlp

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


class LinearArchitecture(Architecture):
    """The linear model has no settings."""

    name = "linear"
    settings = ()

    def build(self, shape: Shape, /, **settings: Any) -> "LinearModel":
        from .linear import LinearModel

        return LinearModel(shape)

    def warm_start_axes(self, network: "LinearModel", names: NetworkNames) -> AxesByParameter:
        outputs = names.output_axis()
        return {
            "numbers.weight": {0: outputs, 1: Axis(names.numbers, zero_new=True)},
            "numbers.bias": {0: outputs},
            "categories.vectors": {0: names.slot_axis(), 1: outputs},
        }


class DcnArchitecture(Architecture):
    """DCN's `hidden` and `dropout` apply to its deep network, and not to the cross layers."""

    name = "dcn"

    def defaults(self, facts: TrainingFacts) -> dict[str, Any]:
        return {"hidden": [128, 128], "dropout": 0.0}

    def build(self, shape: Shape, /, **settings: Any) -> "Dcn":
        from .dcn import Dcn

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


class RankerArchitecture(Architecture):
    """The ranker has one residual block for each width in `hidden`."""

    name = "ranker"

    def defaults(self, facts: TrainingFacts) -> dict[str, Any]:
        return {"hidden": [128, 128], "dropout": 0.0}

    def build(self, shape: Shape, /, **settings: Any) -> "Ranker":
        from .ranker import Ranker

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


class SequenceArchitecture(Architecture):
    """This base class holds what the sequence models share."""

    reads = "windows"
    settings = ("hidden", "dropout", "jitter")
    #: The name of the encoder's parameter whose columns are the embedded features.
    input_weight: str

    def defaults(self, facts: TrainingFacts) -> dict[str, Any]:
        # A forecast depends on the exact level of its own past, so it gets no jitter.
        jitter = 0 if facts.is_forecast else 0.3 * min(100 / max(facts.users, 1), 1)
        return {"hidden": [32], "dropout": 0.0, "jitter": jitter}

    def values_per_example(self, shape: Shape, /, **settings: Any) -> int:
        return (shape.length or 1) * max(shape.numbers, *settings["hidden"])

    def warm_start_axes(self, network: "SequenceModel", names: NetworkNames) -> AxesByParameter:
        embedded = embedded_names(network.embed, names)
        summary = [*name_pairs(["level", "trend"], embedded), "steps"]
        encoder_units = positional_names(network.mix.in_features - len(summary))
        return embedding_axes(network.embed, names) | {
            self.input_weight: {1: Axis(embedded, zero_new=True)},
            "mix.weight": {1: Axis([*encoder_units, *summary], zero_new=True)},
            "head.3.weight": {0: names.output_axis()},
            "head.3.bias": {0: names.output_axis()},
        }


class GruArchitecture(SequenceArchitecture):
    """The encoder has one GRU layer for each width in `hidden`."""

    name = "gru"
    input_weight = "encoder.layers.0.weight_ih_l0"

    def build(self, shape: Shape, /, **settings: Any) -> "SequenceModel":
        from .sequence import GruEncoder, SequenceModel

        return SequenceModel(shape, GruEncoder, **settings)


class LstmArchitecture(SequenceArchitecture):
    """The encoder has one LSTM layer for each width in `hidden`."""

    name = "lstm"
    input_weight = "encoder.layers.0.weight_ih_l0"

    def build(self, shape: Shape, /, **settings: Any) -> "SequenceModel":
        from .sequence import LstmEncoder, SequenceModel

        return SequenceModel(shape, LstmEncoder, **settings)


class TcnArchitecture(SequenceArchitecture):
    """The encoder is a temporal convolutional network, whose layers all have the same width."""

    name = "tcn"
    input_weight = "encoder.first.weight"

    def check_settings(self, /, **settings: Any) -> None:
        if len(set(settings.get("hidden", []))) > 1:
            raise ValueError("model.hidden: all layers of tcn have the same width. Give one width.")

    def build(self, shape: Shape, /, **settings: Any) -> "SequenceModel":
        from .sequence import SequenceModel, TcnEncoder

        return SequenceModel(shape, TcnEncoder, **settings)


ARCHITECTURES: dict[str, Architecture] = {
    architecture.name: architecture
    for architecture in (
        TabMArchitecture(),
        MlpArchitecture(),
        LinearArchitecture(),
        DcnArchitecture(),
        RankerArchitecture(),
        GruArchitecture(),
        LstmArchitecture(),
        TcnArchitecture(),
    )
}

DEFAULT_FOR_TABLES = TabMArchitecture.name
DEFAULT_FOR_WINDOWS = TcnArchitecture.name
