"""Warns about features that leak a target, or that only identify a row or a user."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..features.schema import CategoryFeature, FeatureSchema
from ..features.split_rows import SplitRows
from ..io.column_types.cells import Cells
from ..io.stats import ColumnStats
from ..tasks import Task

ROWS_SAMPLED = 20_000
_MIN_ROWS = 100
_MIN_USERS = 20
_QUANTILE_BINS = 32
_SUSPICIOUS_EXPLAINED_VARIANCE = 0.8


def leakage_warnings(
    schema: FeatureSchema,
    stats: dict[str, ColumnStats],
    sample: pa.Table,
    user: str,
    trusted: Collection[str],
) -> list[str]:
    """Returns warnings about suspicious features, judged on a sample of the training rows."""
    if len(sample) < _MIN_ROWS:
        return []
    warnings = []
    targets = {column: target for target in schema.targets for column in target.label_columns}
    labels = {column: target.encode(sample[column]) for column, target in targets.items()}
    for feature in schema.features:
        name = feature.column
        if name in labels or name in trusted:  # a forecast may use its target's past values
            continue
        is_categorical = isinstance(feature, CategoryFeature)
        if is_categorical or feature.source == "integer":
            reason = _why_it_looks_like_an_id(
                sample[name], sample[user], stats[name], is_categorical
            )
            if reason:
                warnings.append(
                    f"{name!r} looks like an id: {reason}. An id does not help to predict for new "
                    "users, so consider adding it to features.exclude."
                )
                continue

        values = feature.encode(sample[name])
        groups = values if is_categorical else _quantile_bins(values)
        for column, target in targets.items():
            explained = _explained_variance(groups, labels[column], target)
            if explained >= _SUSPICIOUS_EXPLAINED_VARIANCE:
                warnings.append(
                    f"{name!r} alone explains {explained:.0%} of the variance of "
                    f"{column!r}, so it may leak the target. Unless it is known at "
                    "prediction time, add it to features.exclude."
                )
    return warnings


def _why_it_looks_like_an_id(
    cells: Cells, users: Cells, stats: ColumnStats, is_categorical: bool
) -> str | None:
    """Returns the evidence that a column identifies rows or users, or None if there is none."""
    pairs = pa.table({"value": cells, "user": users}).drop_null()
    n_values = pc.count_distinct(pairs["value"]).as_py()
    min_distinct_share = 0.9 if is_categorical else 1
    if len(pairs) >= _MIN_ROWS and n_values >= min_distinct_share * len(pairs):
        # Amounts can all differ too, but they do not fill their range as a counter does.
        is_counter = (stats.max or 0) - (stats.min or 0) < 10 * stats.count
        return "it differs in nearly every row" if is_categorical or is_counter else None

    n_users = pc.count_distinct(pairs["user"]).as_py()
    if n_users >= _MIN_USERS and n_values >= n_users:
        value_codes = pc.rank(pairs["value"], tiebreaker="dense").to_numpy()
        user_codes = pc.rank(pairs["user"], tiebreaker="dense").to_numpy()
        n_pairs = len(np.unique(value_codes * np.uint64(n_users + 1) + user_codes))
        if n_pairs == n_values:
            return "each value belongs to one user"
    return None


def _quantile_bins(values: np.ndarray) -> np.ndarray:
    """Returns a bin number for each value. Missing values are in bin 0."""
    is_finite = np.isfinite(values)
    edges = np.unique(values[is_finite])
    if len(edges) > _QUANTILE_BINS:
        levels = np.arange(_QUANTILE_BINS) / _QUANTILE_BINS
        edges = np.quantile(values[is_finite], levels, method="lower")
    # Searching from both sides gives a very frequent value a bin to itself.
    bins = np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
    return np.where(is_finite, bins + 1, 0)


def _explained_variance(groups: np.ndarray, labels: np.ndarray, target: Task) -> float:
    """Returns the adjusted R² of predicting the target by its mean in each group."""
    has_label = ~np.isnan(labels)
    labels = labels[has_label]
    _, groups = np.unique(groups[has_label], return_inverse=True)
    n_rows, n_groups = len(labels), len(np.bincount(groups))
    if n_rows < max(_MIN_ROWS, 2 * n_groups):
        return 0.0

    total_squares, within_squares = target.sums_of_squares(labels, groups)
    if total_squares > 0:
        return float(1 - (within_squares / (n_rows - n_groups)) / (total_squares / (n_rows - 1)))
    return 0.0


def sample_training_rows(splits: SplitRows, columns: list[str]) -> pa.Table:
    tables = []
    rows = 0
    for table in splits.in_any_order().tables("train", columns):
        tables.append(table)
        rows += len(table)
        if rows >= ROWS_SAMPLED:
            break
    picked = np.random.default_rng(0).choice(rows, min(rows, ROWS_SAMPLED), replace=False)
    return pa.concat_tables(tables).take(np.sort(picked))
