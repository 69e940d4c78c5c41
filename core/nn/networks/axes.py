"""A warm start matches weights by name, and these types name the entries of a parameter's axes.

For example, the columns of a first layer are named after the features. When a feature is added or
the features are reordered, each old column is copied to the position that has its name.
"""

from collections.abc import Hashable, Iterable
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from .interface import MISSING_SLOT, UNKNOWN_SLOT

if TYPE_CHECKING:
    from .embedding import FeatureEmbedding

Names = list[Hashable]


class Axis(NamedTuple):
    """One axis of a parameter, with a name for each of its entries."""

    names: Names
    #: Whether entries that the parent lacks start at zero, so that they change no prediction.
    zero_new: bool = False
    #: Whether the names are pairs of a categorical feature and one of its labels.
    has_slots: bool = False


#: The named axes of each parameter, by the parameter's name and then by dimension.
AxesByParameter = dict[str, dict[int, Axis]]


class NetworkNames(NamedTuple):
    """The names of a network's inputs and outputs, in the order in which the network has them."""

    numbers: Names
    categories: dict[Hashable, list[str]]  # the vocabulary of each categorical feature
    outputs: Names

    def output_axis(self) -> Axis:
        return Axis(self.outputs, zero_new=True)

    def slot_axis(self) -> Axis:
        """Returns the axis along the rows of the categories' embedding table."""
        slots: Names = []
        for feature, vocabulary in self.categories.items():
            # Real labels are text, so the two slot numbers cannot clash with them.
            slots += name_pairs([feature], [UNKNOWN_SLOT, MISSING_SLOT, *vocabulary])
        return Axis(slots, has_slots=True)

    def flattened(self, length: int) -> "NetworkNames":
        """Returns the names for a window that is given as one wide row.

        Steps are counted back from the last, so that they keep their names if the length changes.
        """
        steps_back = range(length - 1, -1, -1)
        numbers = name_pairs(steps_back, self.numbers) + name_pairs(steps_back, ["mask"])
        categories: dict[Hashable, list[str]] = {
            (step, feature): self.categories[feature]
            for step, feature in product(steps_back, self.categories)
        }
        return NetworkNames(numbers, categories, self.outputs)


def embedded_names(embedding: "FeatureEmbedding", names: NetworkNames) -> Names:
    """Names the entries of the vector that the embedding returns."""
    binned = names.numbers[: embedding.binned_count]
    plain = names.numbers[embedding.binned_count :]
    categorical = name_pairs(["label"], names.categories)
    return [
        *name_pairs(binned, range(embedding.number_width)),
        *plain,
        *name_pairs(categorical, range(embedding.vector_width)),
    ]


def embedding_axes(embedding: "FeatureEmbedding", names: NetworkNames) -> AxesByParameter:
    """Returns the axes of the embedding's own parameters, for a network that calls it `embed`."""
    binned = Axis(names.numbers[: embedding.binned_count])
    return {
        "embed.numeric.steps": {0: binned},
        "embed.numeric.peaks": {0: binned},
        "embed.numeric.line": {0: binned},
        "embed.categories.vectors": {0: names.slot_axis()},
    }


def name_pairs(outer: Iterable[Hashable], inner: Iterable[Hashable]) -> Names:
    return list(product(outer, inner))


def positional_names(count: int) -> Names:
    """Names entries that stand for no feature, such as hidden units, by their position."""
    return list(range(count))
