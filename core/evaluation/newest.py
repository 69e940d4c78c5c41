"""Picks the newest examples. A model serves the future, so how it did long ago says little."""

import math
from collections.abc import Iterator

import numpy as np

from .results import JudgedPeriod

#: The views of the newest rows, and the share of the rows that each has. A backfill may be of any
#: size, so no single share is sure to hold only recent rows.
NEWEST_VIEWS = {"newest_quarter": 1 / 4, "newest_16th": 1 / 16, "newest_64th": 1 / 64}
#: The view without the rows that are older than those that the live model was judged on.
WITHOUT_BACKFILL = "without_backfill"
_MIN_BACKFILLED_SHARE = 0.05
_MIN_ROWS = 30
_SHARE_OF_CUTOFFS_JUDGED = 0.25


def first_judged_cutoff(cutoffs: np.ndarray, count: int | None, unfinished: float = 0) -> float:
    """Returns the oldest of the cut-offs that early stopping and the gate judge a model on.

    `cutoffs` are those of the examples that have a label, and `count` is `cutoffs.newest`.
    Those within `unfinished` of the last are judged but not counted, as their spans are cut short.
    """
    distinct = np.unique(cutoffs)
    distinct = distinct[distinct <= max(distinct[-1] - unfinished, distinct[0])]
    count = count or math.ceil(len(distinct) * _SHARE_OF_CUTOFFS_JUDGED)
    return float(distinct[-count:][0])


def judged_period(times: np.ndarray) -> JudgedPeriod | None:
    """Returns None if no row has a time."""
    times = times[np.isfinite(times)]
    if not len(times):
        return None
    start, recent, end = np.quantile(times, [0.01, 15 / 16, 1], method="lower")
    return JudgedPeriod(start=start, recent=recent, end=end)


def newest_rows(times: np.ndarray, live_start: float | None) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each view's name and mask, unless it has too few rows or repeats the view before.

    `live_start` is the time at which the live model's own test rows began.
    """
    if live_start is not None and _MIN_BACKFILLED_SHARE <= np.mean(times < live_start) < 1:
        yield WITHOUT_BACKFILL, ~(times < live_start)
    known_times = times[np.isfinite(times)]
    if not len(known_times):
        return
    previous_count = len(times)
    for name, share in NEWEST_VIEWS.items():
        mask = times >= np.quantile(known_times, 1 - share, method="higher")
        count = np.count_nonzero(mask)
        if _MIN_ROWS <= count < previous_count:
            yield name, mask
        previous_count = count
