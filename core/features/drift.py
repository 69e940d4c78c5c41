"""Measures how far one column's distribution is from another's."""

import numpy as np

from ..io.stats import ColumnStats

# Rarer labels are pooled into one, or sampling noise alone would look like drift.
MAX_LABELS_COMPARED = 50


def measure_drift(old: ColumnStats, new: ColumnStats) -> float | None:
    """Returns the distance between two distributions, or None if they cannot be compared."""
    if old.quantiles and new.quantiles:
        return _kolmogorov_smirnov_distance(old.quantiles, new.quantiles)
    if old.vocabulary and new.count and not new.quantiles:
        return _total_variation_distance(old, new)
    return None


def _kolmogorov_smirnov_distance(old_quantiles: list[float], new_quantiles: list[float]) -> float:
    points = np.array(old_quantiles + new_quantiles)
    old_ranks = np.searchsorted(old_quantiles, points, "right")
    new_ranks = np.searchsorted(new_quantiles, points, "right")
    return float(np.abs(old_ranks - new_ranks).max() / len(old_quantiles))


def _total_variation_distance(old: ColumnStats, new: ColumnStats) -> float:
    labels = list(old.vocabulary)[:MAX_LABELS_COMPARED]
    differences = [
        old.vocabulary[label] / old.count - new.vocabulary.get(label, 0) / new.count
        for label in labels
    ]
    # Shares sum to 1, so the pooled rest differs by as much as these labels do in total.
    difference_of_rest = abs(sum(differences))
    return (sum(abs(difference) for difference in differences) + difference_of_rest) / 2
