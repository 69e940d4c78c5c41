"""A duration is a number in the time column's own units or, for dates, text such as `7d`."""

import math
import re
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

#: As the time to score at, this means just after the end of the log.
NEWEST = "newest"
_NUMBER_WITH_UNIT = r"(\d+(?:\.\d+)?) ?([a-zA-Z]+)"
_SECONDS_PER_UNIT = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


def parse_duration(duration: float | str) -> float:
    """Returns a duration in seconds if it has a unit, and otherwise the number itself."""
    if match := re.fullmatch(_NUMBER_WITH_UNIT, str(duration)):
        number, unit = match.groups()
        if unit not in _SECONDS_PER_UNIT:
            units = ", ".join(_SECONDS_PER_UNIT)
            raise ValueError(f"{duration!r} has an unknown unit. Use one of {units}.")
        return float(number) * _SECONDS_PER_UNIT[unit]
    try:
        return float(str(duration))
    except ValueError:
        raise ValueError(f"{duration!r} is not a length of time. Write it as 30 or 7d.") from None


def unit_of(duration: float | str) -> tuple[str, float]:
    """Returns the name and the length of a duration's unit. A plain number has "" and 1."""
    match = re.fullmatch(_NUMBER_WITH_UNIT, str(duration))
    return (match[2], _SECONDS_PER_UNIT[match[2]]) if match else ("", 1)


class Time(NamedTuple):
    value: float  # for a date, in seconds since 1970
    is_date: bool


def parse_time(text: str) -> Time:
    """Reads a point in time, which is a plain number or an ISO date. The default zone is UTC."""
    try:
        if math.isfinite(float(text)):
            return Time(float(text), is_date=False)
    except ValueError:
        pass
    try:
        date = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(
            f"{text!r} is not a time. Write it as 2025-03-01 or 2025-03-01 09:30, or as a number "
            "if the time column holds numbers."
        ) from None
    return Time(date.replace(tzinfo=date.tzinfo or UTC).timestamp(), is_date=True)


def _validate_duration(value: Any) -> float | str:
    """Returns a duration with a unit as text, and any other as a float."""
    length = parse_duration(value)
    if not length > 0:  # also refuses NaN
        raise ValueError(f"{value!r} should be greater than 0.")
    return str(value) if re.fullmatch(_NUMBER_WITH_UNIT, str(value)) else length


Duration = Annotated[float | str, BeforeValidator(_validate_duration)]
