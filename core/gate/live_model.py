"""Checks that the live model can be compared with the candidate, and aligns their outputs."""

import numpy as np
import pyarrow as pa

from ..errors import first_few
from ..evaluation.results import JudgedPeriod, TargetEvaluation
from ..features.schema import FeatureSchema, NumberFeature
from ..features.selection import mixes_dates_and_numbers
from ..inference.bundle import Bundle
from ..io.column_types.type_inference import Column
from ..spec import Spec
from ..tasks import Task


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
    if live.view.columns and live.view.columns != candidate.view.columns:
        raise Incomparable("its windows need the rows in a different order")


def _single_horizon(schema: FeatureSchema) -> int | None:
    """Returns None for listed horizons, which are compared as targets of their own."""
    return None if schema.view.horizons else schema.view.horizon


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
        if live_target and (cause := target.why_incomparable(live_target)):
            raise Incomparable(cause)


def check_binary_labels(live: FeatureSchema, table: pa.Table) -> None:
    """Raises Incomparable if a binary feature has a label that the live model does not know."""
    for feature in live.binary:
        if feature.unknown_labels(table[feature.column]):
            raise Incomparable(
                f"the column {feature.column!r} has new labels, and the live model knows only "
                f"{first_few(feature.spellings)}"
            )


def live_output_index(live: FeatureSchema, target: Task) -> int | None:
    """Returns the index of the live model's output with the same name, if it has one."""
    names = [live_target.name for live_target in live.targets]
    return names.index(target.name) if target.name in names else None


def align_predictions(
    live: Bundle, index: int, target: Task, y_true: np.ndarray, y_pred: np.ndarray
) -> np.ndarray:
    """Turns the predictions of a version's target at `index` into those of the candidate's."""
    if not np.isfinite(y_pred).all():
        raise Incomparable(f"some of its predictions of {target.name!r} are NaN or infinite")
    return target.align(live.schema.targets[index], y_true, y_pred, live.parse_options.missing)
