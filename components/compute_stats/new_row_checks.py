"""Checks a batch of new rows by itself, for the marks of a broken export.

A column that is empty, constant or in other units is broken. A column that has only moved has
drifted, and the model should be retrained on it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.evaluation.findings import Problem
from ...core.features.drift import MAX_LABELS_COMPARED, measure_drift
from ...core.features.stats import ColumnStats
from ...core.spec.evaluation import Checks
from ...core.tables.cells import Cells, as_numbers
from .column_fitting import MAX_CLASSES
from .label_summary import LabelSummary
from .number_summary import NumberSummary

_MAX_CHANCE = 1e-6  # that sound rows are all empty or all equal
_MIN_OBSERVATIONS = 10
_MIN_OBSERVATIONS_FOR_UNITS = 20
_UNIT_FACTOR = 5.0
#: A smaller factor counts if the new values have also left the range of the old ones.
_SMALL_UNIT_FACTOR = 1.5
_DRIFT_OF_SEPARATE_RANGES = 0.9
_MAX_STRETCHES = 100
_MIN_VALUES_PER_USER = 1.1  # on average, for a column to vary within users


class ColumnBatch(NamedTuple):
    """Holds one column of the new rows, with what it is compared to."""

    name: str
    cells: Cells
    users: Cells  # of `cells`
    is_numeric: bool
    is_target: bool
    is_time: bool
    before: ColumnStats
    #: The `value` and `user` of the rows that passed earlier, in time order. It may be empty.
    passed: pa.Table


def summarise_cells(cells: Cells, is_numeric: bool) -> ColumnStats:
    if is_numeric:
        numbers = NumberSummary()
        numbers.add(as_numbers(cells))
        return numbers.result()
    labels = LabelSummary(min_count=1, cap=MAX_CLASSES)
    labels.add(cells)
    return labels.result()


def missing_share(stats: ColumnStats) -> float:
    return stats.missing / max(stats.count + stats.missing, 1)


def find_problems(column: ColumnBatch, checks: Checks) -> Iterator[Problem]:
    now, before, name = summarise_cells(column.cells, column.is_numeric), column.before, column.name
    if _has_gone_missing(column, now, checks.max_missing):
        text = (
            f"{name!r} is missing in {missing_share(now):.0%} of the new rows, up from "
            f"{missing_share(before):.0%}."
        )
        yield Problem("missing", text, name)
    if column.is_time or not before.count or now.count < _MIN_OBSERVATIONS:
        return
    observations = _count_observations(column, now)
    if _has_become_constant(column, now, observations):
        yield Problem("constant", f"{name!r} is constant in the new rows, but varied before.", name)
        return
    drift = measure_drift(before, now) or 0
    factor = _unit_factor(column, now, drift, observations)
    if factor:
        size = f"{factor:,.1f} times as large" if factor > 1 else f"{1 / factor:,.1f} times smaller"
        text = f"{name!r} seems to be in other units in the new rows: its values are about {size}."
        yield Problem("units", text, name)
        return
    # Sampling noise alone stays below this distance in about 99 of 100 batches.
    labels = min(len(before.vocabulary), MAX_LABELS_COMPARED)
    noise = (1.63 + 0.4 * labels**0.5) / min(observations, before.count) ** 0.5
    if drift - noise > checks.max_drift:
        yield Problem("drift", f"{name!r} has drifted by {drift:.2f} in the new rows.", name)


def _has_gone_missing(column: ColumnBatch, now: ColumnStats, limit: float) -> bool:
    # Values tend to be missing for a whole user at a time, so users measure the evidence.
    users = pc.count_distinct(column.users).as_py()
    share_before = missing_share(column.before)
    if missing_share(now) - share_before - 1 / users**0.5 > limit:
        return True
    if now.count or limit >= 1 or share_before**users > _MAX_CHANCE:
        return False
    # The column was sparse, so it cannot rise by the limit. But it is now wholly empty.
    return not _is_usual([cells.null_count == len(cells) for cells in _stretches(column)])


def _count_observations(column: ColumnBatch, now: ColumnStats) -> int:
    """Counts the new values, or their users if a user's value hardly ever changes."""
    table = column.passed
    if not len(table):
        table = pa.table({"value": column.cells, "user": column.users})
    users = pc.count_distinct(table["user"]).as_py()
    pairs = len(table.group_by(["value", "user"], use_threads=False).aggregate([]))
    if pairs > _MIN_VALUES_PER_USER * users:
        return now.count
    return pc.count_distinct(column.users.filter(column.cells.is_valid())).as_py()


def _has_become_constant(column: ColumnBatch, now: ColumnStats, observations: int) -> bool:
    before = column.before
    if not _is_constant(now) or _is_constant(before) or observations < _MIN_OBSERVATIONS:
        return False
    if column.is_numeric:
        share_before = (before.quantiles.count(now.quantiles[0]) + 1) / len(before.quantiles)
    else:
        share_before = before.vocabulary.get(next(iter(now.vocabulary)), 0) / before.count
    if min(share_before, 1) ** observations > _MAX_CHANCE:
        return False
    # A feature such as the month or a holiday flag is constant in every short stretch of time.
    stretches = _stretches(column, share_of_batch=0.1)  # the batch may be unusually large
    were_constant = [pc.count_distinct(cells).as_py() <= 1 for cells in stretches]
    return column.is_target or not _is_usual(were_constant)


def _is_constant(stats: ColumnStats) -> bool:
    return stats.min == stats.max if stats.quantiles else stats.distinct == 1


def _unit_factor(
    column: ColumnBatch, now: ColumnStats, drift: float, observations: int
) -> float | None:
    """Returns the factor by which the values grew, if their size and spread both say so."""
    old, new = _size_and_spread(column.before), _size_and_spread(now)
    if old is None or new is None:
        return None
    nonzero_share = np.count_nonzero(now.quantiles) / len(now.quantiles)
    if observations * nonzero_share < _MIN_OBSERVATIONS_FOR_UNITS:
        return None
    factors = new / old
    least_change = max(factors.min(), 1 / factors.max())
    needed = _SMALL_UNIT_FACTOR if drift >= _DRIFT_OF_SEPARATE_RANGES else _UNIT_FACTOR
    if least_change < needed:
        return None
    # Some columns, such as rainfall or a running total, change this much all the time.
    earlier = [_size_and_spread(summarise_cells(cells, True)) for cells in _stretches(column)]
    sizes = [measures[0] for measures in earlier if measures is not None]
    change = max(factors[0], 1 / factors[0])
    if sizes and np.quantile(sizes, 0.9) / np.quantile(sizes, 0.1) > change**0.6:
        return None
    return float(factors[0])


def _size_and_spread(stats: ColumnStats) -> np.ndarray | None:
    """Returns the median magnitude and the spread of the values, leaving out zeros and extremes."""
    values = np.array([value for value in stats.quantiles[1:-1] if value])
    if len(values) < 3:
        return None
    low, high = np.quantile(values, [0.1, 0.9])
    return np.array([np.median(np.abs(values)), high - low]) if high > low else None


def _stretches(column: ColumnBatch, share_of_batch: float = 0.5) -> list[Cells]:
    """Cuts the rows that passed earlier into consecutive pieces, each shorter than the batch."""
    cells = column.passed["value"]
    length = max(min(int(len(column.cells) * share_of_batch), len(cells) // 4), _MIN_OBSERVATIONS)
    step = max(length, len(cells) // _MAX_STRETCHES)
    return [cells[start : start + length] for start in range(0, len(cells) - length + 1, step)]


def _is_usual(in_each_stretch: list[bool]) -> bool:
    return sum(in_each_stretch) > len(in_each_stretch) / 3
