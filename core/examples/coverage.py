"""Works out which span of time a table really covers, from how its rows lie in time.

Cut-offs, labels, `data.lookback`, scoring and real performance all count from this span, and never
from the newest row, which one mistyped date can move.
"""

import time
from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..documents import Record
from ..formatting import format_time
from ..spec.evaluation import Checks
from .period import DAY, Periods, declared_periods, skip_periods

#: Because of time zones, a valid date may be this far ahead of this machine's clock.
_TIME_ZONE_ALLOWANCE = DAY
_MAX_BINS = 2048
_BIN_WIDTHS = [DAY * 2.0**power for power in range(-60, 100)]
_BINS_NEAR_END = 32
_ROWS_NEAR_END = 30
#: Rows are stray if they are this much rarer than the rows before them, or if they are a handful.
_STRAY_DENSITY = 0.01
_HANDFUL_DENSITY = 0.1
_HANDFUL = 5


class TimeCounts(Record):
    """A histogram of times, without its empty bins. It is the same however the rows are cut up."""

    width: float = 0
    first: list[float] = []  # the oldest time in each bin, in ascending order
    last: list[float] = []
    rows: list[int] = []
    rows_without_time: int = 0

    @classmethod
    def of(cls, times: np.ndarray) -> "TimeCounts":
        known = np.sort(times[np.isfinite(times)])
        counts = _into_bins(known, known, np.ones(len(known), np.int64), min_width=0)
        counts.rows_without_time = len(times) - len(known)
        return counts

    @classmethod
    def merge(cls, shards: Iterable["TimeCounts"]) -> "TimeCounts":
        shards = [cls(), *shards]
        first = np.concatenate([shard.first for shard in shards])
        last = np.concatenate([shard.last for shard in shards])
        rows = np.concatenate([shard.rows for shard in shards])
        order, width = np.argsort(first), max(shard.width for shard in shards)
        counts = _into_bins(first[order], last[order], rows[order], width)
        counts.rows_without_time = sum(shard.rows_without_time for shard in shards)
        return counts


def _into_bins(
    first: np.ndarray, last: np.ndarray, rows: np.ndarray, min_width: float
) -> TimeCounts:
    """Uses the narrowest bins of which few enough have rows. `first` must ascend."""
    if not len(first):
        return TimeCounts()

    def bin_starts(times: np.ndarray, width: float) -> np.ndarray:
        return np.flatnonzero(np.diff(np.floor(times / width), prepend=-np.inf))

    some_times = first[:: 1 + len(first) // (4 * _MAX_BINS)]
    widths = [width for width in _BIN_WIDTHS if width >= min_width]
    index = bisect_left(
        widths[:-1], True, key=lambda width: len(bin_starts(some_times, width)) <= _MAX_BINS
    )
    starts = bin_starts(first, widths[index])
    while len(starts) > _MAX_BINS and index + 1 < len(widths):
        index += 1
        starts = bin_starts(first, widths[index])
    return TimeCounts(
        width=widths[index],
        first=first[starts].tolist(),
        last=np.maximum.reduceat(last, starts).tolist(),
        rows=np.add.reduceat(rows, starts).astype(np.int64).tolist(),
    )


class Coverage(Record):
    """A table covers the time from `start` to `end`, except for the `lost` periods."""

    start: float
    end: float
    has_dates: bool
    lost: Periods = []
    rows: int = 0
    rows_without_time: int = 0
    #: The rows outside the span, and the oldest and the newest time of all rows.
    stray_rows: int = 0
    oldest: float = 0
    newest: float = 0
    #: Is kept only if a sample of the table has too few users to show how its rows lie in time.
    counts: TimeCounts | None = None

    def covers(self, starts: np.ndarray | float, ends: np.ndarray) -> np.ndarray:
        """Says for each span `start <= time < end` whether none of its rows can be absent."""
        is_covered = (starts >= self.start) & (ends <= self.end)
        for lost_start, lost_end in self.lost:
            is_covered &= (ends <= lost_start) | (starts >= lost_end)
        return is_covered

    def until(self, end: float) -> "Coverage":
        return self.model_copy(update={"end": min(self.end, end)})

    def describe_stray_rows(self, column: str | None) -> list[str]:
        if not self.stray_rows:
            return []
        start, end = (format_time(time, self.has_dates) for time in (self.start, self.end))
        outermost = [
            time for time in (self.oldest, self.newest) if not self.start <= time <= self.end
        ]
        examples = " and ".join(_format_stray(time, self.has_dates) for time in outermost)
        rows = "1 stray row has" if self.stray_rows == 1 else f"{self.stray_rows:,} stray rows have"
        return [
            f"{rows} a value of {column!r} far outside the others, as far as {examples}. The data "
            f"is taken to run from {start} to {end}. Correct those times, or if the time between "
            "was really quiet, list it in checks.quiet."
        ]


def _format_stray(time: float, has_dates: bool) -> str:
    try:
        return format_time(time, has_dates)
    except (OverflowError, ValueError, OSError):
        return "a year outside the calendar"


class _Bins(NamedTuple):
    first: np.ndarray
    last: np.ndarray
    rows: np.ndarray

    def head(self, count: int) -> "_Bins":
        return _Bins(self.first[:count], self.last[:count], self.rows[:count])

    def mirrored(self) -> "_Bins":
        return _Bins(-self.last[::-1], -self.first[::-1], self.rows[::-1])


def find_coverage(counts: TimeCounts, has_dates: bool, checks: Checks) -> Coverage:
    """Leaves out the rows that are dated in the future, and the stray rows at both ends."""
    if not counts.rows:
        return Coverage(start=0, end=0, has_dates=has_dates)
    lost = declared_periods(checks.lost, "checks.lost", has_dates)
    quiet = declared_periods(checks.quiet, "checks.quiet", has_dates)
    first, last, rows = np.array(counts.first), np.array(counts.last), np.array(counts.rows)
    bins = _Bins(skip_periods(first, quiet), skip_periods(last, quiet), rows)
    if has_dates:  # unless all the rows lie in the future, as in a plan or a simulation
        in_past = int(np.searchsorted(first, time.time() + _TIME_ZONE_ALLOWANCE))
        bins = bins.head(in_past or len(rows))

    stop = _without_stray_end(bins)
    if _has_busy_stretch_after(bins, stop, has_dates):
        stop = len(bins.rows)  # The log went on after a hole, which is for the checks to find.
    start = stop - _without_stray_end(bins.head(stop).mirrored())
    if first[start] - first[0] < (last[stop - 1] - first[start]) / 10:
        start = 0  # Many logs begin with a trickle.
    return Coverage(
        start=first[start],
        end=last[stop - 1],
        has_dates=has_dates,
        lost=lost,
        rows=int(rows[start:stop].sum()),
        rows_without_time=counts.rows_without_time,
        stray_rows=int(rows.sum() - rows[start:stop].sum()),
        oldest=first[0],
        newest=last[-1],
    )


def _without_stray_end(bins: _Bins) -> int:
    """Returns how many bins are left once the stray rows at the end are cut off.

    The cut is where the rate of rows most likely fell to a lower one, for Poisson counts.
    """
    count, rows_so_far = len(bins.rows), bins.rows.cumsum()
    rows_after = rows_so_far[-1] - rows_so_far
    time_after = bins.last[-1] - bins.last
    cut = max(int(np.searchsorted(rows_so_far, 0.9 * rows_so_far[-1], "right")) - 1, 1)
    if cut >= count - 1:
        return count
    while True:  # A log that fades out slowly moves the cut on, as the rate before it falls.
        rate = _rate_up_to(bins, cut)
        expected, observed = rate * time_after[cut:-1], rows_after[cut:-1]
        ratio = np.maximum(expected / observed, 1)
        best = cut + int(np.argmax(observed * (ratio - 1 - np.log(ratio))))
        if best == cut:
            break
        cut = best
    is_far = time_after[cut] > (bins.last[cut] - bins.first[0]) / 2
    max_density = (
        _HANDFUL_DENSITY if count - 1 - cut <= _HANDFUL else _STRAY_DENSITY * (1 + 2 * is_far)
    )
    is_sparse = rows_after[cut] <= max_density * rate * time_after[cut]
    if not is_sparse or time_after[cut] <= 2 * _usual_pause(bins.head(cut + 1)):
        return count
    # One far row makes any thin end look stray, so the rest is judged again without it.
    pauses = bins.first[cut + 1 :] - bins.last[cut:-1]
    if pauses.argmax() and pauses.max() > time_after[cut] / 2:
        return _without_stray_end(bins.head(cut + 1 + int(pauses.argmax())))
    return cut + 1


def _rate_up_to(bins: _Bins, index: int) -> float:
    rows_so_far = bins.rows.cumsum()
    by_rows = int(np.searchsorted(rows_so_far, rows_so_far[index] - _ROWS_NEAR_END))
    since = max(min(index - _BINS_NEAR_END, by_rows), 0)
    length = bins.last[index] - bins.last[since]
    return float((rows_so_far[index] - rows_so_far[since]) / length) if length else 0.0


def _usual_pause(bins: _Bins) -> float:
    """Returns the third longest time without rows, so that one or two holes are not usual."""
    pauses = np.sort(bins.first[1:] - bins.last[:-1])
    return float(pauses[-3:].min()) if len(pauses) else 0.0


def _has_busy_stretch_after(bins: _Bins, stop: int, has_dates: bool) -> bool:
    if stop == len(bins.rows):
        return False
    length = (bins.last[stop - 1] - bins.first[0]) / 200
    if has_dates:
        length = min(length, 2 * DAY)
    length = max(length, float(np.median(np.diff(bins.first[:stop]))))
    times, rows_so_far = bins.first[stop:], np.r_[0, bins.rows[stop:].cumsum()]
    ends = np.searchsorted(times, times + length)
    rows, usual_rows = rows_so_far[ends] - rows_so_far[:-1], _rate_up_to(bins, stop - 1) * length
    if times[0] - bins.last[stop - 1] >= (bins.last[stop - 1] - bins.first[0]) / 4:
        return bool((rows > max(_ROWS_NEAR_END, usual_rows / 4)).any())  # as with a mistyped year
    has_several_times = ends - np.arange(len(times)) >= 3
    is_part_of_a_day = has_several_times & (rows > usual_rows / 10)
    return bool(((rows > max(_HANDFUL, usual_rows / 4)) | is_part_of_a_day).any())
