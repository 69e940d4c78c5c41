"""The `window` section turns each user's rows into sequences."""

from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    TypeAdapter,
    field_validator,
    model_validator,
)

from .durations import Duration
from .section import Columns, Section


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
    horizon: NonNegativeInt | list[PositiveInt] = Field(
        0,
        description="How many rows ahead the target is predicted. With 0, it is the current row's "
        "target. A list, such as `[1, 2, 7]`, gives one model an output for each horizon.",
    )
    known: Columns = Field(
        [],
        description="The features whose future values are known in advance, such as holidays. A "
        "forecast also reads them in the rows that it predicts.",
    )
    max_gap: Duration | None = Field(
        None,
        description="A gap between rows that is longer than this starts a new series. Give it in "
        "the time column's units or, for dates, with a unit: `30s`, `15min`, `2h`, "
        "`7d`, `1w`.",
    )

    @field_validator("horizon", mode="before")
    @classmethod
    def _parse_horizon(cls, horizon: Any) -> Any:
        """Gives one error for a bad value, where the union would give one for each of its types."""
        if not isinstance(horizon, list | tuple):
            return TypeAdapter(NonNegativeInt).validate_python(horizon)
        horizons = TypeAdapter(list[PositiveInt]).validate_python(horizon)
        if not horizons or len(set(horizons)) < len(horizons):
            raise ValueError("list at least one horizon, and each only once.")
        return sorted(horizons)

    @model_validator(mode="after")
    def _check_known_has_a_horizon(self) -> Self:
        if self.known and not self.horizon:
            raise ValueError("`known` applies only to a forecast. Set `horizon` to 1 or more.")
        return self

    @property
    def listed_horizons(self) -> list[int]:
        """This is empty if the horizon is a single number, whose outputs have no suffix."""
        return self.horizon if isinstance(self.horizon, list) else []

    @property
    def longest_horizon(self) -> int:
        return max(self.horizon) if isinstance(self.horizon, list) else self.horizon
