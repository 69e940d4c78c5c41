"""Fits each fold's statistics and preprocessing to that fold's own training users.

The folds' models share one ONNX signature. So each column keeps the kind, and each target the
classes, that it has among all users.
"""

from ..errors import InputError
from ..io.column_types.cells import FLAGS
from ..io.stats import ColumnStats, Stats, with_moments
from ..spec import Spec
from ..spec.columns import Kind
from ..tasks import Task
from .column_fitting import (
    apply_label_totals,
    fit_binary,
    fit_numeric,
    label_totals,
)
from .folds import Fold
from .schema import FeatureSchema
from .split_rows import SplitRows
from .summaries import summarise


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
