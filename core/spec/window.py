"""The `window` section."""

import re
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from .section import Section

_DURATION = r"(\d+(?:\.\d+)?) ?([a-zA-Z]+)"
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


class Window(Section):
    length: int = Field(gt=0, le=10_000, description="The rows that the model sees at once.")
    stride: PositiveInt = Field(1, description="Train on every so many windows. All are scored.")
    predict: Literal["last", "every"] = Field(
        "last", description="A prediction at the window's last step, or at each of its steps."
    )
    horizon: NonNegativeInt = Field(0, description="Predict the target this many rows ahead.")
    max_gap: PositiveFloat | str | None = Field(
        None,
        description="A longer pause starts a new series. In the time column's units, or for "
        "dates as in `30s`, `15min`, `2h`, `7d`, `1w`.",
    )

    @field_validator("max_gap", mode="before")
    @classmethod
    def _read_gap(cls, given: Any) -> Any:
        if not (match := re.fullmatch(_DURATION, str(given))):
            return float(str(given))
        if match[2] not in _SECONDS:
            raise ValueError(f"{given!r} has an unknown unit. Use {', '.join(_SECONDS)}.")
        return given

    @property
    def longest_pause(self) -> float | None:
        if match := re.fullmatch(_DURATION, str(self.max_gap)):
            return float(match[1]) * _SECONDS[match[2]]
        return None if self.max_gap is None else float(self.max_gap)
