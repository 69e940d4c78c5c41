"""The features and targets, fitted to the statistics."""

from ...core.features.schema import CategoryFeature, FeatureSchema
from ...core.features.stats import ColumnStats
from ...core.features.windows import Windows
from ...core.spec import Spec
from ...core.spec.columns import Kind
from ...core.tables.type_inference import Column
from .column_fitting import (
    binary_label_map,
    fit_binary,
    fit_numeric,
    fit_target,
    with_moments,
)


def fit_schema(
    spec: Spec,
    kinds: dict[str, Kind],
    columns: dict[str, Column],
    stats: dict[str, ColumnStats],
    size: tuple[int, int],
    warnings: list[str],
) -> FeatureSchema:
    """`size` is users and rows. Binary columns' statistics gain moments on the way."""
    schema = FeatureSchema(
        numeric=[], binary=[], categorical=[], targets=[], windows=Windows.of(spec)
    )
    schema.users, schema.rows = size
    schema.score, schema.veto, schema.weight = spec.score, spec.data.veto, spec.data.weight
    tuned = {*spec.features.transforms, *(spec.features.calendar or []), *spec.tasks}
    for name, kind in kinds.items():
        column, found = columns[name], stats[name]
        zero_or_one = column.type == "integer" and {found.min, found.max} <= {0, 1}
        if kind == "categorical":
            vocabulary = list(found.vocabulary)
            schema.categorical.append(
                CategoryFeature(column=name, source=column.type, vocabulary=vocabulary)
            )
        elif kind == "binary":
            label_map = binary_label_map(name, found, None, "List it as categorical.")
            if column.type in ("integer", "number"):
                label_map = {label: float(label) for label in found.vocabulary}
            stats[name] = with_moments(found, label_map)
            schema.binary.append(fit_binary(column, stats[name], label_map))
        elif zero_or_one and not spec.features.listed() and name not in tuned:
            schema.binary.append(fit_binary(column, found, {}))
        else:
            schema.numeric.append(fit_numeric(column, found, spec.features))
    for target in spec.targets:
        name = target.column
        fitted = fit_target(target, columns[name], stats[name], warnings)
        schema.targets.append(fitted)
        if target.task == "binary":
            stats[name] = with_moments(stats[name], fitted.label_map)
    return schema
