"""The live model, as far as it can be set beside the candidate."""

import numpy as np
import pyarrow as pa

from ...core.errors import first_few
from ...core.features.schema import FeatureSchema, FittedTarget, NumberFeature
from ...core.features.selection import mixes_dates_and_numbers
from ...core.tables.type_inference import Column


class Incomparable(Exception):
    """The live model cannot be scored on this data. The text says why."""


def check_comparable(live: FeatureSchema, ours: FeatureSchema, columns: dict[str, Column]) -> None:
    if gone := [name for name in live.input_columns if name not in columns]:
        raise Incomparable(f"the data no longer has {first_few(gone)}")
    old, new = live.windows, ours.windows
    if (old.horizon if old else 0) != (new.horizon if new else 0):
        raise Incomparable("it predicts another horizon")
    if old and (new is None or old.columns != new.columns):
        raise Incomparable("its windows need the rows in another order")
    for feature in live.features:
        wants_numbers = isinstance(feature, NumberFeature) and not feature.label_map
        column = columns[feature.column]
        redated = mixes_dates_and_numbers(feature.source, column.type)
        if column.type == "nested" or redated or (wants_numbers and column.not_number):
            raise Incomparable(f"{feature.column!r} has changed type")
    for target in ours.targets:
        if (position := live_output_index(live, target)) is None:
            continue
        theirs = live.targets[position]
        if target.task == "binary":
            renamed = any(label.lower() not in theirs.label_map for label in target.classes)
        else:
            renamed = {*target.classes} - {*theirs.classes} and {*theirs.classes} - {
                *target.classes
            }
        if renamed:
            raise Incomparable(f"the labels of {target.column!r} were {first_few(theirs.classes)}")
    if all(live_output_index(live, target) is None for target in ours.targets):
        raise Incomparable("it predicts other targets")


def check_spellings(live: FeatureSchema, table: pa.Table) -> None:
    for feature in live.binary:
        if feature.unknown_labels(table[feature.column]):
            raise Incomparable(
                f"it knows {feature.column!r} only as {first_few(feature.spellings)}"
            )


def live_output_index(live: FeatureSchema, target: FittedTarget) -> int | None:
    """The position of the live model's output for a target."""
    theirs = [(old.column, old.task) for old in live.targets]
    return theirs.index(key) if (key := (target.column, target.task)) in theirs else None


def align_classes(predicted: np.ndarray, old: FittedTarget, new: FittedTarget) -> np.ndarray:
    if not np.isfinite(predicted).all():
        raise Incomparable(f"its predictions of {new.column!r} are not all numbers")
    if new.task == "binary":
        return predicted if new.has_positive_of(old) else 1 - predicted
    if new.task == "multiclass":
        positions = {label: position for position, label in enumerate(old.classes)}
        padded = np.pad(predicted, ((0, 0), (0, 1)))  # no chance for a class that it never knew
        # The last column is for the classes that the candidate no longer knows.
        forgotten = predicted[:, ~np.isin(old.classes, new.classes)].sum(1)
        return np.c_[padded[:, [positions.get(label, -1) for label in new.classes]], forgotten]
    return predicted
