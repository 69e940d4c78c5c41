"""This module names a model's inputs, outputs and parameter axes after its features and targets."""

from collections.abc import Hashable
from typing import NamedTuple

from ....core.features.calendar import CALENDAR_PARTS
from ....core.features.schema import FeatureSchema
from ....core.nn.networks.axes import AxesByParameter, Names, NetworkNames, name_pairs
from ....core.nn.predictor import Predictor


class OutputName(NamedTuple):
    """Identifies one output of a network."""

    target: str
    label: str | None = None  # the class of a multiclass target, or the side of an interval


def output_names(schema: FeatureSchema) -> list[OutputName]:
    names = []
    for target in schema.targets:
        if target.task == "multiclass":
            names += [OutputName(target.name, label) for label in target.classes]
        else:
            names.append(OutputName(target.name))
    for target in schema.interval_targets:
        names += [OutputName(target.name, "low"), OutputName(target.name, "high")]
    return names


def network_names(schema: FeatureSchema) -> NetworkNames:
    """Names the network's inputs and outputs. The numbers are in the order of `Preprocess`."""
    schema = schema.with_leads()
    numbers: Names = [("numeric", feature.column) for feature in schema.numeric]
    numbers += [("binary", feature.column) for feature in schema.binary]
    numbers += [("missing", feature.column) for feature in schema.numbers if feature.flag_missing]
    date_columns = [feature.column for feature in schema.numbers if feature.calendar]
    numbers += name_pairs(range(CALENDAR_PARTS), date_columns)
    categories: dict[Hashable, list[str]] = {
        feature.column: feature.vocabulary for feature in schema.categorical
    }
    return NetworkNames(numbers, categories, list(output_names(schema)))


def parameter_axes(predictor: Predictor, names: NetworkNames) -> AxesByParameter:
    """Returns the named axes of the network's parameters. A user's own class has none."""
    architecture = predictor.model.architecture()
    if not architecture.flattens_windows(predictor.shape):
        return architecture.warm_start_axes(predictor.network, names)
    row_names = names.flattened(predictor.schema.steps)
    row_axes = architecture.warm_start_axes(predictor.network.network, row_names)
    return {f"network.{parameter}": axes for parameter, axes in row_axes.items()}
