"""Coarsens a site's statistics where they would reveal the values of single users."""

import numpy as np
import pyarrow as pa

from ...core.features.stats import QUANTILE_LEVELS, ColumnStats
from ...core.outputs.split_reader import Splits
from ...core.spec import Spec
from ...core.spec.columns import Kind
from ...core.tables.cells import as_labels

_VALUES_BETWEEN_QUANTILES = 10


def coarsen_stats(
    stats: dict[str, ColumnStats], kinds: dict[str, Kind], spec: Spec, splits: Splits
) -> dict[str, ColumnStats]:
    """Removes labels that few users have and smooths quantiles, in place, and returns `stats`."""
    min_users = max(spec.features.min_count, 2)
    for name, column_stats in stats.items():
        if kinds.get(name) == "categorical" and name not in spec.tasks:
            shared = _shared_labels(splits, name, spec.data.user, min_users)
            column_stats.vocabulary = {
                label: rows for label, rows in column_stats.vocabulary.items() if label in shared
            }
        elif column_stats.quantiles:
            column_stats.quantiles = _coarsen_quantiles(column_stats.quantiles, column_stats.count)
    return stats


def _coarsen_quantiles(quantiles: list[float], n_values: int) -> list[float]:
    """Keeps only quantiles that have several values between them, and interpolates the rest."""
    last_index = len(QUANTILE_LEVELS) - 1
    n_intervals = int(np.clip(n_values // _VALUES_BETWEEN_QUANTILES, 1, last_index))
    knots = np.linspace(0, last_index, n_intervals + 1).round().astype(int)
    levels = np.array(QUANTILE_LEVELS)
    return np.interp(levels, levels[knots], np.array(quantiles)[knots]).tolist()


def _shared_labels(splits: Splits, column: str, user_column: str, min_users: int) -> set[str]:
    """Returns the labels that at least `min_users` training users have.

    Counting rows would not do, because a name or an address has many rows but only one user.
    """
    distinct_pairs = []
    for table in splits.tables("train", [column, user_column]):
        pairs = pa.table({"label": as_labels(table[column]), "user": table[user_column]})
        distinct_pairs.append(pairs.group_by(["label", "user"]).aggregate([]))
    by_label = pa.concat_tables(distinct_pairs).group_by("label")
    labels, user_counts = by_label.aggregate([("user", "count_distinct")]).columns
    return set(labels.filter(user_counts.to_numpy() >= min_users).to_pylist())
