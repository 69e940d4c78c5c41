"""Chooses the lengths of time to aggregate over, from the pasts of the training users' examples.

They come from a fixed ladder, so that the features keep their names as the log grows.
"""

import numpy as np

from ....core.examples.definitions import Span
from ....core.examples.events import Timeline

_DATE_LADDER = [
    "1min",
    "10min",
    "1h",
    "6h",
    "1d",
    "7d",
    "30d",
    "90d",
    "180d",
    "365d",
    "730d",
    "1825d",
]
_NUMBER_LADDER = [float(f"{digit}e{power}") for power in range(-3, 16) for digit in (1, 3)]
_MAX_SPANS = 4
_MAX_RATIO = 100  # of the longest pasts to the shortest span


def choose_spans(log: Timeline, examples: Timeline, has_dates: bool) -> list[Span]:
    """Returns spans that are neither empty for nearly all examples, nor all of their past."""
    start = log.rows_before(examples.groups, -np.inf)
    stop = log.rows_before(examples.groups, examples.times)
    has_past = stop > start
    if not has_past.any():
        return []
    now = examples.times[has_past]
    longest = np.quantile(now - log.times[start[has_past]], 0.9)
    shortest = max(np.quantile(now - log.times[stop[has_past] - 1], 0.05), longest / _MAX_RATIO)
    ladder = [
        Span(duration=duration) for duration in (_DATE_LADDER if has_dates else _NUMBER_LADDER)
    ]
    spans = [span for span in ladder if shortest <= span.length < longest]
    if len(spans) <= _MAX_SPANS:
        return spans
    return [spans[round(position)] for position in np.linspace(0, len(spans) - 1, _MAX_SPANS)]
