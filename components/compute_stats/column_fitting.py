"""From statistics to what the model keeps of each column."""

import numpy as np

from ...core.errors import InputError, did_you_mean, first_few
from ...core.features.schema import FeatureSchema, FittedTarget, NumberFeature
from ...core.features.stats import ColumnStats
from ...core.features.transforms import Operation
from ...core.outputs.splits import Splits
from ...core.spec.columns import Features, Target
from ...core.tables.cells import FLAGS
from ...core.tables.type_inference import Column
from .transforms import affine, fit_chain

MAX_CLASSES = 10_000


def fit_numeric(column: Column, stats: ColumnStats, settings: Features) -> NumberFeature:
    chain = settings.transforms.get(column.name, settings.transform)
    dated = (
        column.type == "timestamp"
        if settings.calendar is None
        else column.name in settings.calendar
    )
    operations, percentiles = fit_chain(chain, stats)
    feature = _number_feature(column, stats, operations)
    feature.transforms, feature.percentiles = list(chain), percentiles
    feature.calendar = dated and stats.min != stats.max
    if chain != ["zscore"] and stats.count:  # the others are chosen for skewed columns
        feature.fill = stats.quantiles[50]
    return feature


def _number_feature(column: Column, stats: ColumnStats, chain: list[Operation]) -> NumberFeature:
    return NumberFeature(
        column=column.name,
        source=column.type,
        fill=stats.mean or 0.0,
        chain=chain,
        flag_missing=bool(stats.missing and stats.count),
    )


def fit_binary(column: Column, stats: ColumnStats, label_map: dict[str, float]) -> NumberFeature:
    spread = (stats.max or 0.0) - (stats.min or 0.0)
    feature = _number_feature(column, stats, [affine(stats.mean or 0.0, spread / 2)])
    if column.type in ("text", "flag"):
        feature.label_map, feature.spellings = label_map, list(stats.vocabulary)
    return feature


def binary_label_map(
    name: str, stats: ColumnStats, positive: str | None, fix: str
) -> dict[str, float]:
    """0 or 1 for each lower-case label of a column with two values."""
    labels = sorted({label.lower() for label in stats.vocabulary}, key=_natural)
    if set(labels) <= FLAGS.keys() and (positive is None or positive.lower() in FLAGS):
        wanted = FLAGS[(positive or "1").lower()]
        return {label: float(value == wanted) for label, value in FLAGS.items()}
    if len(labels) > 2:
        raise InputError(
            f"Column {name!r} is binary in the spec, but has {first_few(labels)}. {fix}"
        )
    positive = labels[-1] if positive is None else positive.lower()
    if positive not in labels:
        raise InputError(
            f"No training row of {name!r} has the positive label {positive!r}. "
            f"{did_you_mean(positive, labels)}"
        )
    return {label: float(label == positive) for label in labels}


def with_moments(stats: ColumnStats, label_map: dict[str, float]) -> ColumnStats:
    """The labels' statistics, with those of the numbers that they stand for."""
    pairs = [(label_map[label.lower()], rows) for label, rows in stats.vocabulary.items()]
    if not pairs:
        return stats
    mean = sum(value * rows for value, rows in pairs) / stats.count
    squares = sum((value - mean) ** 2 * rows for value, rows in pairs)
    std = (squares / (stats.count - 1)) ** 0.5 if stats.count > 1 else None
    moments = {"mean": mean, "std": std, "min": min(pairs)[0], "max": max(pairs)[0]}
    return stats.model_copy(update=moments)


def fit_target(
    target: Target, column: Column, stats: ColumnStats, warnings: list[str]
) -> FittedTarget:
    name = target.column
    if not stats.count:
        raise InputError(f"No training row has a value for the target {name!r}. Check the column.")
    fitted = FittedTarget(
        column=name, task=target.task, source=column.type, constant=[], given=target.given
    )
    if target.task == "regression":
        fitted.constant, fitted.std = [stats.mean or 0.0], stats.std or 1.0
        return fitted
    if target.task == "binary":
        fitted.label_map = binary_label_map(name, stats, target.positive, "Use task: multiclass.")
        fitted.constant = [with_moments(stats, fitted.label_map).mean or 0.0]
        commonest = {fitted.label_map[label.lower()]: label for label in reversed(stats.vocabulary)}
        fitted.classes = [commonest[value] for value in sorted(commonest)]
        if target.positive is None and fitted.label_map != FLAGS:
            warnings.append(
                f"{fitted.classes[-1]!r} is taken as the positive label of {name!r}. Set the "
                "target's `positive` to choose."
            )
    elif stats.distinct is None or stats.distinct > MAX_CLASSES:
        raise InputError(
            f"The target {name!r} has over {MAX_CLASSES:,} classes, the limit. If it is a "
            "quantity, use task: regression."
        )
    else:
        fitted.classes = sorted(stats.vocabulary, key=_natural)
        fitted.constant = [stats.vocabulary[label] / stats.count for label in fitted.classes]
    if len(fitted.classes) < 2:
        raise InputError(
            f"The target {name!r} is {fitted.classes[0]!r} for all training users, so there is "
            "nothing to learn. Add users with other labels."
        )
    return fitted


def label_totals(schema: FeatureSchema, splits: Splits) -> np.ndarray:
    """Sums that add across sites: of the weights, then for each target its weight and labels."""
    totals = np.zeros(1 + sum(1 + target.width for target in schema.targets))
    for table in splits.tables("train", schema.label_columns):
        weights = schema.row_weights(table)
        parts = [weights.sum()]
        for target, labels in zip(schema.targets, schema.labels(table).T, strict=True):
            own, labels = weights[known := ~np.isnan(labels)], labels[known]
            if target.task == "multiclass":
                parts += [
                    own.sum(),
                    *np.bincount(labels.astype(int), own, target.width)[: target.width],
                ]
            else:
                parts += [own.sum(), own @ labels]
        totals += parts
    return totals


def apply_label_totals(schema: FeatureSchema, totals: np.ndarray) -> None:
    """The constant is weighted as the loss is, or any model would beat it by learning the mean."""
    schema.mean_weight, start = float(totals[0] / schema.rows), 1
    for target in schema.targets:
        weight, *sums = totals[start : (start := start + 1 + target.width)].tolist()
        if not weight:
            raise InputError(
                f"All training labels of {target.column!r} weigh 0. Check data.weight."
            )
        if target.task == "binary" and not sums[0]:
            raise InputError(
                f"No training row of {target.column!r} is still positive after data.veto, "
                "data.weight and `given`. Check those columns."
            )
        target.constant = [total / weight for total in sums]


def _natural(label: str) -> tuple[float, str]:
    """Sorts 2 before 10."""
    return (float(label) if label.removeprefix("-").replace(".", "", 1).isdecimal() else 0.0, label)
