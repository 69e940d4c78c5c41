"""The parts of a timestamp, in operations that ONNX has."""

import math

import torch
from torch import Tensor

CALENDAR_PARTS = 8
_DAY = 86_400
_DAYS_BEFORE_1970 = 719_468  # since 1 March of the year 0


def calendar_parts(seconds: Tensor) -> Tensor:
    """[..., n] seconds since 1970 to [..., 8 n]: the sine and cosine of the time of day, the
    weekday, the day of the month and the month, in UTC."""
    elapsed = (seconds + _DAYS_BEFORE_1970 * _DAY).long().clamp(min=0)
    days = _over(elapsed, _DAY)
    # The Gregorian calendar repeats every 400 years. Years start in March, so leap days come last.
    in_era = days - _over(days, 146_097) * 146_097
    year = _over(in_era - _over(in_era, 1460) + _over(in_era, 36_524) - _over(in_era, 146_096), 365)
    in_year = in_era - (365 * year + _over(year, 4) - _over(year, 100))
    month = _over(5 * in_year + 2, 153)
    turns = [
        (elapsed - days * _DAY).float() / _DAY,
        (days + 2 - _over(days + 2, 7) * 7).float() / 7,
        (in_year - _over(153 * month + 2, 5)).float() / 31,
        (month + 2).float() / 12,
    ]
    angles = torch.cat(turns, -1) * (2 * math.pi)
    return torch.cat([angles.sin(), angles.cos()], -1)


def _over(count: Tensor, divisor: int) -> Tensor:
    return torch.div(count, divisor, rounding_mode="trunc")
