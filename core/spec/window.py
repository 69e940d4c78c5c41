"""The `window` section."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from .durations import Duration
from .section import Section


class Window(Section):
    length: int = Field(gt=0, le=10_000, description="The rows that the model sees at once.")
    stride: PositiveInt = Field(1, description="Train on every so many windows. All are scored.")
    predict: Literal["last", "every"] = Field(
        "last", description="A prediction at the window's last step, or at each of its steps."
    )
    horizon: NonNegativeInt = Field(0, description="Predict the target this many rows ahead.")
    max_gap: Duration | None = Field(
        None,
        description="A longer pause starts a new series. In the time column's units, or for "
        "dates as in `30s`, `15min`, `2h`, `7d`, `1w`.",
    )
