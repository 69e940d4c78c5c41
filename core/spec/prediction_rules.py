"""Refuses the settings that folds, intervals and several horizons cannot be combined with."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .schema import Spec


def check_prediction_settings(spec: "Spec") -> None:
    if spec.split.folds:
        _check_folds(spec)
    if spec.window:
        _check_forecast(spec)
    if spec.train.federated and any(target.interval for target in spec.targets):
        raise ValueError(
            "a target's `interval` is calibrated on all validation users at once, which "
            "train.federated cannot do. Remove one of them."
        )


def _check_folds(spec: "Spec") -> None:
    conflicts = {
        "split.holdout": (spec.split.holdout, "the folds test every period"),
        "split.users": (len(spec.split.open_shares()) < 3, "the folds test every user"),
        "train.federated": (spec.train.federated, "a federation trains one model"),
        "train.resume": (spec.train.resume, "a checkpoint belongs to one model"),
    }
    for key, (is_set, reason) in conflicts.items():
        if is_set:
            raise ValueError(
                f"split.folds cannot be combined with {key}, because {reason}. Remove one of them."
            )


def _check_forecast(spec: "Spec") -> None:
    assert spec.window
    for column in spec.window.known:
        if column in spec.tasks:
            raise ValueError(
                f"window.known lists the target {column!r}, which would leak the label. Remove it."
            )
    if not spec.window.listed_horizons:
        return
    conflicts = {
        "score": spec.score,
        "a target's `given`": any(target.given for target in spec.targets),
        "train.federated": spec.train.federated,
    }
    for key, is_set in conflicts.items():
        if is_set:
            raise ValueError(
                f"a list in window.horizon cannot be combined with {key}. Remove it, or give one "
                "horizon as a plain number."
            )
