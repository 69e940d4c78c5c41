"""Warns of features that give a target away, or that only name a row or a user."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.features.schema import CategoryFeature, FeatureSchema, FittedTarget
from ...core.features.stats import ColumnStats
from ...core.tables.cells import Cells

ROWS_SAMPLED = 20_000
_FEWEST_ROWS = 100
_BINS = 32
_SUSPICIOUS_SHARE = 0.8


def leakage_warnings(
    schema: FeatureSchema, stats: dict[str, ColumnStats], sample: pa.Table, user: str
) -> list[str]:
    if len(sample) < _FEWEST_ROWS:
        return []
    warnings = []
    labels = {target.column: target.values(sample[target.column]) for target in schema.targets}
    for feature in schema.features:
        name, is_category = feature.column, isinstance(feature, CategoryFeature)
        if name in labels:  # a forecast's own past
            continue
        could_be_id = is_category or feature.source == "integer"
        if could_be_id and (
            named := _what_it_names(sample[name], sample[user], stats[name], is_category)
        ):
            warnings.append(
                f"{name!r} looks like an id: {named}. It says nothing of new users. Consider "
                "features.exclude."
            )
            continue
        values = feature.values(sample[name])
        groups = values if is_category else _bins(values)
        for target in schema.targets:
            if (share := _explained(groups, labels[target.column], target)) >= _SUSPICIOUS_SHARE:
                warnings.append(
                    f"{name!r} alone explains {share:.0%} of {target.column!r}, and may give it "
                    "away. Unless it is known at prediction time, add it to features.exclude."
                )
    return warnings


def _what_it_names(cells: Cells, users: Cells, stats: ColumnStats, is_category: bool) -> str:
    pairs = pa.table({"value": cells, "user": users}).drop_null()
    distinct = pc.count_distinct(pairs["value"]).as_py()
    # Amounts can all differ too, but they do not fill their range as a counter does.
    counts_rows = (stats.max or 0) - (stats.min or 0) < 10 * stats.count
    if len(pairs) >= _FEWEST_ROWS and distinct >= (0.9 if is_category else 1) * len(pairs):
        return "it differs in nearly every row" if is_category or counts_rows else ""
    people = pc.count_distinct(pairs["user"]).as_py()
    if people >= 20 and distinct >= people:
        codes = [pc.rank(pairs[name], tiebreaker="dense").to_numpy() for name in ("value", "user")]
        if len(np.unique(codes[0] * np.uint64(people + 1) + codes[1])) == distinct:
            return "each value belongs to one user"
    return ""


def _bins(values: np.ndarray) -> np.ndarray:
    """Equal-sized ranges of the values, and one more for missing."""
    known = np.isfinite(values)
    distinct = np.unique(values[known])
    if len(distinct) > _BINS:
        distinct = np.quantile(values[known], np.arange(_BINS) / _BINS, method="lower")
    # Both sides, so that a value that is very common gets a bin to itself.
    places = np.searchsorted(distinct, values, "left") + np.searchsorted(distinct, values, "right")
    return np.where(known, places + 1, 0)


def _explained(groups: np.ndarray, labels: np.ndarray, target: FittedTarget) -> float:
    """The share of the target's variance between the groups, adjusted for their number."""
    known = ~np.isnan(labels)
    groups, labels = np.unique(groups[known], return_inverse=True)[1], labels[known]
    sizes, rows = np.bincount(groups), len(labels)
    if rows < max(_FEWEST_ROWS, 2 * len(sizes)):
        return 0.0
    if target.task == "regression":
        centred = labels - labels.mean()
        total = centred @ centred
        within = total - (np.bincount(groups, centred) ** 2 / sizes).sum()
    else:  # the same sums, over a 0/1 column for each class
        classes = labels.astype(np.int64)
        cells, counts = np.unique(groups * (target.width + 2) + classes, return_counts=True)
        total = rows - (np.bincount(classes) ** 2).sum() / rows
        within = rows - (counts**2 / sizes[cells // (target.width + 2)]).sum()
    return float(1 - (within / (rows - len(sizes))) / (total / (rows - 1))) if total > 0 else 0.0
