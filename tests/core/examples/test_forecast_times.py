"""Forecasts are dated by the calendar of the rows' own time zone."""

import pandas as pd
import pyarrow as pa
import pytest

from userfold.core.examples.windows import Windows, fit_time_step, forecast_times


@pytest.mark.parametrize(
    ("zone", "is_declared", "start", "end", "step"),
    [
        ("Europe/Berlin", True, "2024-10-01", "2024-10-26", "D"),
        ("Europe/Berlin", True, "2024-03-01", "2024-03-29", "D"),
        ("Europe/Berlin", False, "2024-03-01", "2024-10-26", "D"),
        ("America/New_York", False, "2024-01-01", "2024-10-28", "W-MON"),
        ("Europe/Berlin", True, "2024-04-01", "2024-09-01", "MS"),
        ("Asia/Tokyo", True, "2024-01-31", "2024-09-30", "ME"),
        ("Europe/Berlin", True, "2024-10-26", "2024-10-27 01:00", "h"),
        ("Europe/Berlin", True, "2024-09-01", "2024-10-24", "B"),
        ("UTC", False, "2024-10-21", "2024-10-25", "D"),
        ("UTC", False, "2024-03-01", "2024-10-26", "D"),
    ],
)
def test_horizons_go_on_as_the_rows_would(zone, is_declared, start, end, step):
    dates = pd.date_range(start, end, freq=step, tz=zone)
    table = pa.table({"user": [1] * len(dates), "at": dates.tz_convert("UTC")})
    settings = {"sequence": None, "length": 3, "every_step": False, "max_gap": None}
    windows = Windows(user="user", time="at", horizon=3, horizons=[1, 2, 3], **settings)
    windows.step = fit_time_step(windows, table, zone if is_declared else None)
    expected = pd.date_range(dates[-1], periods=4, freq=step)[1:]
    assert [times[-1] for times in forecast_times(windows, table)] == [
        date.timestamp() for date in expected
    ]
