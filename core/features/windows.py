"""This module finds each user's series in a table that is sorted by user, sequence and time."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from ..documents import Record
from ..io.column_types.cells import Cells, as_sortable
from ..spec import Spec
from ..spec.durations import parse_duration


def left_out_if_empty(default: Any) -> Any:
    """Declares a field that is not stored while it is empty.

    Checkpoints are matched to their data by a hash of the stored schema, which must stay the same.
    """
    return Field(default, exclude_if=lambda value: not value)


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

    def shift_by_horizon(self, values: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Gives each row the values from `horizon` rows later in its series, or NaN at its end.

        `values` is [rows, targets]. Listed horizons repeat along the targets.
        """
        if not self.horizon:
            return values
        horizons = self.horizons or [self.horizon]
        shifted = np.full_like(values, np.nan)
        for index, horizon in enumerate(horizons):
            targets = slice(index, None, len(horizons))
            source_rows = np.flatnonzero(positions >= horizon)
            shifted[source_rows - horizon, targets] = values[source_rows, targets]
        return shifted


def rows_to_end(positions: np.ndarray) -> np.ndarray:
    """Counts the rows that follow each row in its series."""
    starts = np.flatnonzero(positions == 0)
    lengths = np.diff(starts, append=len(positions))
    return np.repeat(lengths, lengths) - 1 - positions


def _equals_previous(cells: Cells) -> np.ndarray:
    """Compares each cell after the first with the one before it. Two missing cells are equal."""
    previous = cells[:-1]
    current = cells[1:]
    both_missing = pc.and_(previous.is_null(nan_is_null=True), current.is_null(nan_is_null=True))
    is_equal = pc.or_(pc.equal(previous, current).fill_null(False), both_missing)
    return is_equal.to_numpy(zero_copy_only=False).copy()
