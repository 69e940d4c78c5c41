"""The `checks`, `evaluate` and `gate` sections say how the data and the candidate are judged."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from .durations import parse_duration, parse_time
from .section import Column, Columns, OneOrMore, Section

Action = Literal["warn", "stop", "off"]
ActionOrAuto = Literal["auto", Action]
CheckName = Literal[
    "columns",
    "volume",
    "missing",
    "constant",
    "units",
    "drift",
    "ids",
    "repeats",
    "gaps",
    "leakage",
]


def parse_period(text: str) -> tuple[float, float, bool]:
    """Returns the start, the end, and whether they are dates. A last day or number is included."""
    first_text, slash, last_text = text.partition("/")
    if not slash or "/" in last_text:
        raise ValueError(f"{text!r} is not a period. Write it as 2025-03-01/2025-03-21.")
    first, last = parse_time(first_text), parse_time(last_text)
    if first.is_date != last.is_date or first.value > last.value:
        raise ValueError(f"{text!r} must have two dates or two numbers, with the earlier first.")
    if not last.is_date:
        return first.value, last.value + last.value.is_integer(), False
    is_whole_day = ":" not in last_text
    return first.value, last.value + (parse_duration("1d") if is_whole_day else 1), True


def _check_period(text: str) -> str:
    parse_period(text)
    return text


DeclaredPeriods = Annotated[list[Annotated[str, AfterValidator(_check_period)]], OneOrMore]


class Checks(Section):
    """The data checks look at the input before a run trains, and before it publishes scores."""

    columns: ActionOrAuto = Field(
        "auto",
        description="What to do when a feature or target is added, is removed or changes its kind. "
        "`auto` warns, but stops scoring if the live model predicts something else than the spec.",
    )
    volume: ActionOrAuto = Field(
        "auto",
        description="What to do when the number of training rows or of scores changes by more than "
        "`max_volume`. `auto` warns, but stops scores that would replace far more.",
    )
    missing: Action = Field(
        "stop",
        description="What to do when a column's share of missing values rises by more than "
        "`max_missing`.",
    )
    constant: Action = Field(
        "stop",
        description="What to do when a feature or target that used to vary has one value in all "
        "the new rows.",
    )
    units: Action = Field(
        "stop",
        description="What to do when a column's size and spread jump together in the new rows, as "
        "they do in other units.",
    )
    drift: Action = Field(
        "warn",
        description="What to do when a column's distribution drifts by more than `max_drift`.",
    )
    ids: Action = Field(
        "stop",
        description="What to do when new user ids look like known ids in another spelling. With "
        "`warn`, each gets the split of the user that it resembles.",
    )
    repeats: Action = Field(
        "stop",
        description="What to do when several files hold the same rows, as when a file is "
        "delivered twice.",
    )
    gaps: Action = Field(
        "stop",
        description="What to do when a log has a hole or a sharp fall that its own past does not "
        "explain.",
    )
    leakage: Action = Field(
        "stop",
        description="What to do when a column of a log seems to be written after its row was "
        "logged.",
    )
    lost: DeclaredPeriods = Field(
        [],
        description="The periods whose rows are lost, in whole or in part, such as "
        "`2025-03-01/2025-03-21`. They give no label, and features skip them.",
    )
    quiet: DeclaredPeriods = Field(
        [],
        description="The periods in which users really were quiet, such as a closure. They stop "
        "no run.",
    )
    max_volume: float = Field(
        3.0,
        gt=1,
        description="The largest factor by which the number of rows may grow or shrink.",
    )
    max_missing: float = Field(
        0.25,
        ge=0,
        le=1,
        description="The largest allowed rise in a column's missing values, as a share of all "
        "rows.",
    )
    max_drift: float = Field(
        0.2,
        ge=0,
        le=1,
        description="The largest allowed drift of a column, from 0 (none) to 1. It is the "
        "Kolmogorov-Smirnov distance for numbers, and the total variation distance "
        "for labels.",
    )
    ignore: Columns = Field(
        [],
        description="The columns that the data checks skip, because they are expected to change.",
    )


class Evaluate(Section):
    """These settings add detail to the evaluation on test users."""

    slices: Columns = Field(
        [],
        description="The columns to slice the test rows by. Metrics are also reported for each "
        "slice.",
    )


class Gate(Section):
    """The gate decides whether the candidate replaces the live model."""

    tolerance: float = Field(
        0.02,
        ge=0,
        description="How much higher the candidate's loss may be than the live model's, and than "
        "the best earlier versions', where 0.02 means 2%. The whole 95% interval must be within "
        "this limit.",
    )
    floors: dict[Column, float] = Field(
        {},
        description="The worst value that the candidate may have for a metric, keyed by `METRIC` "
        "or `TARGET/METRIC`.",
    )
    slice_tolerance: float | None = Field(
        None,
        ge=0,
        description="Reject the candidate if, in any slice, its loss is higher than the live "
        "model's by more than this share across the whole 95% interval.",
    )
    if_incomparable: Literal["reject", "beat_constant"] = Field(
        "reject",
        description="What to do when the live model cannot be scored on the new data: reject the "
        "candidate, or judge it as a first model.",
    )
    promote: bool = Field(
        True,
        description="Set this to false to run every step, but change nothing that is live. "
        "`--no-promote` sets it.",
    )
