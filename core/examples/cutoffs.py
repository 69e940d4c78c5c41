"""Places the cut-offs, and finds the users who give an example at each."""

import math

import numpy as np

from ..errors import InputError
from ..io.column_types.number_dates import date_of_number
from ..spec.durations import parse_time
from .aggregates import SECONDS_PER_DAY
from .events import Timeline


def cutoff_times(every: float, after: float, up_to: float) -> np.ndarray:
    """Returns the multiples of `every` with `after < time <= up_to`."""
    times = np.arange(math.floor(after / every), math.floor(up_to / every) + 2) * every
    return times[(times > after) & (times <= up_to)]


def examples_at(cutoffs: np.ndarray, log: Timeline, active: float) -> Timeline:
    """Returns each user at each cut-off that comes at most `active` after one of their rows."""
    first_rows = np.flatnonzero(np.diff(log.groups, prepend=-1))
    last_rows = np.flatnonzero(np.diff(log.groups, append=-1))
    first_cutoffs = np.searchsorted(cutoffs, log.times[first_rows], side="right")
    ends = np.searchsorted(cutoffs - active, log.times[last_rows], side="right")
    counts = np.maximum(ends - first_cutoffs, 0)
    positions = np.arange(counts.sum()) - np.repeat(
        counts.cumsum() - counts - first_cutoffs, counts
    )
    users, times = np.repeat(log.groups[first_rows], counts), cutoffs[positions]
    is_active = log.rows_before(users, times) > log.rows_before(users, times - active)
    return Timeline(users, times)[is_active]


def time_like_log(text: str, setting: str, has_dates: bool) -> float:
    """Reads a time that the user gave, which must be of the same kind as the log's."""
    try:
        time = parse_time(text)
    except ValueError as error:
        raise InputError(f"{setting}: {error}") from None
    if has_dates and not time.is_date and (date := date_of_number(time.value)) is not None:
        return date
    if time.is_date != has_dates:
        held, example = ("dates", "a date such as 2025-03-01") if has_dates else ("numbers", "one")
        raise InputError(f"{setting} is {text}, but the log's times are {held}. Give {example}.")
    return time.value


def just_after(newest: float, has_dates: bool) -> float:
    """Returns the next day, second or whole number, so that recency counts as at a cut-off."""
    if has_dates and newest % SECONDS_PER_DAY == 0:
        return newest + SECONDS_PER_DAY
    if has_dates or newest % 1 == 0:
        return math.floor(newest) + 1
    return math.nextafter(newest, math.inf)
