"""Computes the metrics of censored times: concordance, the Brier score and the error of the mean.

A row is a time and whether its event was `observed` then. A censored row's event comes later than
its time, so it outlasts an event at the same time.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .weighting import MetricFunction, RowWeights, mean_function, safe_divide


class StepCurve(NamedTuple):
    """A survival function, which is 1 until the first of `times` and then takes `values`."""

    times: np.ndarray
    values: np.ndarray

    def at(self, times: np.ndarray | float) -> np.ndarray:
        return np.r_[1.0, self.values][np.searchsorted(self.times, times, "right")]

    def just_before(self, times: np.ndarray | float) -> np.ndarray:
        return np.r_[1.0, self.values][np.searchsorted(self.times, times, "left")]

    def area(self, horizon: float) -> float:
        """Returns the mean time up to the horizon, which is the restricted mean survival time."""
        widths = np.diff(np.minimum(self.times, horizon), prepend=0, append=horizon)
        return float(widths @ np.r_[1.0, self.values])


def kaplan_meier(
    times: np.ndarray, observed: np.ndarray, weights: np.ndarray, of_censoring: bool = False
) -> StepCurve:
    """Estimates the probability of no event so far or, with `of_censoring`, of no censoring."""
    distinct, ranks = np.unique(times, return_inverse=True)
    events = np.bincount(ranks, weights * observed)
    censored = np.bincount(ranks, weights * ~observed)
    later = np.r_[(events + censored)[:0:-1].cumsum()[::-1], 0]
    staying, leaving = (later, censored) if of_censoring else (later + censored, events)
    return StepCurve(
        distinct, np.nan_to_num(safe_divide(staying, staying + leaving), nan=1).cumprod()
    )


def concordance_function(
    times: np.ndarray, observed: np.ndarray, expected: np.ndarray, rows: RowWeights
) -> MetricFunction:
    """Computes Harrell's concordance index of the `expected` times.

    The estimate is exact. Counting the pairs again in each resample would take too long, so a
    resample moves the estimate by the influence of the users that it repeats or leaves out.
    """
    order = 2 * _dense_ranks(times) + ~observed
    ranks, event_weights = _dense_ranks(expected), rows.weights * observed
    # A pair is an event and a row that outlasts it. These are each row's pairs as the event.
    concordant, pairs = _weigh_later_rows(order, ranks, rows.weights) * event_weights
    concordance = safe_divide(concordant.sum(), pairs.sum())
    influence = np.zeros(rows.n_users)
    if rows.n_users > 1:
        as_later = _weigh_later_rows(-order, ranks.max() - ranks, event_weights) * rows.weights
        gaps = concordant + as_later[0] - concordance * (pairs + as_later[1])
        influence = safe_divide(np.bincount(rows.users, gaps), pairs.sum())
    return lambda counts: {"concordance": (concordance + (counts - 1) @ influence).clip(0, 1)}


def _dense_ranks(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _weigh_later_rows(order: np.ndarray, ranks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns each row's weight of later rows with a higher rank, and of all later rows: [2, rows].

    An equal rank counts half. This is a wavelet matrix: the rows are partitioned by one bit of the
    rank after another, and `start:stop` follows the later rows whose bits so far are the row's own.
    """
    by_order = np.argsort(order)
    start = np.searchsorted(order[by_order], order, "right")
    stop = np.full(len(order), len(order))
    other_ranks, other_weights = ranks[by_order], weights[by_order]

    def sum_in_range(values: np.ndarray) -> np.ndarray:
        sums = np.r_[0, values.cumsum()]
        return sums[stop] - sums[start]

    all_later, higher = sum_in_range(other_weights), np.zeros(len(order))
    for bit in reversed(range(int(ranks.max()).bit_length())):
        has_bit, other_has_bit = ranks >> bit & 1 == 1, other_ranks >> bit & 1 == 1
        higher += ~has_bit * sum_in_range(other_weights * other_has_bit)
        zeros_before = np.r_[0, (~other_has_bit).cumsum()]
        start, stop = (
            np.where(has_bit, zeros_before[-1] + end - zeros_before[end], zeros_before[end])
            for end in (start, stop)
        )
        partition = np.argsort(other_has_bit, kind="stable")
        other_ranks, other_weights = other_ranks[partition], other_weights[partition]
    return np.stack([higher + sum_in_range(other_weights) / 2, all_later])


def brier_function(
    times: np.ndarray,
    observed: np.ndarray,
    y_pred: np.ndarray,
    survival_at: Callable[[np.ndarray, np.ndarray], np.ndarray],
    grid: np.ndarray,
    rows: RowWeights,
) -> MetricFunction:
    """Computes the integrated Brier score, as the mean of the scores at the times of `grid`.

    `survival_at(y_pred, grid)` gives [rows, grid]. Rows whose fate is known stand in for those that
    were censored earlier, by the inverse probability of censoring (Graf et al. 1999).
    """
    followed = kaplan_meier(times, observed, rows.weights, of_censoring=True)
    grid = grid[followed.at(grid) > 0]
    if not len(grid):
        return lambda counts: {}
    event_weights = observed * _inverse(followed.just_before(times))
    survivor_weights = 1 / followed.at(grid)

    def row_values(
        times: np.ndarray, event_weights: np.ndarray, y_pred: np.ndarray
    ) -> dict[str, np.ndarray]:
        survives = times[:, None] > grid
        weights = np.where(survives, survivor_weights, event_weights[:, None])
        return {"brier": (weights * (survives - survival_at(y_pred, grid)) ** 2).mean(1)}

    return mean_function(rows, row_values, times, event_weights, y_pred)


def event_brier_function(
    times: np.ndarray,
    observed: np.ndarray,
    probabilities: np.ndarray,
    grid: np.ndarray,
    rows: RowWeights,
) -> MetricFunction:
    """Computes the mean Brier score of [rows, grid] probabilities of the event by each time.

    A row that was followed up to a time counts there, as it must at the horizon. The score is
    undefined unless some rows reach every time, because it is compared between sets of rows.
    """
    followed = kaplan_meier(times, observed, rows.weights, of_censoring=True)
    if not len(grid) or not followed.just_before(grid).all():
        return lambda counts: {}
    event_weights = _inverse(followed.just_before(times))
    survivor_weights = 1 / followed.just_before(grid)

    def row_values(
        event_times: np.ndarray, times: np.ndarray, event_weights: np.ndarray, y_pred: np.ndarray
    ) -> dict[str, np.ndarray]:
        happened, was_followed = event_times[:, None] <= grid, times[:, None] >= grid
        weights = np.where(happened, event_weights[:, None], was_followed * survivor_weights)
        return {"event_brier": (weights * (happened - y_pred) ** 2).mean(1)}

    event_times = np.where(observed, times, np.inf)
    return mean_function(rows, row_values, event_times, times, event_weights, probabilities)


def time_rmse_function(
    times: np.ndarray, observed: np.ndarray, expected: np.ndarray, horizon: float, rows: RowWeights
) -> MetricFunction:
    """Computes the RMSE of the expected time up to the horizon, weighted as the Brier score is."""
    followed = kaplan_meier(times, observed, rows.weights, of_censoring=True)
    if not followed.just_before(horizon):
        return lambda counts: {}
    is_known, times = observed | (times >= horizon), np.minimum(times, horizon)
    weights = rows.weights * is_known * _inverse(followed.just_before(times))
    compute = mean_function(
        RowWeights(rows.users, weights), lambda errors: {"mean": errors**2}, expected - times
    )
    return lambda counts: {"time_rmse": compute(counts)["mean"] ** 0.5}


def _inverse(probabilities: np.ndarray) -> np.ndarray:
    """Only a row of weight 0 can have the probability 0."""
    return np.nan_to_num(safe_divide(np.ones(1), probabilities))
