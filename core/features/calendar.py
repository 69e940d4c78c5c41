"""Computes cyclical calendar features, using only operations that ONNX supports."""

import math

import torch
from torch import Tensor

#: Each timestamp gives a sine and a cosine for each of four cycles.
CALENDAR_PARTS = 8
_SECONDS_IN_DAY = 86_400
_DAYS_IN_ERA = 146_097  # The Gregorian calendar repeats every 400 years.
_DAYS_BEFORE_1970 = 719_468  # counted from 1 March of the year 0


def calendar_parts(seconds: Tensor) -> Tensor:
    """Turns seconds since 1970, of shape [..., n], into features of shape [..., 8 * n].

    They are the sines and then the cosines of the time of day, the weekday, the day of the month
    and the month, in UTC.
    """
    total_seconds = (seconds + _DAYS_BEFORE_1970 * _SECONDS_IN_DAY).long().clamp(min=0)
    days = _divide(total_seconds, _SECONDS_IN_DAY)

    # Years start in March here, so that a leap day is the last day of its year.
    day_of_era = days - _divide(days, _DAYS_IN_ERA) * _DAYS_IN_ERA
    leap_days = (
        _divide(day_of_era, 1460) - _divide(day_of_era, 36_524) + _divide(day_of_era, 146_096)
    )
    year_of_era = _divide(day_of_era - leap_days, 365)
    days_before_year = 365 * year_of_era + _divide(year_of_era, 4) - _divide(year_of_era, 100)
    day_of_year = day_of_era - days_before_year
    months_since_march = _divide(5 * day_of_year + 2, 153)

    second_of_day = total_seconds - days * _SECONDS_IN_DAY
    weekday = days + 2 - _divide(days + 2, 7) * 7  # Monday is 0.
    day_of_month = day_of_year - _divide(153 * months_since_march + 2, 5)
    cycle_fractions = [
        second_of_day.float() / _SECONDS_IN_DAY,
        weekday.float() / 7,
        day_of_month.float() / 31,
        (months_since_march + 2).float() / 12,
    ]
    angles = torch.cat(cycle_fractions, -1) * (2 * math.pi)
    return torch.cat([angles.sin(), angles.cos()], -1)


def _divide(dividend: Tensor, divisor: int) -> Tensor:
    """Divides integers, and discards the remainder."""
    return torch.div(dividend, divisor, rounding_mode="trunc")
