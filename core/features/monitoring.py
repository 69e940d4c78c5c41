"""Finds the features that have far more unusable values than they had in training."""

from collections import Counter
from collections.abc import Collection
from copy import copy
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..documents import Record
from ..errors import first_few
from ..formatting import format_number
from ..io.column_types.cells import Cells, as_numbers, by_label
from ..io.stats import ColumnStats, Stats
from .schema import CategoryFeature, Feature, FeatureSchema

_MISSING_IN_PANDAS = ("NA", "None")  # To userfold, these can be labels.
_MIN_RISE = 0.01  # A few new values are normal in any fresh data.
_STANDARD_ERRORS = 5  # With few rows, a share can be far above training's by chance.
_MAX_SHRINK = 4  # how many times smaller than its 1st percentile a positive quantity may get


class Shares(Record):
    """The shares of a feature's rows in which the model has no usable value."""

    missing: float = 0
    unknown: float = 0
    out_of_range: float = 0


class Expected(NamedTuple):
    """What training showed of one feature."""

    shares: Shares
    range: tuple[float, float] | None = None  # Values of a numeric feature beyond it are far out.
    values: list[float] | None = None  # those of a binary feature that is written as numbers


def expected_inputs(schema: FeatureSchema, stats: Stats) -> dict[str, Expected]:
    """Returns what to expect of each feature, by column."""
    binary_columns = {feature.column for feature in schema.binary}
    return {
        feature.column: _expect(
            feature, stats.columns[feature.column], feature.column in binary_columns
        )
        for feature in schema.features
    }


def _expect(feature: Feature, stats: ColumnStats, is_binary: bool) -> Expected:
    rows = max(stats.count + stats.missing, 1)
    shares = Shares(missing=stats.missing / rows)
    if isinstance(feature, CategoryFeature):
        shares.unknown = max(stats.count - sum(stats.vocabulary.values()), 0) / rows
        return Expected(shares)
    if feature.label_map or stats.min is None or stats.max is None:
        return Expected(shares)
    if is_binary and stats.min < stats.max:
        return Expected(shares, values=[stats.min, stats.max])
    quantiles = np.array(stats.quantiles or [stats.min] * 101)
    low, high = usual_range(quantiles)
    # This is an upper bound, because only every percentile is known.
    percent_outside = int(((quantiles < low) | (quantiles > high)).sum())
    shares.out_of_range = percent_outside / 100 * stats.count / rows
    return Expected(shares, range=(low, high))


def usual_range(quantiles: np.ndarray) -> tuple[float, float]:
    """Widens the middle 98% of the values by its own width, so that no outlier can stretch it."""
    low, high = quantiles[[1, 99] if quantiles[1] < quantiles[99] else [0, 100]].tolist()
    width = high - low
    # An amount in a unit 100 times too large is near 0, which the width alone would allow.
    floor = low / _MAX_SHRINK if quantiles[0] > 0 else -np.inf
    return max(low - width, floor), high + width


def moving_features(schema: FeatureSchema, time: str | None) -> set[str]:
    """Returns the columns that hold times, which always move on."""
    dates = {feature.column for feature in schema.numeric if feature.source == "timestamp"}
    return dates | {time} if time else dates


def is_third_value(numbers: np.ndarray, values: list[float]) -> np.ndarray:
    """Says for each number whether it is present, but is neither of a binary feature's values."""
    # The values may have been float32 in training, or may be now.
    with np.errstate(over="ignore"):
        is_known = np.isin(numbers.astype(np.float32), np.array(values, np.float32))
    return np.isfinite(numbers) & ~is_known


class Exemptions(NamedTuple):
    """Names the derived features for which a change is no sign of broken data."""

    unbounded: Collection[str] = ()  # they leave their range as time passes, or with the seasons
    may_be_missing: Collection[str] = ()  # they are missing for inactive users


class InputMonitor:
    """Counts the missing, unknown and far-out-of-range values in the tables that a model scores."""

    def __init__(
        self, schema: FeatureSchema, stats: Stats, exemptions: Exemptions | None = None
    ) -> None:
        unbounded, self._may_be_missing = exemptions or Exemptions()
        self.expected = expected_inputs(schema, stats)
        for name in unbounded:
            self.expected[name] = self.expected[name]._replace(range=None)
        # A feature that was empty in training has no effect.
        self._features = [f for f in schema.features if stats.columns[f.column].count]
        self._rows = 0
        self._counts = {feature.column: Counter[str]() for feature in self._features}

    def add(self, table: pa.Table) -> None:
        """Counts the values of a table that was read as the model reads it."""
        self._rows += len(table)
        for feature in self._features:
            self._counts[feature.column].update(self._count(feature, table[feature.column]))

    def for_part(self, number: int) -> Self:
        """Returns a monitor that has seen no rows, to `merge` when it has seen those of a part."""
        monitor = copy(self)
        monitor._rows, monitor._counts = 0, {column: Counter[str]() for column in self._counts}
        return monitor

    def merge(self, other: "InputMonitor") -> None:
        self._rows += other._rows
        for column, counts in other._counts.items():
            self._counts[column].update(counts)

    def shares(self, column: str) -> Shares:
        return Shares(**{kind: count / self._rows for kind, count in self._counts[column].items()})

    def all_shares(self) -> dict[str, Shares]:
        return {column: self.shares(column) for column in self._counts}

    def warnings(self) -> list[str]:
        """Returns a message for each share that is well above training's. None quotes a cell."""
        messages = []
        for feature in self._features:
            expected = self.expected[feature.column]
            for kind, count in self._counts[feature.column].items():
                share_in_training = getattr(expected.shares, kind)
                if count and _is_well_above(count / self._rows, share_in_training, self._rows):
                    messages.append(_describe(feature, kind, count / self._rows, expected))
        return messages

    def _count(self, feature: Feature, cells: Cells) -> dict[str, int]:
        encoder = feature.label_encoder()
        if encoder:
            missing = cells.is_null(nan_is_null=True)
            unmatched = by_label(cells, encoder.positions).null_count
            missing_count = pc.sum(missing, min_count=0).as_py()
            return {"missing": missing_count, "unknown": unmatched - missing_count}
        numbers = as_numbers(cells)
        numbers = numbers[np.isfinite(numbers)]
        counts = {}
        if feature.column not in self._may_be_missing:
            counts["missing"] = len(cells) - len(numbers)
        expected = self.expected[feature.column]
        if expected.values:
            counts["unknown"] = int(is_third_value(numbers, expected.values).sum())
        if expected.range:
            low, high = expected.range
            counts["out_of_range"] = int(((numbers < low) | (numbers > high)).sum())
        return counts


def _is_well_above(share: float, usual: float, rows: int) -> bool:
    min_rise = min(_MIN_RISE + usual / 2, (1 - usual) / 2)
    noise = _STANDARD_ERRORS * (usual * (1 - usual) / rows) ** 0.5
    return share - usual >= max(min_rise, noise)


def _describe(feature: Feature, kind: str, share: float, expected: Expected) -> str:
    usual = getattr(expected.shares, kind)
    shares = f"in {share:.0%} of the rows, against {usual:.0%} in training"
    if kind == "missing":
        advice = "Check how the column is exported and read."
        lost_labels = [label for label in _MISSING_IN_PANDAS if label in feature.labels]
        if lost_labels:
            advice += f" pandas reads {first_few(lost_labels)} as NaN unless keep_default_na=False."
        return f"{feature.column!r} is missing {shares}. {advice}"
    if kind == "unknown":
        return (
            f"{feature.column!r} has an unknown label {shares}. Check the spelling of its labels, "
            "or retrain if they are new."
        )
    assert expected.range
    low, high = (_format_value(feature, value) for value in expected.range)
    return (
        f"{feature.column!r} is far out of range ({low} to {high}) {shares}. Check its unit and "
        "its missing-value markers, or retrain if the values are right."
    )


def _format_value(feature: Feature, value: float) -> str:
    if feature.source != "timestamp":
        return format_number(value)
    try:
        return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=value)).date().isoformat()
    except OverflowError:
        return "any date"
