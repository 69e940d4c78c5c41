"""Defines the time range whose rows a run uses, and the periods that a spec declares."""

import numpy as np
import pyarrow as pa

from ..documents import Record
from ..errors import InputError
from ..io.column_types.cells import as_numbers
from ..spec import Spec
from ..spec.durations import parse_duration
from ..spec.evaluation import parse_period

#: Each period is `start <= time < end`. They ascend, and do not touch.
Periods = list[tuple[float, float]]
DAY = parse_duration("1d")
TOO_OLD = "rows older than data.lookback"
TOO_NEW = "rows too new for their labels, or dated after the end of the data"


class Period(Record):
    """A run uses the rows after `start` and up to `end`, but does not train after `cutoff`."""

    column: str
    start: float | None
    end: float
    cutoff: float | None

    def excluded_rows(self, table: pa.Table) -> dict[str, np.ndarray]:
        """Returns a mask of rows for each reason to leave a row out."""
        times = self._times(table)
        start = -np.inf if self.start is None else self.start
        return {
            "rows without a time": np.isnan(times),
            TOO_OLD: times <= start,
            TOO_NEW: times > self.end,
        }

    def includes(self, table: pa.Table) -> np.ndarray:
        """Returns a mask of the rows that lie in the period."""
        return ~np.any(list(self.excluded_rows(table).values()), axis=0)

    def within(self, table: pa.Table) -> pa.Table:
        """Returns the rows of the table that lie in the period."""
        return table.filter(self.includes(table))

    def held_out(self, table: pa.Table) -> np.ndarray:
        """Returns a mask of the rows after the cutoff."""
        cutoff = np.inf if self.cutoff is None else self.cutoff
        return self._times(table) > cutoff

    def _times(self, table: pa.Table) -> np.ndarray:
        return as_numbers(table[self.column]).astype(np.float64, copy=False)


def selects_by_time(spec: Spec) -> bool:
    data = spec.data
    return bool(data.time and (data.lookback or data.label_delay or spec.split.holdout))


def period_up_to(end: float, spec: Spec) -> Period:
    data, holdout = spec.data, spec.split.holdout
    assert data.time
    return Period(
        column=data.time,
        start=end - parse_duration(data.lookback) if data.lookback else None,
        end=end,
        cutoff=end - parse_duration(holdout) if holdout else None,
    )


def declared_periods(texts: list[str], setting: str, has_dates: bool) -> Periods:
    """Reads the periods of a setting, which must be of the same kind as the table's times."""
    periods = []
    for text in texts:
        start, end, is_date = parse_period(text)
        if is_date != has_dates:
            held, example = (
                ("dates", "2025-03-01/2025-03-21") if has_dates else ("numbers", "60/80")
            )
            raise InputError(
                f"{setting} has {text}, but the times are {held}. Write a period as {example}."
            )
        periods.append((start, end))
    return merge_periods(periods)


def merge_periods(periods: Periods) -> Periods:
    merged: Periods = []
    for start, end in sorted(periods):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def is_within(times: np.ndarray, periods: Periods) -> np.ndarray:
    return np.searchsorted(np.ravel(periods), times, side="right") % 2 == 1


def skip_periods(times: np.ndarray, periods: Periods) -> np.ndarray:
    """Returns the times on a clock that stands still during the periods."""
    for start, end in reversed(periods):
        times = np.where(times < end, np.minimum(times, start), times - (end - start))
    return times
