"""Builds the feature schema by fitting every feature and target to its column's statistics.

Each fold is fitted to its own training users. The folds' models share one ONNX signature, so each
column keeps the kind, and each target the classes, that it has among all users.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from ..errors import InputError
from ..examples.views import EVENTS
from ..examples.windows import Windows
from ..io.column_types.cells import FLAGS, as_numbers
from ..io.column_types.conversion import date_markers, number_markers
from ..io.column_types.type_inference import TEXT_QUANTITIES, Column
from ..io.label_encoding import binary_label_map
from ..io.stats import ColumnStats, Stats, with_moments
from ..spec import Spec
from ..spec.columns import Features, Kind, Link, Target
from ..spec.data import Samples
from ..spec.unused import no_effect
from ..tasks import Task, choose_link, has_label, task_named
from ..tasks.base import TrainingRows
from .folds import Fold
from .samples import SampleInput
from .schema import CategoryFeature, FeatureSchema, NumberFeature
from .selection import EarlierKind, has_kind_from_spec
from .split_rows import SplitRows
from .summaries import summarise
from .transforms import Operation, affine, fit_chain


def fit_features(
    spec: Spec,
    kinds: dict[str, Kind],
    columns: dict[str, Column],
    stats: dict[str, ColumnStats],
    size: tuple[int, int],
    sum_labels: Callable[[FeatureSchema], np.ndarray],
    warnings: list[str],
    kept_kinds: dict[str, Kind] | None = None,
    rows: SplitRows | None = None,
) -> FeatureSchema:
    """Fits the schema to statistics from any source. Only `sum_labels` needs the rows.

    `size` is the number of training users and of training rows. A federation has no `rows`.
    """
    schema = fit_schema(spec, kinds, columns, stats, size, warnings, kept_kinds or {})
    if rows:
        _fit_targets_to_rows(spec, schema, rows, warnings)
    warnings += _unused_feature_settings(spec, schema)
    for name in [*kinds, spec.data.time]:
        column = columns.get(name or "")
        if column and column.cell_format:
            schema.cell_formats[column.name] = column.cell_format
    if schema.has_derived_labels:
        apply_label_totals(schema, sum_labels(schema))
    return schema


def _fit_targets_to_rows(
    spec: Spec, schema: FeatureSchema, splits: SplitRows, warnings: list[str]
) -> None:
    readers = partial(splits.tables, "train"), partial(splits.sample, "train")
    rows = TrainingRows(*readers, spec.data.user, spec.data.time or "", EVENTS)
    for target in schema.targets:
        target.fit_to_rows(rows, warnings)


def _unused_feature_settings(spec: Spec, schema: FeatureSchema) -> list[str]:
    warnings = []
    if all(feature.column in spec.features.transforms for feature in schema.numeric):
        reason = "there is no numeric feature that it would apply to"
        warnings += no_effect(spec.features, "features", ["transform"], reason)
    if not schema.categorical:
        reason = "there is no categorical feature"
        warnings += no_effect(spec.features, "features", ["min_count", "max_categories"], reason)
    return warnings


def measure_samples(source: Samples, splits: SplitRows) -> SampleInput:
    """Loads one sample, to learn the shape of all."""
    samples = SampleInput(source=source, shape=[])
    first_row = next(splits.tables("train", [source.column]))[:1]
    first_batch = next(samples.load(samples.uris(first_row), [[0]]))
    samples.shape = list(first_batch.shape[1:])
    return samples


def fit_schema(
    spec: Spec,
    kinds: dict[str, Kind],
    columns: dict[str, Column],
    stats: dict[str, ColumnStats],
    size: tuple[int, int],
    warnings: list[str],
    kept_kinds: Mapping[str, Kind],
) -> FeatureSchema:
    """Returns the fitted schema. `size` is the number of training users and of training rows.

    `kept_kinds` overrule what the statistics suggest for features that may be binary.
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
        fitted_kind = kept_kinds.get(name) or _kind_from_stats(spec, kind, column, column_stats)
        if fitted_kind == "categorical":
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
        elif fitted_kind == "binary":
            schema.binary.append(fit_binary(column, column_stats, {}))
        else:
            schema.numeric.append(fit_numeric(column, column_stats, spec.features))

    for feature in schema.features:
        feature.was_empty = not stats[feature.column].count
    for feature in schema.numbers:
        column = columns[feature.column]
        # A sum that happens to equal a marker is still a sum.
        if spec.data.missing and not feature.label_map and column.derived_by != "history":
            feature.missing_values = fit_missing_values(column, spec.data.missing)

    for target in spec.targets:
        name = target.column
        if not stats[name].count:
            raise InputError(
                f"No training row has a value for the target {name!r}. Check the column."
            )
        task = task_named(target.task, _link(spec, target, stats[name]))
        fitted = task.fit(target, columns[name], stats[name], warnings)
        fitted.interval = target.interval
        for horizon in schema.view.horizons or [None]:
            given = f"{target.given}_{horizon}" if target.given and horizon else target.given
            schema.targets.append(fitted.model_copy(update={"horizon": horizon, "given": given}))
        stats[name] = fitted.complete_stats(stats[name])
    schema.update_format()
    return schema


def _link(spec: Spec, target: Target, stats: ColumnStats, live_link: Link | None = None) -> Link:
    if spec.model.is_custom or target.loss:  # they are promised scores in standard deviations
        return target.link or "identity"
    return choose_link(target, stats, live_link)


def links_to_keep(
    spec: Spec, live_links: Mapping[str, Link], stats: Mapping[str, ColumnStats]
) -> dict[str, Link]:
    """Returns the live model's link for each target that this data alone would narrowly change."""
    kept: dict[str, Link] = {}
    for target in spec.targets:
        column_stats = stats[target.column]
        link = _link(spec, target, column_stats, live_links.get(target.column))
        if link != _link(spec, target, column_stats):
            kept[target.column] = link
    return kept


def with_links(spec: Spec, links: Mapping[str, Link]) -> Spec:
    targets = [
        target.model_copy(update={"link": links.get(target.column, target.link)})
        for target in spec.targets
    ]
    return spec.model_copy(update={"targets": targets})


def _kind_from_stats(spec: Spec, kind: Kind, column: Column, stats: ColumnStats) -> Kind:
    """Refines an inferred kind with the values that the column holds."""
    if has_kind_from_spec(spec, column.name):
        return kind
    if kind == "numeric" and column.type == "integer" and {stats.min, stats.max} <= {0, 1}:
        return "binary"
    if column.type == "flag" and len(stats.vocabulary) == 1:
        return "categorical"  # The next value after "f" may be "t", but it may also be "m".
    return kind


def kinds_to_keep(
    earlier_kinds: Mapping[str, EarlierKind], schema: FeatureSchema, stats: Stats
) -> dict[str, Kind]:
    """Returns the features that became or stopped being binary, although they need not have."""
    kept: dict[str, Kind] = {}
    for feature in schema.binary:
        earlier_kind = earlier_kinds.get(feature.column)
        if earlier_kind == "numeric" and feature.source == "integer":
            kept[feature.column] = "numeric"
        elif earlier_kind == "categorical":
            kept[feature.column] = "categorical"
    for feature in schema.numeric:
        column_stats = stats.columns[feature.column]
        if earlier_kinds.get(feature.column) == "binary" and _holds_zeros_and_ones(column_stats):
            kept[feature.column] = "binary"
    for feature in schema.categorical:
        if earlier_kinds.get(feature.column) == "binary" and feature.source == "flag":
            kept[feature.column] = "binary"
    return kept


def _holds_zeros_and_ones(stats: ColumnStats) -> bool:
    if not stats.count:
        return True
    # Any value between 0 and 1 would make the variance smaller than this.
    mean = stats.mean or 0.0
    variance = (stats.std or 0.0) ** 2 * (stats.count - 1) / stats.count
    return {stats.min, stats.max} <= {0, 1} and math.isclose(variance, mean * (1 - mean))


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
    totals = np.zeros(1 + sum(1 + target.label_sum_count for target in schema.targets))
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
        end = start + 1 + target.label_sum_count
        total_weight, *label_sums = totals[start:end].tolist()
        start = end
        if not total_weight:
            raise InputError(
                f"All training rows with a label for {target.column!r} have weight 0. Check "
                "data.weight."
            )
        target.fit_constant(label_sums, total_weight)


def fit_fold(
    spec: Spec,
    kinds: dict[str, Kind],
    shared_schema: FeatureSchema,
    all_rows: SplitRows,
    fold: Fold,
) -> tuple[Stats, FeatureSchema]:
    rows = all_rows.for_fold(fold)
    stats = summarise(spec, kinds, rows)
    schema = shared_schema.model_copy(deep=True)
    schema.users, schema.rows, schema.mean_weight = rows.users("train"), rows.rows("train"), 1.0
    _refit_features(spec, schema, rows, stats)
    schema.copy_missing_rules(shared_schema)
    for target in schema.targets:
        _refit_target(target, stats[target.column], fold)
    _fit_targets_to_rows(spec, schema, rows, warnings=[])
    if schema.has_derived_labels:
        apply_label_totals(schema, label_totals(schema, rows))
    return Stats(rows=schema.rows, columns=stats), schema


def _refit_features(
    spec: Spec, schema: FeatureSchema, rows: SplitRows, stats: dict[str, ColumnStats]
) -> None:
    columns = rows.columns()
    schema.numeric = [
        fit_numeric(columns[feature.column], stats[feature.column], spec.features)
        for feature in schema.numeric
    ]
    for feature in schema.binary:
        name = feature.column
        label_map = feature.label_map or _values_of_labels(stats[name])
        stats[name] = with_moments(stats[name], label_map)
        fitted = fit_binary(columns[name], stats[name], label_map)
        feature.chain, feature.fill = fitted.chain, fitted.fill
        feature.flag_missing = fitted.flag_missing
    for category in schema.categorical:
        shared_labels = set(category.vocabulary)
        own_labels = stats[category.column].vocabulary
        category.vocabulary = [label for label in own_labels if label in shared_labels]


def _values_of_labels(stats: ColumnStats) -> dict[str, float]:
    """Maps the labels of a binary column that holds booleans or numbers to their values."""
    labels = [label.lower() for label in stats.vocabulary]
    return {label: float(FLAGS.get(label, label)) for label in labels}


def _refit_target(target: Task, stats: ColumnStats, fold: Fold) -> None:
    if not stats.count:
        raise InputError(
            f"No training row of fold {fold.number} has a value for the target {target.column!r}. "
            "Add labelled users, or remove split.folds."
        )
    target.refit(stats)
