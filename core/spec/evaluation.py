"""The `checks`, `evaluate` and `gate` sections: how data and candidates are judged."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from .section import Column, Columns, Section

Task = Literal["regression", "binary", "multiclass"]
Action = Literal["warn", "stop", "off"]

#: Those that can be monitored or given a floor.
METRICS: dict[Task, tuple[str, ...]] = {
    "regression": ("rmse", "mae", "r2", "rmsle"),
    "binary": ("roc_auc", "pr_auc", "log_loss", "rce", "accuracy", "calibration_error", "user_auc"),
    "multiclass": ("accuracy", "macro_f1", "log_loss"),
}
LOSSES: dict[Task, str] = {"regression": "rmse", "binary": "log_loss", "multiclass": "log_loss"}
LOWER_IS_BETTER = ("loss", "rmse", "mae", "rmsle", "log_loss", "calibration_error")


def metric_names(tasks: Mapping[str, Task]) -> dict[str, tuple[str, str]]:
    """The target and metric for each `TARGET/METRIC`. A bare metric means its first target."""
    names: dict[str, tuple[str, str]] = {}
    for column, task in tasks.items():
        for metric in METRICS[task]:
            names.setdefault(metric, (column, metric))
            names[f"{column}/{metric}"] = column, metric
    return names


class Checks(Section):
    columns: Action = Field("warn", description="When a feature or target is new, gone or retyped.")
    volume: Action = Field("warn", description="When the training rows change by `max_volume`.")
    missing: Action = Field("stop", description="When missing values rise by `max_missing`.")
    drift: Action = Field("warn", description="When a column's values move by `max_drift`.")
    max_volume: float = Field(3.0, gt=1, description="A factor, up or down.")
    max_missing: float = Field(0.25, ge=0, le=1, description="A share of the rows.")
    max_drift: float = Field(0.2, ge=0, le=1, description="A distance, from 0 (none) to 1.")
    ignore: Columns = Field([], description="Columns that are expected to change.")


class Evaluate(Section):
    slices: Columns = Field([], description="Columns by whose values the metrics are broken down.")


class Gate(Section):
    tolerance: float = Field(
        0.02,
        ge=0,
        description="How much higher than the live model's the candidate's loss may plausibly "
        "be, as a share of it.",
    )
    floors: dict[Column, float] = Field(
        {}, description="The worst value allowed, by `METRIC` or `TARGET/METRIC`."
    )
    slice_tolerance: float | None = Field(
        None,
        ge=0,
        description="Reject if in any slice the loss is clearly over the live model's by more "
        "than this share.",
    )
    if_incomparable: Literal["reject", "beat_constant"] = Field(
        "reject", description="What to do when the live model cannot score the new data."
    )
