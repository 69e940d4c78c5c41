"""Finds the time that each forecast is for, even if it lies after the end of its series."""

import numpy as np
import pandas as pd
import pyarrow as pa

from ..tables.cells import as_numbers
from .windows import TimeStep, Windows, rows_to_end

_DAY = 86_400
_MEAN_MONTH = 30.44 * _DAY


def fit_time_step(windows: Windows, table: pa.Table) -> TimeStep | None:
    """Returns the usual step between the rows of some training series."""
    assert windows.time
    gaps = windows.time_gaps(table)[windows.continues_sequence(table)]
    if not (gaps > 0).any():
        return None
    step = TimeStep(length=float(np.quantile(gaps[gaps > 0], 0.5, method="lower")))
    if pa.types.is_timestamp(table[windows.time].type) and step.length >= 28 * _DAY:
        dates = pd.Series(pd.to_datetime(as_numbers(table[windows.time]), unit="s"))
        step.at_month_end = bool(dates.dt.is_month_end.all())
        if step.at_month_end or dates.dt.day.nunique() == 1:
            step.months = round(step.length / _MEAN_MONTH)
    return step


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
    if not step.months:
        return times + steps * step.length
    for count in np.unique(steps[steps > 0]):
        dates = pd.DatetimeIndex(pd.to_datetime(times[steps == count], unit="s"))
        dates += pd.DateOffset(months=int(count) * step.months)
        if step.at_month_end:
            dates += pd.offsets.MonthEnd(0)
        times[steps == count] = as_numbers(pa.array(dates))
    return times
