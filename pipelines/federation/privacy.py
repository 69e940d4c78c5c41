"""Blurs a site's statistics where they would amount to single users' values."""

import numpy as np
import pyarrow as pa

from ...core.features.stats import QUANTILE_LEVELS, ColumnStats
from ...core.outputs.splits import Splits
from ...core.spec import Spec
from ...core.spec.columns import Kind
from ...core.tables.cells import as_labels

_VALUES_BETWEEN_QUANTILES = 10


def coarsen_stats(
    stats: dict[str, ColumnStats], kinds: dict[str, Kind], spec: Spec, splits: Splits
) -> dict[str, ColumnStats]:
    for name, found in stats.items():
        if kinds.get(name) == "categorical" and name not in spec.tasks:
            shared = _shared_labels(splits, name, spec.data.user, max(spec.features.min_count, 2))
            found.vocabulary = {x: rows for x, rows in found.vocabulary.items() if x in shared}
        elif found.quantiles:
            pieces = int(
                np.clip(found.count // _VALUES_BETWEEN_QUANTILES, 1, len(QUANTILE_LEVELS) - 1)
            )
            kept = np.linspace(0, len(QUANTILE_LEVELS) - 1, pieces + 1).round().astype(int)
            knots = np.array(QUANTILE_LEVELS)[kept], np.array(found.quantiles)[kept]
            found.quantiles = np.interp(QUANTILE_LEVELS, *knots).tolist()
    return stats


def _shared_labels(splits: Splits, column: str, user: str, fewest_users: int) -> set[str]:
    """A name or an address has many rows, but one user."""
    pairs = pa.concat_tables(
        pa.table({"label": as_labels(table[column]), "user": table[user]})
        .group_by(["label", "user"])
        .aggregate([])
        for table in splits.tables("train", [column, user])
    )
    labels, users = pairs.group_by("label").aggregate([("user", "count_distinct")]).columns
    return set(labels.filter(users.to_numpy() >= fewest_users).to_pylist())
