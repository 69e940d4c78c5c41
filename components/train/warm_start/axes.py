"""Names the entries along each axis of a network that depends on the features or the targets."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from torch import nn

from ....core.features.calendar import CALENDAR_PARTS
from ....core.features.schema import FeatureSchema
from ....core.models.dcn import Dcn
from ....core.models.embedding import Embed
from ....core.models.flattened import Flattened
from ....core.models.mlp import Linear, Mlp
from ....core.models.ranker import Ranker
from ....core.models.sequence import Convolutions, SequenceModel
from ....core.models.tabm import TabM

UNKNOWN = 0  # as a label; real ones are text

Names = list[Hashable]


class Axis(NamedTuple):
    names: Names
    #: Whether new entries must be zero, because they lead from something new to something old.
    silent: bool = False
    has_slots: bool = False  # whether the names are pairs of a feature and a label


class Parts(NamedTuple):
    """What a network takes and gives."""

    numbers: Names
    categories: dict[Hashable, list[str]]
    outputs: Names

    @classmethod
    def of(cls, schema: FeatureSchema) -> "Parts":
        features = schema.numbers
        numbers: Names = [("numeric", feature.column) for feature in schema.numeric]
        numbers += [("binary", feature.column) for feature in schema.binary]
        numbers += [("missing", feature.column) for feature in features if feature.flag_missing]
        numbers += [
            (part, f.column) for part in range(CALENDAR_PARTS) for f in features if f.calendar
        ]
        outputs: Names = [
            (target.column, label)
            for target in schema.targets
            for label in (target.classes if target.task == "multiclass" else [None])
        ]
        return cls(numbers, {f.column: f.vocabulary for f in schema.categorical}, outputs)

    def flattened(self, steps: int) -> "Parts":
        back = range(steps - 1, -1, -1)
        numbers: Names = [(step, name) for step in back for name in self.numbers]
        numbers += [(step, "mask") for step in back]
        categories = {(step, c): labels for step in back for c, labels in self.categories.items()}
        return Parts(numbers, categories, self.outputs)  # pyright: ignore[reportArgumentType]

    def slots(self) -> Names:
        return [(c, x) for c, labels in self.categories.items() for x in (UNKNOWN, 1, *labels)]


def named_axes(network: nn.Module, parts: Parts, steps: int) -> dict[str, dict[int, Axis]]:
    """By the name of a parameter or buffer. Empty for a network of the user's own."""
    outputs = Axis(parts.outputs, silent=True)
    if isinstance(network, Flattened):
        inner = named_axes(network.network, parts.flattened(steps), steps)
        return {f"network.{name}": axes for name, axes in inner.items()}
    if isinstance(network, Linear):
        return {
            "numbers.weight": {0: outputs, 1: Axis(parts.numbers, silent=True)},
            "numbers.bias": {0: outputs},
            "categories.vectors": {0: Axis(parts.slots(), has_slots=True), 1: outputs},
        }
    if not isinstance(network, Mlp | Dcn | Ranker | TabM | SequenceModel):
        return {}
    embedded, found = _embedded(network.embed, parts)
    reads = Axis(embedded, silent=True)
    head = {"head.weight": {0: outputs}, "head.bias": {0: outputs}}
    if isinstance(network, Mlp):
        return found | head | {"layers.dense0.weight": {1: reads}}
    if isinstance(network, Ranker):
        layers = ["skip", *(f"dense.{channel}" for channel in range(network.spread.out_channels))]
        return found | head | {f"blocks.0.{layer}.weight": {1: reads} for layer in layers}
    if isinstance(network, TabM):
        first = {"layers.0.shared.weight": {1: reads}, "layers.0.before": {2: Axis(embedded)}}
        return found | first | {"heads": {1: outputs}, "offsets": {1: outputs}}
    if isinstance(network, Dcn):
        ranks = _counted(network.rank)
        for index in range(len(network.crosses)):
            found[f"crosses.{index}.0.weight"] = {0: Axis(ranks), 1: reads}
            found[f"crosses.{index}.1.weight"] = {0: Axis(embedded), 1: Axis(ranks, silent=True)}
            found[f"crosses.{index}.1.bias"] = {0: Axis(embedded)}
        joined = [*embedded, *_counted(network.head.in_features - len(embedded))]
        head["head.weight"][1] = Axis(joined, silent=True)
        return found | head | {"deep.dense0.weight": {1: reads}}
    convolves = isinstance(network.encoder, Convolutions)
    summary = [*_tagged(("level", "trend"), embedded), "steps"]
    mixed = [*_counted(network.mix.in_features - len(summary)), *summary]
    return found | {
        "encoder.first.weight" if convolves else "encoder.layers.0.weight_ih_l0": {1: reads},
        "mix.weight": {1: Axis(mixed, silent=True)},
        "head.3.weight": {0: outputs},
        "head.3.bias": {0: outputs},
    }


def _embedded(embed: Embed, parts: Parts) -> tuple[Names, dict[str, dict[int, Axis]]]:
    """The names of the embedding's outputs, and its own axes."""
    binned, plain = parts.numbers[: embed.binned], parts.numbers[embed.binned :]
    each = range(embed.vector_width)
    names = [*_tagged(binned, each), *plain, *_tagged(_tagged(["label"], parts.categories), each)]
    axes = {f"embed.numeric.{name}": {0: Axis(binned)} for name in ("steps", "line")}
    return names, axes | {"embed.categories.vectors": {0: Axis(parts.slots(), has_slots=True)}}


def _tagged(tags: Iterable[Hashable], names: Iterable[Hashable]) -> Names:
    return [(tag, name) for tag in tags for name in names]


def _counted(count: int) -> Names:
    return list(range(count))
