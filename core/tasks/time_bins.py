"""Cuts the time up to a horizon into bins, and estimates and reads survival curves on them.

Bin k is `edges[k] < time <= edges[k + 1]`, and the first bin also holds the time 0. A curve has
the probability of no event by the end of each bin, and is a straight line within a bin.
"""

import math

import numpy as np

from ..io.stats import QUANTILE_LEVELS

_BINS = 20
_HORIZON_PERCENTILE = 98  # beyond it, too few rows are left to learn from


def default_horizon(quantiles: list[float]) -> float:
    """Returns the end of the study if many rows reach it, or else a round time near the end."""
    late, longest = quantiles[_HORIZON_PERCENTILE], quantiles[-1]
    return _rounded(late) if 0 < late < longest and _rounded(late) <= longest else longest


def round_times(horizon: float) -> list[float]:
    """Returns the last three of 1, 2, 5, 10 and so on, which seldom change as the data grows."""
    power = math.floor(math.log10(horizon))
    times = [float(f"{digit}e{tens}") for tens in (power - 1, power) for digit in (1, 2, 5)]
    return [time for time in times if time <= horizon and (time >= 1 or horizon < 2)][-3:]


def shares_of(horizon: float) -> list[float]:
    """Returns about a sixth and a half of the horizon, and the horizon."""
    early = [_rounded(horizon / 6), _rounded(horizon / 2)]
    return sorted({max(round(time), 1) if horizon >= 2 else time for time in early} | {horizon})


def choose_edges(quantiles: list[float], horizon: float, required: list[float]) -> list[float]:
    """Spaces the edges halfway between equal numbers of rows and equal lengths of time."""
    times, levels = np.array(quantiles), np.array(QUANTILE_LEVELS)
    is_early = times < horizon
    times = np.r_[0, times[is_early], horizon]
    levels = np.r_[0, levels[is_early], levels[is_early].max(initial=0) + 0.01]
    progress = (levels / levels[-1] + times / horizon) / 2
    edges = np.interp(np.arange(1, _BINS) / _BINS, progress, times)
    # A bin between two whole numbers would have no events.
    edges = np.ceil(edges) if np.mean(times % 1 == 0) > 0.9 else map(_rounded, edges)
    return sorted({0.0, *(float(edge) for edge in edges if edge < horizon), *required, horizon})


def _rounded(time: float) -> float:
    return float(f"{time:.2g}")


def bin_of(times: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """A time beyond the horizon gets the number after the last bin's."""
    return np.searchsorted(edges[1:], times)


def _place(times: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each time's bin, and the share of that bin that has passed, up to the horizon."""
    bins = np.minimum(bin_of(times, edges), len(edges) - 2)
    return bins, np.minimum((times - edges[bins]) / np.diff(edges)[bins], 1)


def life_table(
    times: np.ndarray, observed: np.ndarray, weights: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """Returns each bin's weight of events, weight at risk and sum of event times, as [3, bins].

    A row that is censored within a bin is at risk for the share of it that it was followed.
    """
    n_bins = len(edges) - 1
    bins, shares = _place(times, edges)
    is_event = observed & (times <= edges[-1])
    ending = np.bincount(bins, weights, n_bins)
    outlasting = np.r_[ending[:0:-1].cumsum()[::-1], 0]
    return np.stack(
        [
            np.bincount(bins, weights * is_event, n_bins),
            np.bincount(bins, weights * np.where(is_event, 1, shares), n_bins) + outlasting,
            np.bincount(bins, weights * is_event * times, n_bins),
        ]
    )


def hazards_of(curve: np.ndarray) -> np.ndarray:
    """Returns the probability of the event in each bin, for a row that has reached that bin."""
    return 1 - curve / np.r_[1, curve[:-1]]


def survival_at(curves: np.ndarray, edges: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Reads [rows, bins] curves at [times], or each at its own [rows, 1] time."""
    bins, shares = _place(np.atleast_2d(times), edges)
    curves = np.concatenate([np.ones((len(curves), 1)), curves], axis=1)
    before, after = (np.take_along_axis(curves, index, 1) for index in (bins, bins + 1))
    return before + shares * (after - before)
