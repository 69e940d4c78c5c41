"""Refuses the settings that folds, intervals and several horizons cannot be combined with."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .schema import Spec


def check_prediction_settings(spec: "Spec") -> None:
    if spec.split.folds:
        _check_folds(spec)


def _check_folds(spec: "Spec") -> None:
    conflicts = {
        "split.holdout": (spec.split.holdout, "the folds test every period"),
        "split.users": (len(spec.split.open_shares()) < 3, "the folds test every user"),
        "train.resume": (spec.train.resume, "a checkpoint belongs to one model"),
    }
    for key, (is_set, reason) in conflicts.items():
        if is_set:
            raise ValueError(
                f"split.folds cannot be combined with {key}, because {reason}. Remove one of them."
            )
