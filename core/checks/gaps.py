"""Finds holes and sharp falls in a log that its own past does not explain.

Rows are counted in windows of whole cycles. For dates a cycle is a week, so that closed days and
long weekends are no fall.
"""

import math
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..examples.coverage import Coverage
from ..examples.period import DAY, Periods, declared_periods, is_within, merge_periods, skip_periods
from ..formatting import format_time
from ..spec.evaluation import Checks
from .findings import Problem

_WEEK = 7 * DAY
_YEAR = 52 * _WEEK
#: By a window's length in cycles: the share of the usual rows at or below which it is a fall.
_FALL_SHARES = {1: 0.3, 2: 0.5, 4: 0.6}
_SHARP_SHARE = 0.7  # in a fall's first cycle; a slow decline stays above it
_MIN_DEVIANCE = 25  # five standard errors
_STANDARD_DEVIATIONS = 3.5  # of the changes from one cycle to the next
_MIN_PAST_CYCLES = 3
_RECENT_CYCLES = 6
_CYCLES_BEYOND_A_PEAK = 26
_MAX_RISE = 1.3  # above the long-run level; a higher one is a peak, which may end
_FALLS_THAT_ARE_USUAL = 3  # With this many others like it, a fall is no fault.
_LONGEST_REGULAR_BREAK = 18 * DAY  # Only a season explains a longer one.
_SHORTEST_OUTAGE = 2.9 * DAY
_SHARE_AFTER_CHRISTMAS = 0.7
EMPTY_SHARE = 0.05


class Gap(NamedTuple):
    """Rows are missing between two times, both of which have rows or are the log's end."""

    after: float
    before: float
    share: float  # of the usual rows, that it has

    @property
    def lost_time(self) -> float:
        return (self.before - self.after) * (1 - self.share)


def choose_cycle(times: np.ndarray, coverage: Coverage, horizon: float | None) -> float:
    """`horizon` is the shortest length of time that the model is about, such as a label's."""
    length = coverage.end - coverage.start
    horizon = horizon or length / 10
    if coverage.has_dates and horizon >= 2 * DAY:
        cycle = _WEEK
    elif coverage.has_dates and length >= 4 * DAY:
        cycle = DAY
    else:
        cycle = max(min(horizon / 4, length / 8), length / 500)
        if not coverage.has_dates:  # These may be days, whose holidays no calendar shows.
            cycle = max(cycle, min(length / 17, 22))
    # A log of monthly rows has nothing in most weeks.
    pauses = np.diff(times[_last_of_each(times, cycle / 7)]) if cycle else []
    if not len(pauses):
        return 0.0
    return cycle * max(math.ceil(np.quantile(pauses, 0.9, method="lower") / cycle - 0.01), 1)


def _last_of_each(times: np.ndarray, step: float) -> np.ndarray:
    return np.flatnonzero(np.diff(np.floor(times / step), append=np.inf))


def find_gaps(
    times: np.ndarray, rows: np.ndarray, coverage: Coverage, cycle: float, checks: Checks
) -> list[Gap]:
    """Returns the unexplained gaps.

    `times` ascend, and `rows` has the rows at each, scaled so that an independent visit is 1.
    """
    skipped = coverage.lost
    if coverage.has_dates and cycle in (DAY, _WEEK):
        skipped = merge_periods([*skipped, *_turns_of_the_year(coverage)])
    is_used = (times >= coverage.start) & (times <= coverage.end) & ~is_within(times, skipped)
    if not cycle or not is_used.any():
        return []
    activity = _Activity(times[is_used], rows[is_used], coverage, skipped, cycle)
    outages = activity.outages() if coverage.has_dates and cycle == _WEEK else []
    all_gaps = _without_overlaps([*activity.gaps(), *outages])
    quiet = declared_periods(checks.quiet, "checks.quiet", coverage.has_dates)
    gaps = [gap for gap in all_gaps if not _is_declared(gap, quiet, cycle)]
    pauses = np.diff(skip_periods(times[is_used], merge_periods([*skipped, *quiet])))

    def is_explained(gap: Gap) -> bool:
        after, before = skip_periods(np.array(gap[:2]), coverage.lost)
        least = (before - after) * (1 - gap.share) * 2 / 3
        others = [other for other in all_gaps if other.lost_time >= least and other != gap]
        if coverage.has_dates and _is_seasonal(gap, others, activity):
            return True
        if cycle == _WEEK and gap.lost_time > _LONGEST_REGULAR_BREAK:
            return False
        like_it = sum(other in gaps for other in others)
        return max(like_it, int(np.count_nonzero(pauses >= least)) - 1) >= _FALLS_THAT_ARE_USUAL

    return [gap for gap in gaps if not is_explained(gap)]


def _without_overlaps(gaps: Iterable[Gap]) -> list[Gap]:
    """Keeps the deepest of gaps that overlap, and returns them with the newest first."""
    kept: list[Gap] = []
    for gap in sorted(gaps, key=lambda gap: gap.share):
        if all(gap.before <= other.after or other.before <= gap.after for other in kept):
            kept.append(gap)
    return sorted(kept, reverse=True)


def _turns_of_the_year(coverage: Coverage) -> Periods:
    """Many businesses close then, and a log's first year has no past to show it."""
    first, last = (datetime.fromtimestamp(time, UTC) for time in (coverage.start, coverage.end))
    years = range(max(first.year - 1, 1), last.year + 1)
    starts = [datetime(year, 12, 22, tzinfo=UTC).timestamp() for year in years]
    return [(start, start + 2 * _WEEK) for start in starts]


def _is_declared(gap: Gap, quiet: Periods, cycle: float) -> bool:
    """A fall to a new level is declared once. A hole must be declared to its end."""
    return any(
        start - cycle <= gap.after < end and (gap.before <= end + cycle or gap.share > EMPTY_SHARE)
        for start, end in quiet
    )


def _is_seasonal(gap: Gap, others: list[Gap], activity: "_Activity") -> bool:
    easter = pd.Timestamp(gap.after, unit="s") + pd.offsets.Easter()
    if easter.timestamp() < gap.before < gap.after + 6 * DAY:
        return True
    for shift in (-_YEAR, _YEAR):
        # Easter and the lunar new year move by weeks.
        if any(abs(other.after - gap.after - shift) <= 5 * _WEEK for other in others):
            return True
        if activity.share_between(gap.after + shift, gap.before + shift) <= gap.share + 0.15:
            return True
    return False


class _Activity:
    """Counts a log's rows in any window, on a clock that leaves out the skipped periods."""

    def __init__(
        self,
        times: np.ndarray,
        rows: np.ndarray,
        coverage: Coverage,
        skipped: Periods,
        cycle: float,
    ) -> None:
        self._skipped, self._cycle, self._has_dates = skipped, cycle, coverage.has_dates
        self._real_times = np.r_[times, coverage.end]
        self._times = skip_periods(self._real_times, skipped)
        self._rows_so_far = np.r_[0, np.cumsum(rows), np.sum(rows)]
        self._start, self._end = self._times[0], self._times[-1]

    def _count(self, after: np.ndarray, up_to: np.ndarray) -> np.ndarray:
        margin = self._cycle / 100  # daylight saving time moves the rows of one weekday by an hour
        first, stop = (np.searchsorted(self._times, edge + margin) for edge in (after, up_to))
        return self._rows_so_far[stop] - self._rows_so_far[first]

    def _past_cycles(self, times: np.ndarray) -> np.ndarray:
        """Returns the rows in each whole cycle before each time, the newest first, or else NaN."""
        ends = times[:, None] - self._cycle * np.arange(_CYCLES_BEYOND_A_PEAK)
        counts = self._count(ends - self._cycle, ends).astype(np.float64)
        is_before_start = ends - self._cycle * 0.8 < self._start
        is_before_start[:, 0] = False
        return np.where(is_before_start, np.nan, counts)

    @staticmethod
    def _usual_rows(past: np.ndarray) -> np.ndarray:
        """Takes the lowest of three estimates, so that neither a peak nor a decline is a fall."""
        recent, longer = np.nanmedian(past[:, :_RECENT_CYCLES], 1), np.nanmedian(past, 1)
        return np.minimum(past[:, 0], np.minimum(recent, _MAX_RISE * longer))

    def share_between(self, after: float, before: float) -> float:
        """Returns the share of the usual rows that a period has, or infinity if it is not known."""
        start, end = skip_periods(np.array([[after], [before]]), self._skipped)
        usual = self._usual_rows(self._past_cycles(start)) * (end - start) / self._cycle
        if start < self._start + self._cycle or end > self._end or not usual:
            return np.inf
        return float((self._count(start, end) / usual)[0])

    def gaps(self) -> Iterator[Gap]:
        cycle = self._cycle
        last_rows = _last_of_each(self._times[:-1], cycle / 7)
        onsets, past = self._times[last_rows], self._past_cycles(self._times[last_rows])
        usual = self._usual_rows(past)
        if self._has_dates:  # Trade slows down from the middle of December.
            day_of_year = pd.to_datetime(self._real_times[last_rows], unit="s").day_of_year
            usual[(day_of_year <= 7) | (day_of_year >= 344)] *= _SHARE_AFTER_CHRISTMAS
        past_cycles = np.isfinite(past[:, :_RECENT_CYCLES]).sum(1)
        lowest_usual_share = np.exp(-_STANDARD_DEVIATIONS * _volatility(past))
        is_sharp = self._count(onsets, onsets + cycle) <= _SHARP_SHARE * usual
        is_sharp_for_long = self._count(onsets, onsets + 2 * cycle) <= 2 * _FALL_SHARES[4] * usual
        shares = np.full(len(onsets), np.inf)
        for cycles, max_share in _FALL_SHARES.items():
            ends = onsets + cycles * cycle
            rows = self._count(onsets, ends)
            share = rows / np.maximum(usual * cycles, 1e-9)
            is_fall = is_sharp & (is_sharp_for_long | (cycles == 1))
            is_fall &= (ends <= self._end + cycle / 14) & (
                share <= min(max_share, lowest_usual_share)
            )
            # A log may open with a rush, which says nothing of what is usual.
            is_fall &= (past_cycles >= _MIN_PAST_CYCLES) | (rows == 0)
            is_fall &= _deviance(rows, cycles, usual * past_cycles, past_cycles) >= _MIN_DEVIANCE
            shares = np.where(is_fall, np.minimum(share, shares), shares)

        next_onset = -np.inf
        for index in np.flatnonzero(np.isfinite(shares)):
            if onsets[index] >= next_onset:
                gap = self._locate(onsets[index], usual[index] / cycle, shares[index])
                after, before = skip_periods(np.array(gap[:2]), self._skipped)
                # After a fall to a new level there may be a hole, so the search soon goes on.
                next_onset = max(after, onsets[index]) + cycle
                if gap.share <= EMPTY_SHARE:
                    next_onset = max(before, next_onset)
                yield gap

    def outages(self) -> Iterator[Gap]:
        """In a log that never rests, a few days without any row are a hole."""
        pauses = np.diff(self._times)
        if len(pauses) <= _FALLS_THAT_ARE_USUAL:
            return
        shortest = max(3.9 * np.sort(pauses)[-_FALLS_THAT_ARE_USUAL - 1], _SHORTEST_OUTAGE)
        is_beside_skipped = np.diff(self._real_times) > pauses + 1
        for index in np.flatnonzero((pauses >= shortest) & ~is_beside_skipped):
            usual = self._usual_rows(self._past_cycles(self._times[[index]]))[0]
            if usual * pauses[index] / self._cycle >= _MIN_DEVIANCE:
                yield Gap(self._real_times[index], self._real_times[index + 1], 0.0)

    def _locate(self, onset: float, usual_rate: float, share: float) -> Gap:
        """Finds the stretch that falls furthest short of a rate between the usual and the low."""
        cycle = self._cycle
        first = int(np.searchsorted(self._times, onset - cycle))
        times, rows_so_far = self._times[first:], self._rows_so_far[first:]
        due = usual_rate * (1 + share) / 2 * (times - times[0])
        after_row, before_row = due - rows_so_far[1:], due - rows_so_far[:-1]
        start = int(np.argmin(after_row[: np.searchsorted(times[:-1], onset + cycle)]))
        shortfall = before_row[start + 1 :]
        has_recovered = shortfall < np.maximum.accumulate(shortfall) - usual_rate * cycle
        stop = start + 1 + int(np.argmax(shortfall[: np.argmax(np.r_[has_recovered, True])]))
        rows = rows_so_far[stop] - rows_so_far[start + 1]
        share = min(rows / max(usual_rate * (times[stop] - times[start]), 1e-9), 1)
        return Gap(self._real_times[first + start], self._real_times[first + stop], float(share))


def _volatility(past: np.ndarray) -> float:
    """Returns a robust standard deviation of the logarithm of a cycle's rows."""
    pairs = past[(past[:, :2] > 0).all(1), :2]
    changes = np.abs(np.log(pairs[:, 0] / pairs[:, 1]))
    return 1.48 * float(np.median(changes)) / math.sqrt(2) if len(changes) else 0.0


def _deviance(
    rows: np.ndarray, cycles: int, past_rows: np.ndarray, past_cycles: np.ndarray
) -> np.ndarray:
    """Returns the likelihood-ratio statistic for two Poisson counts having the same rate."""
    rate = np.maximum(rows + past_rows, 1e-9) / (cycles + past_cycles)

    def term(count: np.ndarray, length: np.ndarray | int) -> np.ndarray:
        return count * np.log(np.maximum(count, 1e-9) / (rate * length))

    return 2 * (term(rows, cycles) + term(past_rows, past_cycles))


def describe_gap(gap: Gap, table: str, has_dates: bool) -> Problem:
    first, last = gap.after, gap.before
    if has_dates and last - first >= 3 * DAY:
        first, last = (first // DAY + 1) * DAY, (last // DAY - 1) * DAY
    elif has_dates or (first % 1 == 0 and last % 1 == 0 and last - first > 1):
        first, last = math.floor(first) + 1, math.ceil(last) - 1
    first, last = (format_time(time, has_dates) for time in (first, last))
    amount = f"only {gap.share:.0%} of its usual rows"
    if gap.share <= EMPTY_SHARE:
        amount = "hardly any rows" if gap.share else "no rows"
    period = f"{first}/{last}".replace(" ", "T")
    return Problem(
        "gaps",
        f"{table} has {amount} from {first} to {last}, which its past does not explain.",
        declaration=f"checks.quiet: [{period}]",
        advice=f"If the rows are lost for good, set checks.lost: [{period}].",
    )
