"""Checks that the live model can be compared with the candidate, and aligns their outputs."""

import numpy as np
import pyarrow as pa

from ...core.errors import first_few
from ...core.evaluation.metrics import summarise_classes
from ...core.evaluation.results import JudgedPeriod, TargetEvaluation
from ...core.features.schema import FeatureSchema, FittedTarget, NumberFeature
from ...core.features.selection import mixes_dates_and_numbers
from ...core.inference.bundle import Bundle
from ...core.io.column_types.cells import as_ids
from ...core.io.column_types.type_inference import Column
from ...core.spec import Spec

_MAX_CLASS_TURNOVER = 0.2  # as a share of the training rows


class Incomparable(Exception):
    """The live model cannot be scored on this data.

    The message is a clause that follows "The live model cannot be scored: ".
    """


def check_comparable(live: FeatureSchema, candidate: FeatureSchema) -> None:
    """Raises Incomparable unless the live model predicts what the candidate does."""
    _check_windows(live, candidate)
    _check_targets(live, candidate)


def _check_windows(live: FeatureSchema, candidate: FeatureSchema) -> None:
    if _single_horizon(live) != _single_horizon(candidate):
        raise Incomparable("it predicts another horizon than the candidate")
    if live.windows is None:
        return
    if candidate.windows is None or live.windows.columns != candidate.windows.columns:
        raise Incomparable("its windows need the rows in a different order")


def _single_horizon(schema: FeatureSchema) -> int | None:
    """Returns None for listed horizons, which are compared as targets of their own."""
    if schema.windows is None:
        return 0
    return None if schema.windows.horizons else schema.windows.horizon


def judged_periods(live: Bundle | None, spec: Spec) -> dict[str, JudgedPeriod]:
    """Returns by target when the live model's own test rows lay, if it had this time column."""
    if live is None or not spec.data.time or live.spec().data.time != spec.data.time:
        return {}
    targets = live.load_evaluation().targets
    return {name: target.period for name, target in targets.items() if target.period}


def why_data_is_older(live: Bundle, spec: Spec, targets: dict[str, TargetEvaluation]) -> str:
    """Returns a cause if the newest rows are gone, because a model of the past wins on the past."""
    if _settings_of_the_end(live.spec()) != _settings_of_the_end(spec):
        return ""
    for name, before in judged_periods(live, spec).items():
        now = targets[name].period if name in targets else None
        if now and now.end < before.recent:
            return (
                "the newest rows that it was judged on are no longer in the data, which ends "
                "earlier than it did. Check the export"
            )
    return ""


def _settings_of_the_end(spec: Spec) -> list[object]:
    """Returns the settings by which a person moves the end of the examples on purpose."""
    return [spec.data.label_delay, spec.data.limit, spec.cutoffs, spec.window]


def check_columns(live: FeatureSchema, columns: dict[str, Column]) -> None:
    """Raises Incomparable if one of the live model's inputs is gone or has changed type."""
    missing_columns = [name for name in live.input_columns if name not in columns]
    if missing_columns:
        raise Incomparable(f"the data no longer has {first_few(missing_columns)}")
    for feature in live.features:
        column = columns[feature.column]
        needs_numbers = isinstance(feature, NumberFeature) and not feature.label_map
        if (
            column.type == "nested"
            or mixes_dates_and_numbers(feature.source, column.type)
            or (needs_numbers and column.not_number)
        ):
            raise Incomparable(f"the column {feature.column!r} has changed type")


def _check_targets(live: FeatureSchema, candidate: FeatureSchema) -> None:
    live_targets = {target.name: target for target in live.targets}
    columns = {target.name for target in candidate.targets}
    removed = sorted(live_targets.keys() - columns)
    added = sorted(columns - live_targets.keys())
    if not columns & live_targets.keys():
        raise Incomparable("it predicts none of the candidate's targets")
    if removed and added:  # a renamed target would escape the comparison
        raise Incomparable(
            f"it predicts {first_few(removed)}, where the candidate predicts {first_few(added)}"
        )
    for target in candidate.targets:
        live_target = live_targets.get(target.name)
        if live_target is None:
            continue
        if live_target.task != target.task:
            raise Incomparable(
                f"the task of {target.name!r} has changed from {live_target.task} to {target.task}"
            )
        if _labels_were_renamed(live_target, target):
            raise Incomparable(
                f"the labels of {target.name!r} have changed from {first_few(live_target.classes)}"
            )


def _labels_were_renamed(live_target: FittedTarget, target: FittedTarget) -> bool:
    if target.task == "binary":
        return any(label.lower() not in live_target.label_map for label in target.classes)
    # Rare classes come and go, but common ones that swap places were probably renamed.
    added_share = _share_of_own_classes(target, live_target)
    removed_share = _share_of_own_classes(live_target, target)
    return min(added_share, removed_share) > _MAX_CLASS_TURNOVER


def _share_of_own_classes(target: FittedTarget, other: FittedTarget) -> float:
    """Returns the share of a target's training rows whose class the other target lacks."""
    is_own = ~np.isin(target.classes, other.classes)
    return float(np.asarray(target.constant)[is_own].sum())


def check_binary_labels(live: FeatureSchema, table: pa.Table) -> None:
    """Raises Incomparable if a binary feature has a label that the live model does not know."""
    for feature in live.binary:
        if feature.unknown_labels(table[feature.column]):
            raise Incomparable(
                f"the column {feature.column!r} has new labels, and the live model knows only "
                f"{first_few(feature.spellings)}"
            )


def live_output_index(live: FeatureSchema, target: FittedTarget) -> int | None:
    """Returns the index of the live model's output with the same column and task, if it has one."""
    for index, live_target in enumerate(live.targets):
        if live_target.name == target.name and live_target.task == target.task:
            return index
    return None


def align_classes(
    y_pred: np.ndarray, live_target: FittedTarget, target: FittedTarget
) -> np.ndarray:
    """Rearranges the live model's predictions to match the classes of the candidate's target."""
    if not np.isfinite(y_pred).all():
        raise Incomparable(f"some of its predictions of {target.name!r} are NaN or infinite")
    if target.task == "regression":
        return y_pred
    if target.task == "binary":
        return y_pred if target.has_same_positive(live_target) else 1 - y_pred

    # A class that the live model never saw gets probability 0, from a padding column at -1.
    padded = np.pad(y_pred, ((0, 0), (0, 1)))
    live_indices = {label: index for index, label in enumerate(live_target.classes)}
    aligned = padded[:, [live_indices.get(label, -1) for label in target.classes]]
    # An extra last column holds the classes that the candidate no longer has.
    removed_classes = y_pred[:, ~np.isin(live_target.classes, target.classes)].sum(1)
    return np.c_[aligned, removed_classes]


def without_marker_classes(target: FittedTarget, markers: list[str]) -> FittedTarget:
    """Takes the share from classes that a version reads as missing, as no row of them is judged."""
    spellings = set(as_ids(pa.array(markers, pa.string())).to_pylist())  # -999.0 is -999
    is_marker = [label in spellings for label in as_ids(pa.array(target.classes)).to_pylist()]
    return target.model_copy(update={"constant": np.where(is_marker, 0, target.constant).tolist()})


def summarise_allowing_for_new_classes(
    y_true: np.ndarray, aligned: np.ndarray, live_target: FittedTarget, target: FittedTarget
) -> np.ndarray:
    """Summarises aligned class probabilities, with a fair log loss for classes that are new.

    A probability of 0 would cost so much that any candidate would win. A new class gets its share
    of the training rows or, if that is more, its part of what the removed classes got, since it may
    be one of them by another name. The predicted class stays as it would be served.
    """
    summary = summarise_classes(y_true, aligned)
    added_share = _share_of_own_classes(target, live_target)
    if not added_share:
        return summary
    is_new_class = ~np.isin(target.classes, live_target.classes)
    rows = np.flatnonzero(np.isin(y_true, np.flatnonzero(is_new_class)))
    class_shares = np.asarray(target.constant)[y_true[rows].astype(np.int64)]
    removed_share = _share_of_own_classes(live_target, target)
    probabilities = summary["true_probability"]
    probabilities *= 1 - max(added_share - removed_share, 0)
    probabilities[rows] = class_shares * np.maximum(aligned[rows, -1] / added_share, 1)
    return summary
