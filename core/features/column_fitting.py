"""Fits the preprocessing of one feature or target to its column's statistics."""

import numpy as np

from ..errors import InputError
from ..io.column_types.cells import as_numbers
from ..io.column_types.conversion import date_markers, number_markers
from ..io.column_types.type_inference import TEXT_QUANTITIES, Column
from ..io.stats import ColumnStats
from ..spec.columns import Features
from ..tasks import has_label
from .schema import FeatureSchema, NumberFeature
from .split_rows import SplitRows
from .transforms import Operation, affine, fit_chain


def fit_numeric(column: Column, stats: ColumnStats, settings: Features) -> NumberFeature:
    transforms = settings.transforms.get(column.name, settings.transform)
    chain = fit_chain(transforms, stats)
    feature = _number_feature(column, stats, chain.operations)
    feature.transforms = list(transforms)
    feature.percentiles = chain.percentiles

    if settings.calendar is None:
        wants_calendar = column.type == "timestamp"
    else:
        wants_calendar = column.name in settings.calendar
    feature.calendar = wants_calendar and stats.min != stats.max

    # Other transforms are chosen for skewed columns, where the median is a better fill value.
    if transforms != ["zscore"] and stats.count:
        feature.fill = stats.quantiles[50]
    return feature


def fit_binary(column: Column, stats: ColumnStats, label_map: dict[str, float]) -> NumberFeature:
    value_range = (stats.max or 0.0) - (stats.min or 0.0)
    feature = _number_feature(column, stats, [affine(stats.mean or 0.0, value_range / 2)])
    if column.type in ("text", "flag") or column.cell_format in TEXT_QUANTITIES:
        feature.source = column.label_type
        feature.label_map = label_map
        feature.spellings = list(stats.vocabulary)
    elif value_range:
        feature.values = [stats.min or 0.0, stats.max or 0.0]
    return feature


def _number_feature(column: Column, stats: ColumnStats, chain: list[Operation]) -> NumberFeature:
    return NumberFeature(
        column=column.name,
        source=column.type,
        fill=stats.mean or 0.0,
        chain=chain,
        flag_missing=stats.missing > 0 and stats.count > 0,
    )


def fit_missing_values(column: Column, missing: list[str]) -> list[float]:
    """Returns the numbers that the markers in data.missing stand for in the column."""
    if column.type == "timestamp":
        markers = date_markers(missing, column.cell_format)
    elif column.type in ("integer", "number", "text"):
        markers = number_markers(missing, column.cell_format)
    else:
        return []
    return [value for value in as_numbers(markers).tolist() if np.isfinite(value)]


def label_totals(schema: FeatureSchema, splits: SplitRows) -> np.ndarray:
    """Returns weighted sums of the training labels, as a vector that federated sites can add up.

    The vector starts with the weight of all rows. For each target, it then has the weight of the
    labelled rows, followed by its `label_sums`.
    """
    totals = np.zeros(1 + sum(1 + target.width for target in schema.targets))
    for table in splits.tables("train", schema.label_columns):
        row_weights = schema.row_weights(table)
        table_totals = [row_weights.sum()]
        for target, y_true in schema.split_labels(schema.labels(table)):
            is_used = has_label(target.learnable(y_true))
            weights = row_weights[is_used]
            table_totals += [weights.sum(), *target.label_sums(y_true[is_used], weights)]
        totals += table_totals
    return totals


def apply_label_totals(schema: FeatureSchema, totals: np.ndarray) -> None:
    """Sets the mean row weight and each target's constant predictor from `label_totals`.

    The constant must be weighted as the loss is, or any model would beat it just by learning the
    weighted mean.
    """
    schema.mean_weight = float(totals[0] / schema.rows)
    start = 1
    for target in schema.targets:
        end = start + 1 + target.width
        total_weight, *label_sums = totals[start:end].tolist()
        start = end
        if not total_weight:
            raise InputError(
                f"All training rows with a label for {target.column!r} have weight 0. Check "
                "data.weight."
            )
        target.fit_constant(label_sums, total_weight)
