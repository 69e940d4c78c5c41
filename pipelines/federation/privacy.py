"""Coarsens a site's statistics where they would reveal the values of single users."""

import numpy as np

from ...core.features.stats import QUANTILE_LEVELS, ColumnStats

_VALUES_BETWEEN_QUANTILES = 10


def coarsen_stats(stats: dict[str, ColumnStats]) -> dict[str, ColumnStats]:
    """Smooths the quantiles, in place, and returns `stats`."""
    for column_stats in stats.values():
        if column_stats.quantiles:
            column_stats.quantiles = _coarsen_quantiles(column_stats.quantiles, column_stats.count)
    return stats


def _coarsen_quantiles(quantiles: list[float], n_values: int) -> list[float]:
    """Keeps only quantiles that have several values between them, and interpolates the rest."""
    last_index = len(QUANTILE_LEVELS) - 1
    n_intervals = int(np.clip(n_values // _VALUES_BETWEEN_QUANTILES, 1, last_index))
    knots = np.linspace(0, last_index, n_intervals + 1).round().astype(int)
    levels = np.array(QUANTILE_LEVELS)
    return np.interp(levels, levels[knots], np.array(quantiles)[knots]).tolist()
