"""The view of an example as a window: the last rows of its series, with padding in front.

A step is padding if it lies before the start of its series. The exported model has no input for a
mask, so such steps are sent with every value missing, and it takes all leading steps without a
value as padding. Training applies the same rule, so that it sees the same windows.
"""

import zoneinfo
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..documents import Record, left_out_if_empty
from ..io.column_types.cells import Cells, as_numbers, as_sortable
from ..io.shuffle import sort_order
from ..spec import Spec
from ..spec.durations import parse_duration
from .views import Steps

if TYPE_CHECKING:  # It is imported where it is used, because commands that only read need none.
    import pandas as pd

_GAP_FACTOR = 1.5  # a time step this many times the median counts as a gap
_STEPS_PER_BLOCK = 1 << 18  # limits the memory that `count_real_steps` uses
_HOUR = 3600
_DAY = 86_400
_MIN_WEEKS = 4  # without a row on some weekday, before forecasts skip that day
_MEAN_MONTH = 30.44 * _DAY


class TimeStep(Record):
    """The usual time between two rows of a series."""

    length: float  # in seconds, for dates
    months: int = 0  # if the step is a whole number of calendar months
    at_month_end: bool = False
    time_zone: str | None = left_out_if_empty(None)  # if the step follows that zone's calendar
    weekdays: list[bool] = left_out_if_empty([])  # from Monday, if daily rows never fall on some


class Windows(Record):
    """The settings by which a model's rows are grouped into series and cut into windows.

    A series is a run of rows with the same user and sequence, and no time gap above `max_gap`.
    """

    user: str
    sequence: str | None
    time: str | None
    length: int
    every_step: bool
    horizon: int  # the longest
    max_gap: float | None
    horizons: list[int] = left_out_if_empty([])  # if the spec lists them
    known: list[str] = left_out_if_empty([])
    step: TimeStep | None = left_out_if_empty(None)  # is fitted only for listed horizons

    @classmethod
    def from_spec(cls, spec: Spec) -> "Windows | None":
        window = spec.window
        if window is None:
            return None
        return cls(
            user=spec.data.user,
            sequence=spec.data.sequence,
            time=spec.data.time,
            length=window.length,
            every_step=window.predict == "every",
            horizon=window.longest_horizon,
            horizons=window.listed_horizons,
            known=window.known,
            max_gap=parse_duration(window.max_gap) if window.max_gap else None,
        )

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.user, self.sequence, self.time) if name]

    @property
    def is_sequence(self) -> bool:
        return True

    def order(self, table: pa.Table, users: np.ndarray) -> np.ndarray:
        return sort_order(table, users, self.sequence, self.time)

    def at_horizon(self, values: np.ndarray, table: pa.Table) -> np.ndarray:
        """Listed horizons repeat along the targets."""
        if not self.horizon:
            return values
        positions = self.positions(table)
        horizons = self.horizons or [self.horizon]
        shifted = np.full_like(values, np.nan)
        for index, horizon in enumerate(horizons):
            targets = slice(index, None, len(horizons))
            source_rows = np.flatnonzero(positions >= horizon)
            shifted[source_rows - horizon, targets] = values[source_rows, targets]
        return shifted

    def on_stride(self, table: pa.Table, stride: int) -> np.ndarray:
        if stride == 1:
            return np.ones(len(table), bool)
        # The stride counts back from the last label, so the latest rows are always trained on.
        return (rows_to_end(self.positions(table)) - self.horizon) % stride == 0

    def count_steps(self, table: pa.Table, has_value: np.ndarray | None = None) -> np.ndarray:
        positions = self.positions(table)
        if has_value is None:
            counts = np.minimum(positions + 1, self.length)
        else:
            counts = count_real_steps(has_value, positions, self.length)
        return counts.astype(np.int16)[:, None]

    def steps(self, rows: Any, step_counts: Any, library: Any) -> Steps:
        return window_rows(rows, step_counts, self.length, library)

    def count_irregular_times(self, table: pa.Table) -> Counter[str]:
        """Counts repeated times and gaps between consecutive rows of the same series."""
        steps = self.time_gaps(table)[self.continues_sequence(table)]
        positive_steps = steps[steps > 0]
        median_step = 0
        if len(positive_steps):
            median_step = np.quantile(positive_steps[:10_000], 0.5, method="lower")
        gaps = np.count_nonzero(positive_steps > _GAP_FACTOR * median_step)
        series_breaks = np.count_nonzero(positive_steps > (self.max_gap or np.inf))
        return Counter(
            {
                "rows with the same time as the row before": len(steps) - len(positive_steps),
                f"gaps of over {_GAP_FACTOR} times the usual step": int(gaps),
                "gaps that start a new series": int(series_breaks),
            }
        )

    def continues_sequence(self, table: pa.Table) -> np.ndarray:
        """Says for each row after the first whether it has the previous row's user and sequence."""
        continues = _equals_previous(table[self.user])
        if self.sequence:
            continues &= _equals_previous(table[self.sequence])
        return continues

    def time_gaps(self, table: pa.Table) -> np.ndarray:
        """Returns the time between consecutive rows. For dates it is in seconds."""
        times = as_sortable(table[self.time]) if self.time else np.arange(len(table))
        gaps = np.diff(times)  # before any cast to float, which would round large integers
        if gaps.dtype.kind == "m":
            return gaps / np.timedelta64(1, "s")
        return gaps

    def positions(self, table: pa.Table) -> np.ndarray:
        """Returns each row's position in its series, counting from 0."""
        continues_series = self.continues_sequence(table)
        if self.max_gap is not None:
            continues_series &= self.time_gaps(table) <= self.max_gap
        rows = np.arange(len(table))
        series_starts = np.maximum.accumulate(np.where(np.r_[False, continues_series], 0, rows))
        return rows - series_starts


def rows_to_end(positions: np.ndarray) -> np.ndarray:
    """Counts the rows that follow each row in its series."""
    starts = np.flatnonzero(positions == 0)
    lengths = np.diff(starts, append=len(positions))
    return np.repeat(lengths, lengths) - 1 - positions


def _equals_previous(cells: Cells) -> np.ndarray:
    """Compares each cell after the first with the one before it. Two missing cells are equal."""
    previous = cells[:-1]
    current = cells[1:]
    if not cells.null_count and not pa.types.is_floating(cells.type):
        return pc.equal(previous, current).to_numpy(zero_copy_only=False).copy()
    both_missing = pc.and_(previous.is_null(nan_is_null=True), current.is_null(nan_is_null=True))
    is_equal = pc.or_(pc.equal(previous, current).fill_null(False), both_missing)
    return is_equal.to_numpy(zero_copy_only=False).copy()


def window_rows(ends: Any, step_counts: Any, length: int, library: Any) -> Steps:
    """Lays out the windows that end at the rows `ends`. `library` is numpy or torch.

    `step_counts` is [windows, 1], and says how many of each window's last steps are real.
    """
    steps_back = library.arange(length - 1, -1, -1, device=ends.device)
    rows = (ends[:, None] - steps_back).clip(min=0)
    return Steps(rows, is_real=steps_back < step_counts)


def real_steps(has_value: Any) -> Any:
    """Marks the steps of each window from the first one that has a value."""
    return has_value.cumsum(1) > 0


def count_real_steps(has_value: np.ndarray, positions: np.ndarray, length: int) -> np.ndarray:
    """Counts the real steps in the window that ends at each row of a table."""
    counts = np.minimum(positions + 1, length)
    # Only a window whose first row has no value can have more padding than that.
    first_rows = np.arange(len(counts)) - counts + 1
    affected = np.flatnonzero(~has_value[first_rows])
    block_size = max(_STEPS_PER_BLOCK // length, 1)
    for start in range(0, len(affected), block_size):
        ends = affected[start : start + block_size]
        rows, is_in_series = window_rows(ends, counts[ends, None], length, np)
        counts[ends] = real_steps(has_value[rows] & is_in_series).sum(1)
    return counts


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
    dates = _wall_times(times, step.time_zone).to_series()
    if days == 1 and dates.dt.date.nunique() >= _MIN_WEEKS * dates.dt.day_of_week.nunique():
        weekdays = np.isin(range(7), dates.dt.day_of_week)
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


def _wall_times(times: np.ndarray, zone: str | None) -> "pd.DatetimeIndex":
    import pandas as pd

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
    import pandas as pd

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
