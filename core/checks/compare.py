"""Compares a sample of rows with a reference, for the marks of a broken export.

A column that is empty, constant or in other units is broken. A column that has only moved has
drifted, and the model should be retrained on it.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..features.monitoring import usual_range
from ..io.column_types.cells import Cells, as_labels, as_numbers
from ..io.stats import QUANTILE_LEVELS, ColumnStats
from ..spec.evaluation import CheckName, Checks
from .findings import Problem

#: The column of users in a sample's rows. No real column's name starts with a space.
USER = " user"
#: Fewer rows than this are neither checked nor a reference.
MIN_ROWS = 30
UNIT_FACTOR = 5.0

_MAX_P_VALUE = 1e-6  # of healthy rows being all empty or all equal
_MIN_OBSERVATIONS = 10
_MIN_OBSERVATIONS_FOR_UNITS = 20
#: A smaller factor counts if the new values have also left the range of the old ones.
_SMALL_UNIT_FACTOR = 1.5
_DRIFT_OF_SEPARATE_RANGES = 0.9
_MAX_STRETCHES = 100
# Rarer labels are pooled into one, or sampling noise alone would look like drift.
_MAX_LABELS_COMPARED = 50
_MIN_VALUES_PER_USER = 1.1  # on average, for a column to vary within users
#: A month or a flag may well have one value all week. A column with this many values may not.
MANY_PERCENTILES = 50


class Sample(NamedTuple):
    """Describes some rows by each column's statistics. The rows themselves make checks surer."""

    stats: Mapping[str, ColumnStats]
    rows: pa.Table | None = None  # in time order, with the column USER
    name: str = "rows"  # as messages call them
    #: The share of the rows that the reference lacks. The others dilute any change.
    new_share: float = 1
    is_of_one_moment: bool = False

    @classmethod
    def of_rows(cls, rows: pa.Table, numeric: Collection[str], name: str = "rows") -> "Sample":
        columns = [column for column in rows.schema.names if column != USER]
        stats = {column: _column_stats(rows[column], column in numeric) for column in columns}
        return cls(stats, rows, name)


def _column_stats(cells: Cells, is_numeric: bool) -> ColumnStats:
    if is_numeric:
        numbers = as_numbers(cells).astype(np.float64, copy=False)
        numbers = numbers[np.isfinite(numbers)]
        stats = ColumnStats(count=len(numbers), missing=len(cells) - len(numbers))
        if len(numbers):
            stats.quantiles = np.quantile(numbers, QUANTILE_LEVELS).tolist()
            stats.min, stats.max = stats.quantiles[0], stats.quantiles[-1]
        return stats
    counted = pc.value_counts(as_labels(cells).drop_null())
    labels, counts = counted.field("values"), counted.field("counts").to_numpy()
    order = np.argsort(-counts, kind="stable")[:10_000]
    return ColumnStats(
        count=int(counts.sum()),
        missing=len(cells) - int(counts.sum()),
        distinct=len(counts),
        vocabulary=dict(zip(labels.take(order).to_pylist(), counts[order].tolist(), strict=True)),
    )


def missing_share(stats: ColumnStats) -> float:
    return stats.missing / max(stats.count + stats.missing, 1)


def sampling_noise(observations: int, other_observations: float = np.inf) -> float:
    """Returns a distance that two samples of one distribution exceed once in a hundred times."""
    percentile = 0.01  # Statistics hold no finer detail.
    return percentile + 1.63 * (1 / max(observations, 1) + 1 / max(other_observations, 1)) ** 0.5


def compare_volume(before: int, now: int, what: str, checks: Checks) -> list[Problem]:
    if max(now / before, before / max(now, 1)) <= checks.max_volume:
        return []
    return [Problem("volume", f"The number of {what} went from {before:,} to {now:,}.")]


def compare(
    reference: Sample,
    sample: Sample,
    checks: Checks,
    moving: Collection[str] = (),
    targets: Collection[str] = (),
) -> list[Problem]:
    """Checks the columns that both have. Those in `moving`, such as dates, may only go missing."""
    problems = []
    for name in sample.stats:
        if name in reference.stats and name not in checks.ignore:
            column = _ColumnComparison(name, reference, sample, checks)
            problems += column.missing_values()
            if name not in moving:
                problems += column.changed_values(is_target=name in targets)
    return problems


class _ColumnComparison:
    def __init__(self, name: str, reference: Sample, sample: Sample, checks: Checks) -> None:
        self._name = name
        self._reference, self._sample = reference, sample
        self._before, self._now = reference.stats[name], sample.stats[name]
        self._checks = checks

    def _problem(self, check: CheckName, text: str) -> Problem:
        return Problem(check, f"{self._name!r} {text}", self._name)

    def missing_values(self) -> Iterator[Problem]:
        if self._has_gone_missing():
            now, before = missing_share(self._now), missing_share(self._before)
            text = f"is missing in {now:.0%} of the {self._sample.name}, up from {before:.0%}."
            yield self._problem("missing", text + self._dilution())

    def changed_values(self, is_target: bool) -> Iterator[Problem]:
        before, now, rows = self._before, self._now, self._sample.name
        drift = measure_drift(before, now)
        if drift is None or now.count < _MIN_OBSERVATIONS:
            return
        observations = self._count_observations()
        if self._has_become_constant(observations, is_target):
            yield self._problem("constant", f"is constant in the {rows}, but varied before.")
            return
        how = self._describe_other_units(drift, observations)
        if how:
            yield self._problem("units", f"seems to be in other units in the {rows}: {how}.")
            return
        labels = min(len(before.vocabulary), _MAX_LABELS_COMPARED)
        noise = sampling_noise(observations, before.count) * (1 + labels**0.5 / 4)
        if drift - noise > self._checks.max_drift * self._sample.new_share:
            text = f"has drifted by {drift:.2f} in the {rows}."
            yield self._problem("drift", text + self._dilution())

    def _dilution(self) -> str:
        share = self._sample.new_share
        return f" Only about {share:.0%} of those are new." if share < 1 else ""

    def _has_gone_missing(self) -> bool:
        before, now, rows = self._before, self._now, self._sample.rows
        # Values tend to be missing for a whole user at a time, so users measure the evidence.
        users = pc.count_distinct(rows[USER]).as_py() if rows else now.count + now.missing
        share_before, share_now = missing_share(before), missing_share(now)
        share = (share_before + share_now) / 2
        noise = sampling_noise(users, before.count + before.missing) * (share * (1 - share)) ** 0.5
        limit = self._checks.max_missing
        if share_now - share_before - 2 * noise > limit * self._sample.new_share:
            return True
        if now.count or limit >= 1 or share_before**users > _MAX_P_VALUE:
            return False
        # The column was sparse, so it cannot rise by the limit. But it is now wholly empty.
        return not _is_usual([cells.null_count == len(cells) for cells in self._stretches()])

    def _count_observations(self) -> int:
        """Counts the values, or their users if a user's value hardly ever changes."""
        rows = self._sample.rows
        if not rows:
            return self._now.count
        table = (self._reference.rows or rows).select([self._name, USER])
        users = pc.count_distinct(table[USER]).as_py()
        for head in (table[: 10 * users], table):  # The first rows usually settle it.
            pairs = len(head.group_by([self._name, USER], use_threads=False).aggregate([]))
            if pairs > _MIN_VALUES_PER_USER * users:
                return self._now.count
        return pc.count_distinct(rows[USER].filter(rows[self._name].is_valid())).as_py()

    def _has_become_constant(self, observations: int, is_target: bool) -> bool:
        before, now = self._before, self._now
        if not is_constant(now) or is_constant(before) or observations < _MIN_OBSERVATIONS:
            return False
        if now.quantiles:
            share_before = (before.quantiles.count(now.quantiles[0]) + 1) / len(before.quantiles)
        else:
            share_before = before.vocabulary.get(next(iter(now.vocabulary), ""), 0) / before.count
        if min(share_before, 1) ** observations > _MAX_P_VALUE:
            return False
        if self._sample.is_of_one_moment and not self._reference.rows:
            return self._has_many_values()
        # A feature such as the month or a holiday flag is constant in every short stretch of time.
        stretches = self._stretches(share_of_sample=0.1)  # the sample may be unusually large
        were_constant = [pc.count_distinct(cells).as_py() <= 1 for cells in stretches]
        return is_target or not _is_usual(were_constant)

    def _describe_other_units(self, drift: float, observations: int) -> str | None:
        old, new = _size_and_spread(self._before), _size_and_spread(self._now)
        if old is None or new is None:
            return None
        nonzero_share = np.count_nonzero(self._now.quantiles) / len(self._now.quantiles)
        if observations * nonzero_share < _MIN_OBSERVATIONS_FOR_UNITS:
            return None
        factors = new / old
        needed = _SMALL_UNIT_FACTOR if drift >= _DRIFT_OF_SEPARATE_RANGES else UNIT_FACTOR
        is_scaled = max(factors.min(), 1 / factors.max()) >= needed
        # Another unit keeps the signs, which a day of long delays does not.
        negative = [np.mean(np.array(stats.quantiles) < 0) for stats in (self._before, self._now)]
        is_scaled &= abs(negative[0] - negative[1]) <= 0.1 + sampling_noise(observations) / 2
        low, high = usual_range(np.array(self._before.quantiles))
        values = np.array(self._now.quantiles)
        is_shifted = self._has_many_values() and np.mean((values < low) | (values > high)) > 0.5
        if not is_scaled and not is_shifted:
            return None
        # Some columns, such as rainfall or a running total, change this much all the time.
        earlier = [_size_and_spread(_column_stats(cells, True)) for cells in self._stretches()]
        sizes = [measures[0] for measures in earlier if measures is not None] or [old[0]]
        smallest, largest = np.quantile(sizes, [0.1, 0.9])
        if not is_scaled:
            is_counter = largest - smallest > old[1] / 2
            return None if is_counter else "most of its values are far out of range"
        change = max(factors[0], 1 / factors[0])
        if largest / smallest > change**0.6:
            return None
        size = "as large" if factors[0] > 1 else "smaller"
        return f"its values are about {change:,.1f} times {size}"

    def _has_many_values(self) -> bool:
        return len(set(self._before.quantiles)) >= MANY_PERCENTILES

    def _stretches(self, share_of_sample: float = 0.5) -> list[Cells]:
        """Cuts the reference's rows into consecutive stretches, each shorter than the sample."""
        if not self._reference.rows:
            return []
        cells = self._reference.rows[self._name]
        length = int((self._now.count + self._now.missing) * share_of_sample)
        length = max(min(length, len(cells) // 4), _MIN_OBSERVATIONS)
        step = max(length, len(cells) // _MAX_STRETCHES)
        return [cells[start : start + length] for start in range(0, len(cells) - length + 1, step)]


def is_constant(stats: ColumnStats) -> bool:
    return stats.quantiles[0] == stats.quantiles[-1] if stats.quantiles else stats.distinct == 1


def _size_and_spread(stats: ColumnStats) -> np.ndarray | None:
    """Returns the median magnitude and the spread of the values, leaving out zeros and extremes."""
    values = np.array([value for value in stats.quantiles[1:-1] if value])
    if len(values) < 3:
        return None
    low, high = np.quantile(values, [0.1, 0.9])
    return np.array([np.median(np.abs(values)), high - low]) if high > low else None


def _is_usual(in_each_stretch: list[bool]) -> bool:
    return sum(in_each_stretch) > len(in_each_stretch) / 3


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
    labels = list(old.vocabulary)[:_MAX_LABELS_COMPARED]
    differences = [
        old.vocabulary[label] / old.count - new.vocabulary.get(label, 0) / new.count
        for label in labels
    ]
    # Shares sum to 1, so the pooled rest differs by as much as these labels do in total.
    difference_of_rest = abs(sum(differences))
    return (sum(abs(difference) for difference in differences) + difference_of_rest) / 2
