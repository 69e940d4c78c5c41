"""Builds the feature schema by fitting every feature and target to its column's statistics."""

from ...core.features.schema import CategoryFeature, FeatureSchema
from ...core.features.stats import ColumnStats
from ...core.features.windows import Windows
from ...core.spec import Spec
from ...core.spec.columns import Kind
from ...core.tables.type_inference import Column
from .column_fitting import (
    binary_label_map,
    fit_binary,
    fit_missing_values,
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
    """Returns the fitted schema. `size` is the number of training users and of training rows.

    This also adds moments to the binary columns' entries in `stats`, and may append to `warnings`.
    """
    n_users, n_rows = size
    schema = FeatureSchema(
        numeric=[],
        binary=[],
        categorical=[],
        targets=[],
        users=n_users,
        rows=n_rows,
        windows=Windows.from_spec(spec),
        veto=spec.data.veto,
        weight=spec.data.weight,
        score=spec.score,
    )
    for name, kind in kinds.items():
        column, column_stats = columns[name], stats[name]
        if kind == "categorical":
            vocabulary = list(column_stats.vocabulary)
            schema.categorical.append(
                CategoryFeature(column=name, source=column.label_type, vocabulary=vocabulary)
            )
        elif kind == "binary":
            # This also refuses a numeric column that has more than two values.
            label_map = binary_label_map(name, column_stats, None, "List it as categorical.")
            if column.type in ("integer", "number") and column.cell_format != "duration":
                label_map = {label: float(label) for label in column_stats.vocabulary}
            stats[name] = with_moments(column_stats, label_map)
            schema.binary.append(fit_binary(column, stats[name], label_map))
        elif _is_inferred_as_binary(spec, column, column_stats):
            schema.binary.append(fit_binary(column, column_stats, {}))
        else:
            schema.numeric.append(fit_numeric(column, column_stats, spec.features))

    for feature in schema.features:
        feature.was_empty = not stats[feature.column].count
    for feature in schema.numbers:
        if spec.data.missing and not feature.label_map:
            feature.missing_values = fit_missing_values(columns[feature.column], spec.data.missing)

    for target in spec.targets:
        name = target.column
        fitted = fit_target(target, columns[name], stats[name], warnings)
        schema.targets.append(fitted)
        if target.task == "binary":
            stats[name] = with_moments(stats[name], fitted.label_map)
    return schema


def _is_inferred_as_binary(spec: Spec, column: Column, stats: ColumnStats) -> bool:
    """Returns whether a column holds only 0 and 1, and the spec does not treat it as numeric."""
    features = spec.features
    configured_columns = {*features.transforms, *(features.calendar or []), *spec.tasks}
    if features.listed() or column.name in configured_columns:
        return False
    return column.type == "integer" and {stats.min, stats.max} <= {0, 1}
