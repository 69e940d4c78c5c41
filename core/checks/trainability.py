"""Refuses a job that is sure to fail on this data, before a GPU is requested."""

from collections.abc import Iterator

import numpy as np

from ..errors import InputError
from ..examples.kinds import example_kind
from ..features.folds import Fold
from ..features.schema import FeatureSchema
from ..features.split_rows import SplitRows
from ..io.stats import Stats
from ..spec import Spec
from ..spec.feasibility import resolve_monitor
from ..spec.federated import Partition
from ..spec.section import parse_size


def require_trainable_data(
    spec: Spec, schema: FeatureSchema, stats: Stats, splits: SplitRows, folds: list[Fold]
) -> None:
    for own_splits in [splits.for_fold(fold) for fold in folds] or [splits]:
        if spec.train.epochs != 0:
            _require_training_labels(spec, schema, own_splits)
            _require_validation_labels(spec, schema, own_splits)
        if spec.train.federated:
            _require_clients(spec, schema, own_splits, stats)
    # With folds, "train" holds all users, and each of them is tested.
    _require_test_labels(spec, schema, splits, "train" if folds else "test")


def _labels(
    schema: FeatureSchema, splits: SplitRows, split: str, stride: int
) -> Iterator[np.ndarray]:
    """Yields the [rows, targets] labels that each row group's examples have, with NaN for none."""
    view = schema.view
    order_columns = view.columns if view.horizon or stride > 1 else []
    rows = splits if order_columns else splits.in_any_order()
    for table in rows.tables(split, [*schema.label_columns, *order_columns]):
        labels = schema.labels(table)
        weights = schema.row_weights(table)  # this also refuses negative weights
        if split != "test":
            labels[weights == 0] = np.nan
        labels = view.at_horizon(labels, table)
        # A window that predicts at every step has the labels of the rows between two strides.
        yield labels if view.every_step else labels[view.on_stride(table, stride)]


def _require_training_labels(spec: Spec, schema: FeatureSchema, splits: SplitRows) -> None:
    row_groups = _labels(schema, splits, "train", example_kind(spec).stride)
    if all(np.isnan(labels).all() for labels in row_groups):
        raise InputError(f"No train user has a usable label. {_label_advice(spec)}")


def _require_validation_labels(spec: Spec, schema: FeatureSchema, splits: SplitRows) -> None:
    lowest = np.full(schema.label_width, np.inf)
    highest = np.full(schema.label_width, -np.inf)
    for labels in _labels(schema, splits, "val", example_kind(spec).stride):
        learnable = [target.learnable(y_true) for target, y_true in schema.split_labels(labels)]
        labels = schema.join_labels(learnable)
        lowest = np.fmin(lowest, np.fmin.reduce(labels, initial=np.inf))
        highest = np.fmax(highest, np.fmax.reduce(labels, initial=-np.inf))
    if np.isinf(lowest).all():
        raise InputError(f"No val user has a usable label. {_label_advice(spec)}")

    monitor = resolve_monitor(spec)
    if monitor == "loss":
        return
    column, _, metric = monitor.rpartition("/")
    index = schema.target_index(column)
    if reason := _why_undefined(metric, lowest[index], highest[index]):
        raise InputError(
            f"train.monitor: {monitor} is undefined on the validation users, because {reason}. "
            "Set train.monitor: loss."
        )


def _why_undefined(metric: str, lowest_label: float, highest_label: float) -> str | None:
    if np.isinf(lowest_label):
        return "they have no label for that target"
    if metric in ("roc_auc", "rce", "r2") and lowest_label == highest_label:
        return "their labels are all the same"
    if metric == "pr_auc" and highest_label == 0:
        return "they have no positive label"
    if metric == "rmsle" and lowest_label < 0:
        return "some of their labels are negative"
    return None


def _require_test_labels(spec: Spec, schema: FeatureSchema, splits: SplitRows, split: str) -> None:
    has_label = np.zeros(len(schema.targets), bool)
    for labels in _labels(schema, splits, split, stride=1):
        has_label |= ~np.isnan(labels[:, : len(schema.targets)]).all(0)
    if not has_label.all():
        column = schema.targets[has_label.argmin()].name
        raise InputError(f"No test user has a value for {column!r}. {_label_advice(spec)}")


def _label_advice(spec: Spec) -> str:
    advice = "Add labelled users"
    if spec.window and spec.window.horizon:
        horizon = spec.window.longest_horizon
        advice = f"A series needs more than {horizon:,} rows to have one. Shorten window.horizon"
        advice += ", or raise window.max_gap" if spec.window.max_gap else ""
    return f"{advice}, or lower window.stride." if example_kind(spec).stride > 1 else f"{advice}."


def _require_clients(spec: Spec, schema: FeatureSchema, splits: SplitRows, stats: Stats) -> None:
    """Checks that the simulated clients can be formed."""
    federated = spec.train.federated
    assert federated
    # Training adds flags and indices to these, and checks the exact size.
    least_bytes_per_row = 4 * len(schema.features) + 8 * len(schema.targets)
    size = splits.rows("train") * least_bytes_per_row
    if size > parse_size(spec.train.memory):
        raise InputError(
            f"Federated training holds all rows in memory, and the train split takes at least "
            f"{size / 2**30:.2f} GiB. Raise train.memory, or set data.lookback."
        )
    if federated.partition:
        _require_room_for_classes(federated.partition, schema, stats)
    if site := federated.site:
        for split in ("train", "val") if federated.test_on == "clients" else ("train",):
            if any(table[site].null_count for table in splits.tables(split, [site])):
                raise InputError(f"Some rows have no site in column {site!r}. Fill them in.")


def _require_room_for_classes(partition: Partition, schema: FeatureSchema, stats: Stats) -> None:
    target = schema.targets[0]
    partition.require_room_for(target.stratum_count(stats.columns[target.column]))
