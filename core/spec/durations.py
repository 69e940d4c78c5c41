"""A duration is a number in the time column's own units or, for dates, text such as `7d`."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator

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


def _validate_duration(value: Any) -> float | str:
    """Returns a duration with a unit as text, and any other as a float."""
    length = parse_duration(value)
    if not length > 0:  # also refuses NaN
        raise ValueError(f"{value!r} should be greater than 0.")
    return str(value) if re.fullmatch(_NUMBER_WITH_UNIT, str(value)) else length


Duration = Annotated[float | str, BeforeValidator(_validate_duration)]
