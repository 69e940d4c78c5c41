"""Tells real dates from the placeholders that databases write for "no date" and "for ever"."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_DAY = 86_400
_YEAR = 365.2425 * _DAY
# A day between two dates that are this many years away may be part of a sparse series.
_MAX_YEARS_BETWEEN = 11


class Placeholder(NamedTuple):
    """A placeholder covers the times from `start` until before `end`, in seconds since 1970."""

    name: str
    start: float
    end: float


def seconds_at(day: str) -> float:
    return float(np.datetime64(day, "s").astype(np.int64))


def _around(first_day: str, last_day: str | None = None) -> Placeholder:
    """Includes the day before and the day after, to which a time zone may have moved it."""
    name = f"{first_day} to {last_day}" if last_day else first_day
    return Placeholder(
        name, seconds_at(first_day) - _DAY, seconds_at(last_day or first_day) + 2 * _DAY
    )


#: These take in 0000-00-00, 0001-01-01, 4712-12-31, 9999-12-31 and both infinities.
FAR_PAST = Placeholder("1000-01-01 or earlier", -np.inf, seconds_at("1000-01-03"))
FAR_FUTURE = Placeholder("2900-01-01 or later", seconds_at("2900-01-01"), np.inf)
#: These are placeholders only in a column that has no other dates near them.
_POSSIBLY_REAL = (
    _around("1582-10-15"),  # the first Gregorian day
    _around("1600-12-31", "1601-01-01"),  # Windows
    _around("1677-09-21"),  # the lowest time in nanoseconds
    _around("1753-01-01"),  # SQL Server
    _around("1754-08-30"),  # 0001-01-01, after an overflow in nanoseconds
    _around("1800-01-01"),
    _around("1816-03-29", "1816-03-30"),  # 9999-12-31, after an overflow in nanoseconds
    _around("1840-12-31"),  # MUMPS
    _around("1858-11-17"),  # VMS
    _around("1899-12-30", "1900-01-01"),  # Excel, Access and SQL Server
    _around("1901-01-01"),
    _around("1901-12-13"),  # the lowest time in 32 bits
    _around("1904-01-01"),  # Excel for Mac
    _around("1960-01-01"),  # SAS and Stata
    _around("1970-01-01"),  # Unix
    _around("2038-01-19"),  # MySQL, and the highest time in 32 bits
    _around("2079-06-06"),  # SQL Server's smalldatetime
    _around("2099-01-01"),
    _around("2099-12-31", "2100-01-01"),
    _around("2100-12-31"),
    _around("2106-02-07"),  # ClickHouse's DateTime
    _around("2149-06-06"),  # ClickHouse's Date
    _around("2154-12-31"),  # Dynamics AX
    _around("2199-12-31", "2200-01-01"),
    _around("2262-04-11"),  # the highest time in nanoseconds
    _around("2299-12-31"),  # ClickHouse's Date32
    _around("2499-12-31", "2500-01-01"),
)
PLACEHOLDERS = (FAR_PAST, *_POSSIBLY_REAL, FAR_FUTURE)
POSSIBLY_REAL_NAMES = [placeholder.name for placeholder in _POSSIBLY_REAL]


@dataclass
class DateProfile:
    """Summarises a column of dates, a chunk at a time."""

    #: The number of cells on each placeholder's days, by its name.
    counts: Counter[str] = field(default_factory=Counter)
    #: The lowest and highest of those cells in each chunk.
    extremes: dict[str, set[float]] = field(default_factory=dict)
    #: The years, counted from 1970, that have any other date.
    years: set[int] = field(default_factory=set)

    def add(self, timestamps: pa.Array | pa.ChunkedArray) -> None:
        seconds = _as_seconds(timestamps.drop_null())
        if not len(seconds):
            return
        extremes = np.array([seconds.min(), seconds.max()])
        if extremes_suffice(*extremes):
            seconds = extremes
        for name, start, end in placeholders_between(*extremes):
            is_placeholder = (seconds >= start) & (seconds < end)
            if is_placeholder.any():
                times = seconds[is_placeholder]
                self.counts[name] += len(times)
                self.extremes.setdefault(name, set()).update((times.min(), times.max()))
                seconds = seconds[~is_placeholder]
        self.years.update(pc.unique(np.floor(seconds / _YEAR).astype(np.int16)).to_pylist())

    def merge(self, other: "DateProfile") -> None:
        self.counts += other.counts
        self.years |= other.years
        for name, times in other.extremes.items():
            self.extremes.setdefault(name, set()).update(times)

    def real_dates(self) -> list[str]:
        """Returns the names of the placeholders that are ordinary dates in this column."""
        return [placeholder.name for placeholder in _POSSIBLY_REAL if self._is_real(placeholder)]

    def _is_real(self, placeholder: Placeholder) -> bool:
        if not self.years:  # Times of day are often saved with a database's first date.
            return len(self.extremes.get(placeholder.name, ())) > 1
        distances = [year + 0.5 - placeholder.start / _YEAR for year in self.years]
        has_neighbour = any(abs(distance) < 2 for distance in distances)
        has_earlier = any(-_MAX_YEARS_BETWEEN < distance < 0 for distance in distances)
        has_later = any(0 < distance < _MAX_YEARS_BETWEEN for distance in distances)
        return has_neighbour or (has_earlier and has_later)


def placeholders_between(lowest: float, highest: float) -> list[Placeholder]:
    return [item for item in PLACEHOLDERS if item.start <= highest and item.end > lowest]


def extremes_suffice(lowest: float, highest: float) -> bool:
    """Returns whether the times between these two add nothing to a `DateProfile`."""
    return highest - lowest < _YEAR - _DAY and not placeholders_between(lowest, highest)


def drop_placeholders(
    timestamps: pa.Array | pa.ChunkedArray, real_dates: Collection[str]
) -> pa.Array | pa.ChunkedArray:
    """Turns every placeholder into null, except those that `real_dates` names."""
    if timestamps.null_count == len(timestamps):
        return timestamps
    seconds = _as_seconds(timestamps)
    is_placeholder = np.zeros(len(seconds), bool)
    for name, start, end in placeholders_between(np.nanmin(seconds), np.nanmax(seconds)):
        if name not in real_dates:
            is_placeholder |= (seconds >= start) & (seconds < end)
    if not is_placeholder.any():
        return timestamps
    return pc.if_else(is_placeholder, pa.scalar(None, timestamps.type), timestamps)


def _as_seconds(timestamps: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Takes microsecond timestamps, and returns NaN for null."""
    return timestamps.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
