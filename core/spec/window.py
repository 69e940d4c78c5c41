"""The `window` section turns each user's rows into sequences."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from .durations import Duration
from .section import Section


class Window(Section):
    """A window is a run of consecutive rows from one series, which the model reads at once."""

    length: int = Field(gt=0, le=10_000, description="The number of consecutive rows in a window.")
    stride: PositiveInt = Field(
        1, description="Train on every Nth window only. Evaluation still scores every window."
    )
    predict: Literal["last", "every"] = Field(
        "last",
        description="Whether the model predicts at the last step of a window, or at every step.",
    )
    horizon: NonNegativeInt = Field(
        0,
        description="How many rows ahead the target is predicted. With 0, it is the current row's "
        "target.",
    )
    max_gap: Duration | None = Field(
        None,
        description="A gap between rows that is longer than this starts a new series. Give it in "
        "the time column's units or, for dates, with a unit: `30s`, `15min`, `2h`, "
        "`7d`, `1w`.",
    )
