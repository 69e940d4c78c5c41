"""Picks the newest examples. A model serves the future, so how it did long ago says little."""

import math
from collections.abc import Iterator

import numpy as np

#: The views of the newest rows, and the share of the rows that each has. A backfill may be of any
#: size, so no single share is sure to hold only recent rows.
NEWEST_VIEWS = {"newest_quarter": 1 / 4, "newest_16th": 1 / 16, "newest_64th": 1 / 64}
_MIN_ROWS = 30
_SHARE_OF_CUTOFFS_JUDGED = 0.25


def first_judged_cutoff(cutoffs: np.ndarray, count: int | None) -> float:
    """Returns the oldest of the cut-offs that early stopping and the gate judge a model on.

    `cutoffs` are those of the examples that have a label, and `count` is `cutoffs.newest`.
    """
    distinct = np.unique(cutoffs)
    count = count or math.ceil(len(distinct) * _SHARE_OF_CUTOFFS_JUDGED)
    return float(distinct[-count:][0])


def start_of_newest(times: np.ndarray, share: float) -> float | None:
    """Returns the time from which on about this share of the rows lie, or None without times."""
    times = times[np.isfinite(times)]
    return float(np.quantile(times, 1 - share, method="higher")) if len(times) else None


def newest_rows(times: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each view's name and mask, unless it has too few rows or repeats the view before."""
    previous_count = len(times)
    for name, share in NEWEST_VIEWS.items():
        start = start_of_newest(times, share)
        if start is None:
            return
        mask = times >= start
        count = np.count_nonzero(mask)
        if _MIN_ROWS <= count < previous_count:
            yield name, mask
        previous_count = count
