"""`gru`, `lstm` and `tcn` are the models for windows. They differ only in their encoders."""

from typing import TYPE_CHECKING, Any

from ..architecture import Architecture, TrainingFacts
from ..axes import (
    AxesByParameter,
    Axis,
    NetworkNames,
    embedded_names,
    embedding_axes,
    name_pairs,
    positional_names,
)
from ..interface import Shape

if TYPE_CHECKING:
    from .network import SequenceModel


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
        from .network import GruEncoder, SequenceModel

        return SequenceModel(shape, GruEncoder, **settings)


class LstmArchitecture(SequenceArchitecture):
    """The encoder has one LSTM layer for each width in `hidden`."""

    name = "lstm"
    input_weight = "encoder.layers.0.weight_ih_l0"

    def build(self, shape: Shape, /, **settings: Any) -> "SequenceModel":
        from .network import LstmEncoder, SequenceModel

        return SequenceModel(shape, LstmEncoder, **settings)


class TcnArchitecture(SequenceArchitecture):
    """The encoder is a temporal convolutional network, whose layers all have the same width."""

    name = "tcn"
    input_weight = "encoder.first.weight"

    def check_settings(self, /, **settings: Any) -> None:
        if len(set(settings.get("hidden", []))) > 1:
            raise ValueError("model.hidden: all layers of tcn have the same width. Give one width.")

    def build(self, shape: Shape, /, **settings: Any) -> "SequenceModel":
        from .network import SequenceModel, TcnEncoder

        return SequenceModel(shape, TcnEncoder, **settings)
