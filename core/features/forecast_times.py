"""Finds the time that each forecast is for, even if it lies after the end of its series."""

import zoneinfo

import numpy as np
import pandas as pd
import pyarrow as pa

from ..io.column_types.cells import as_numbers
from .windows import TimeStep, Windows, rows_to_end

_HOUR = 3600
_DAY = 86_400
_MIN_WEEKS = 4  # without a row on some weekday, before forecasts skip that day
_MEAN_MONTH = 30.44 * _DAY


def fit_time_step(
    windows: Windows, table: pa.Table, time_zone: str | None = None
) -> TimeStep | None:
    """Returns the usual step between the rows of some series, whose files declare `time_zone`."""
    assert windows.time
    gaps = windows.time_gaps(table)[windows.continues_sequence(table)]
    if not (gaps > 0).any():
        return None
    step = TimeStep(length=float(np.quantile(gaps[gaps > 0], 0.5, method="lower")))
    days = round(step.length / _DAY)
    is_in_days = days > 0 and abs(step.length - days * _DAY) <= _HOUR
    if not pa.types.is_timestamp(table[windows.time].type) or not is_in_days:
        return step
    times = np.unique(as_numbers(table[windows.time].drop_null()))
    step.time_zone = _zone_of_calendar(times, time_zone)
    if step.time_zone:  # A day has 23 or 25 hours when the clocks change.
        step.length = days * _DAY
    dates = pd.Series(_wall_times(times, step.time_zone))
    if days == 1 and dates.dt.date.nunique() >= _MIN_WEEKS * dates.dt.weekday.nunique():
        weekdays = np.isin(range(7), dates.dt.weekday)
        step.weekdays = [] if weekdays.all() else weekdays.tolist()
    if days >= 28:
        step.at_month_end = bool(dates.dt.is_month_end.all())
        if step.at_month_end or dates.dt.day.nunique() == 1:
            step.months = round(step.length / _MEAN_MONTH)
    return step


def _zone_of_calendar(times: np.ndarray, declared: str | None) -> str | None:
    """Returns a zone in which the rows keep their time of day, or None if UTC is as good."""

    def times_of_day(zone: str | None) -> np.ndarray:
        return np.unique(as_numbers(pa.array(_wall_times(times, zone))) % _DAY)

    in_utc = times_of_day(None)
    if declared not in (None, "UTC") and len(times_of_day(declared)) <= len(in_utc):
        return declared
    if len(in_utc) != 2 or np.ptp(in_utc) not in (_HOUR, _DAY - _HOUR):
        return None
    # Text and databases give no zone, but the rows show when its clocks changed.
    by_zone = {zone: times_of_day(zone) for zone in sorted(zoneinfo.available_timezones())}
    fitting = [zone for zone, clock in by_zone.items() if len(clock) == 1]
    return min(fitting, key=lambda zone: by_zone[zone][0], default=None)  # Midnight is likeliest.


def _wall_times(times: np.ndarray, zone: str | None) -> pd.DatetimeIndex:
    dates = pd.DatetimeIndex(pd.to_datetime(times, unit="s", utc=True))
    return dates.tz_convert(zone or "UTC").tz_localize(None)


def forecast_times(windows: Windows, table: pa.Table) -> list[np.ndarray]:
    """Returns each row's time at each horizon, in the units of `as_numbers`."""
    assert windows.time
    times = as_numbers(table[windows.time]).astype(np.float64)
    rows_left = rows_to_end(windows.positions(table))
    by_horizon = []
    for horizon in windows.horizons:
        rows_ahead = np.minimum(rows_left, horizon)
        last_known = times[np.arange(len(table)) + rows_ahead]
        by_horizon.append(_add_steps(last_known, horizon - rows_ahead, windows.step))
    return by_horizon


def _add_steps(times: np.ndarray, steps: np.ndarray, step: TimeStep | None) -> np.ndarray:
    if step is None:
        return np.where(steps > 0, np.nan, times)
    if not (step.months or step.time_zone or step.weekdays):
        return times + steps * step.length
    for count in np.unique(steps[steps > 0]):
        dates = _wall_times(times[steps == count], step.time_zone)
        if step.months:
            dates += pd.DateOffset(months=int(count) * step.months)
        elif step.weekdays:
            days = dates.to_numpy().astype("datetime64[D]")
            dates += np.busday_offset(days, count, "backward", step.weekdays) - days
        else:
            dates += pd.Timedelta(seconds=count * step.length)
        if step.at_month_end:
            dates += pd.offsets.MonthEnd(0)
        # Of a time that the clocks repeat, the first is taken.
        is_summer_time = np.ones(len(dates), bool)
        dates = dates.tz_localize(step.time_zone or "UTC", is_summer_time, "shift_forward")
        times[steps == count] = as_numbers(pa.array(dates))
    return times
