"""Fits the preprocessing of one feature or target to its column's statistics."""

import numpy as np

from ..errors import InputError, did_you_mean, first_few
from ..io.column_types.cells import FLAGS, as_numbers
from ..io.column_types.conversion import date_markers, number_markers
from ..io.column_types.type_inference import TEXT_QUANTITIES, Column
from ..io.stats import ColumnStats
from ..spec.columns import Features, Target
from .schema import FeatureSchema, FittedTarget, NumberFeature
from .split_rows import SplitRows
from .transforms import Operation, affine, fit_chain

MAX_CLASSES = 10_000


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


def binary_label_map(
    name: str, stats: ColumnStats, positive: str | None, advice: str
) -> dict[str, float]:
    """Maps each lower-case label of a binary column to 0 or 1.

    `advice` ends the error message if the column has more than two labels.
    """
    labels = sorted({label.lower() for label in stats.vocabulary}, key=_natural_sort_key)
    labels_are_flags = set(labels) <= FLAGS.keys()
    if labels_are_flags and (positive is None or positive.lower() in FLAGS):
        positive_value = FLAGS[(positive or "1").lower()]
        return {label: float(value == positive_value) for label, value in FLAGS.items()}
    if len(labels) > 2:
        raise InputError(
            f"Column {name!r} is binary in the spec, but has the values {first_few(labels)}. "
            f"{advice}"
        )
    positive = labels[-1] if positive is None else positive.lower()
    if positive not in labels:
        raise InputError(
            f"No training row of {name!r} has the positive label {positive!r}. "
            f"{did_you_mean(positive, labels)}"
        )
    return {label: float(label == positive) for label in labels}


def with_moments(stats: ColumnStats, label_map: dict[str, float]) -> ColumnStats:
    """Returns a label column's statistics with the mean, std, min and max of its mapped values."""
    if not stats.vocabulary:
        return stats
    values = [label_map[label.lower()] for label in stats.vocabulary]
    value_counts = list(zip(values, stats.vocabulary.values(), strict=True))
    mean = sum(value * count for value, count in value_counts) / stats.count
    squares = sum((value - mean) ** 2 * count for value, count in value_counts)
    std = (squares / (stats.count - 1)) ** 0.5 if stats.count > 1 else None
    moments = {"mean": mean, "std": std, "min": min(values), "max": max(values)}
    return stats.model_copy(update=moments)


def fit_target(
    target: Target, column: Column, stats: ColumnStats, warnings: list[str]
) -> FittedTarget:
    """Finds a target's classes or scale, and its constant predictor. May append to `warnings`."""
    name = target.column
    if not stats.count:
        raise InputError(f"No training row has a value for the target {name!r}. Check the column.")
    source = column.type if target.task == "regression" else column.label_type
    fitted = FittedTarget(
        column=name, task=target.task, source=source, constant=[], given=target.given
    )
    if target.task == "regression":
        fitted.constant = [stats.mean or 0.0]
        fitted.std = stats.std or 1.0
        return fitted

    if target.task == "binary":
        fitted.label_map = binary_label_map(name, stats, target.positive, "Use task: multiclass.")
        fitted.constant = [with_moments(stats, fitted.label_map).mean or 0.0]
        fitted.classes = _binary_class_names(stats, fitted.label_map)
        if target.positive is None and fitted.label_map != FLAGS:
            warnings.append(
                f"{fitted.classes[-1]!r} is taken as the positive label of {name!r}. To choose "
                "the label yourself, set the target's `positive`."
            )
    else:
        if stats.distinct is None or stats.distinct > MAX_CLASSES:
            raise InputError(
                f"The target {name!r} has more than the limit of {MAX_CLASSES:,} classes. If it "
                "is a quantity, use task: regression."
            )
        fitted.classes = sorted(stats.vocabulary, key=_natural_sort_key)
        fitted.constant = class_shares(stats, fitted.classes)
        _report_classes_of_one_user(name, stats, warnings)
    if len(fitted.classes) < 2:
        raise InputError(
            f"The target {name!r} is {fitted.classes[0]!r} for all training users, so there is "
            "nothing to learn. Add users with other labels."
        )
    return fitted


def class_shares(stats: ColumnStats, classes: list[str]) -> list[float]:
    rows = [stats.vocabulary.get(label, 0) for label in classes]
    total = max(sum(rows), 1)
    return [count / total for count in rows]


def _report_classes_of_one_user(name: str, stats: ColumnStats, warnings: list[str]) -> None:
    """Such classes are not in the vocabulary, and no message may quote them."""
    rows = stats.count - sum(stats.vocabulary.values())
    if rows and len(stats.vocabulary) < 2:
        raise InputError(
            f"The target {name!r} has fewer than two classes that several training users have, so "
            "there is nothing to learn about new users. Add users, or choose another target."
        )
    if rows:
        warnings.append(
            f"{rows:,} training rows have a class of {name!r} that no other training user has. "
            "They are not trained on, and the model does not store such classes."
        )


def _binary_class_names(stats: ColumnStats, label_map: dict[str, float]) -> list[str]:
    """Returns the most frequent spelling of each class that occurs, with the negative one first."""
    names: dict[float, str] = {}
    for label in stats.vocabulary:  # the most frequent label comes first
        names.setdefault(label_map[label.lower()], label)
    return [names[value] for value in sorted(names)]


def label_totals(schema: FeatureSchema, splits: SplitRows) -> np.ndarray:
    """Returns weighted sums of the training labels, as a vector that federated sites can add up.

    The vector starts with the weight of all rows. For each target, it then has the weight of the
    labelled rows, followed by the weighted sum of the labels or by the weight of each class.
    """
    totals = np.zeros(1 + sum(1 + target.width for target in schema.targets))
    for table in splits.tables("train", schema.label_columns):
        row_weights = schema.row_weights(table)
        table_totals = [row_weights.sum()]
        for target, all_labels in zip(schema.targets, schema.labels(table).T, strict=True):
            has_label = ~np.isnan(all_labels)
            if target.task == "multiclass":
                has_label &= all_labels < target.width  # the others are not trained on
            labels, weights = all_labels[has_label], row_weights[has_label]
            table_totals.append(weights.sum())
            if target.task == "multiclass":
                class_weights = np.bincount(labels.astype(int), weights, target.width)
                table_totals.extend(class_weights)
            else:
                table_totals.append(weights @ labels)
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
        if target.task == "binary" and not label_sums[0]:
            raise InputError(
                f"No training row of {target.column!r} is still positive after data.veto, "
                "data.weight and `given` are applied. Check those columns."
            )
        target.constant = [label_sum / total_weight for label_sum in label_sums]


def _natural_sort_key(label: str) -> tuple[float, str]:
    """Sorts labels that are numbers by their value, so that 2 comes before 10."""
    is_number = label.removeprefix("-").replace(".", "", 1).isdecimal()
    return (float(label) if is_number else 0.0, label)
