"""Lengths of time: a number in the time column's own units, or for dates text such as `7d`."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator

_WITH_UNIT = r"(\d+(?:\.\d+)?) ?([a-zA-Z]+)"
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


def parse_duration(span: float | str) -> float:
    """In seconds, if it has a unit."""
    if match := re.fullmatch(_WITH_UNIT, str(span)):
        if match[2] not in _SECONDS:
            raise ValueError(f"{span!r} has an unknown unit. Use {', '.join(_SECONDS)}.")
        return float(match[1]) * _SECONDS[match[2]]
    try:
        return float(str(span))
    except ValueError:
        raise ValueError(f"{span!r} is not a length of time. Write it as 30 or 7d.") from None


def _read(given: Any) -> float | str:
    if not (length := parse_duration(given)) > 0:
        raise ValueError(f"{given!r} should be greater than 0.")
    return str(given) if re.fullmatch(_WITH_UNIT, str(given)) else length


Duration = Annotated[float | str, BeforeValidator(_read)]
