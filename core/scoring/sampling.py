"""Keeps bounded samples of what is scored, for the checks and for the labels that come later."""

from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..checks.compare import USER
from ..examples.coverage import Coverage, TimeCounts, find_coverage
from ..features.monitoring import InputMonitor
from ..inference.bundle import Bundle
from ..io.column_types.cells import as_ids, as_numbers, by_label
from ..io.hashing import hash_cells
from ..registry.score_sets import PENDING_TIME, PENDING_USER
from ..spec.evaluation import Checks

_ROWS_FOR_CHECKS = 20_000
_ROWS_FOR_LABELS = 400_000
_CELLS_FOR_LABELS = 4_000_000  # each class of a target has a column


class RowSampler:
    """Keeps the rows whose key is below a threshold, which it halves when they are too many."""

    def __init__(self, max_rows: int, seed: int = 0) -> None:
        self._max_rows = max_rows
        self._threshold = 1.0
        self._tables: list[pa.Table] = []
        self._keys = np.zeros(0)
        self._random = np.random.default_rng(seed)

    def add(self, table: pa.Table, keys: np.ndarray | None = None) -> None:
        """`keys` lie between 0 and 1, and are random by default."""
        keys = self._random.random(len(table)) if keys is None else keys
        is_kept = keys < self._threshold
        if not is_kept.any():
            return
        self._tables.append(table.filter(is_kept))
        self._keys = np.r_[self._keys, keys[is_kept]]
        while len(self._keys) > self._max_rows:
            self._threshold /= 2
            is_kept = self._keys < self._threshold
            self._tables = [pa.concat_tables(self._tables).filter(is_kept).combine_chunks()]
            self._keys = self._keys[is_kept]

    def merge(self, other: "RowSampler") -> None:
        """Keeps what this sampler would have kept of the other's rows too."""
        own_rows, own_keys = self.table(), self._keys
        self._threshold = min(self._threshold, other._threshold)
        self._tables, self._keys = [], np.zeros(0)
        for rows, keys in ((own_rows, own_keys), (other.table(), other._keys)):
            if rows is not None:
                self.add(rows, keys)

    def table(self) -> pa.Table | None:
        return pa.concat_tables(self._tables) if len(self._keys) else None


class SamplingMonitor(InputMonitor):
    """Also samples the model's inputs: from all rows, and from those after the time `new_after`."""

    def __init__(self, bundle: Bundle, new_after: float | None) -> None:
        super().__init__(bundle.schema, bundle.stats, bundle.derivation_exemptions())
        self._columns = [feature.column for feature in bundle.schema.features]
        self._user, self._time = bundle.parse_options.user, bundle.parse_options.time
        self._new_after = new_after
        self._first_row = 0  # Without a user column, each row's number stands for its user.
        self.all_rows = RowSampler(_ROWS_FOR_CHECKS)
        self.new_rows = RowSampler(_ROWS_FOR_CHECKS)

    def for_part(self, number: int) -> Self:
        monitor = super().for_part(number)
        monitor._first_row = number << 40
        monitor.all_rows = RowSampler(_ROWS_FOR_CHECKS, seed=number)
        monitor.new_rows = RowSampler(_ROWS_FOR_CHECKS, seed=number)
        return monitor

    def merge(self, other: InputMonitor) -> None:
        assert isinstance(other, SamplingMonitor)
        super().merge(other)
        self.all_rows.merge(other.all_rows)
        self.new_rows.merge(other.new_rows)

    def add(self, table: pa.Table) -> None:
        super().add(table)
        names = table.schema.names
        row_numbers = self._first_row + self._rows - np.arange(len(table))
        users = table[self._user] if self._user in names else [row_numbers]
        inputs = table.select(self._columns).append_column(USER, users)
        if self._new_after is not None and self._time in names:
            times = as_numbers(table[self._time])
            inputs = inputs.append_column(PENDING_TIME, [times])
            self.new_rows.add(inputs.filter(times > self._new_after))
        self.all_rows.add(inputs)

    def old_rows(self) -> pa.Table | None:
        """Returns the sampled rows that an earlier run has scored too, in time order."""
        rows = self.all_rows.table()
        if rows is None or PENDING_TIME not in rows.schema.names:
            return None
        return rows.filter(pc.field(PENDING_TIME) <= self._new_after).sort_by(PENDING_TIME)


class ScoreSamples:
    """Samples the predictions by row for the checks, and by user for the labels."""

    def __init__(self, bundle: Bundle, new_after: float | None) -> None:
        self._user, self._time = bundle.parse_options.user, bundle.parse_options.time
        self.targets = bundle.schema.targets
        self._columns = [
            name
            for target in self.targets
            for name in (target.output_name(), *target.probability_columns)
        ]
        self._new_after = new_after
        self._by_user = RowSampler(min(_ROWS_FOR_LABELS, _CELLS_FOR_LABELS // len(self._columns)))
        self.by_row = RowSampler(_ROWS_FOR_CHECKS)
        self.rows = 0
        self.time_counts = TimeCounts()
        self._has_dates = False

    def add(self, scores: pa.Table) -> None:
        self.rows += len(scores)
        predictions = scores.select(self._columns)
        self.by_row.add(predictions)
        times = np.zeros(len(scores))
        if self._time in scores.schema.names:
            times = as_numbers(scores[self._time]).astype(np.float64)
            self.time_counts = TimeCounts.merge([self.time_counts, TimeCounts.of(times)])
            self._has_dates = pa.types.is_timestamp(scores[self._time].type)
        if self._user not in scores.schema.names:
            return
        is_usable = np.isfinite(times) & scores[self._user].is_valid().to_numpy()
        if self._new_after is not None:
            is_usable &= times > self._new_after
        users = by_label(scores[self._user], as_ids)
        rows = predictions.append_column(PENDING_USER, users).append_column(PENDING_TIME, [times])
        rows = rows.filter(is_usable)
        self._by_user.add(rows, hash_cells(rows[PENDING_USER], is_exact=True) / 2.0**64)

    def coverage(self, checks: Checks) -> Coverage | None:
        """Returns the span of the scored rows' times, if they have any."""
        if not self.time_counts.rows:
            return None
        return find_coverage(self.time_counts, self._has_dates, checks)

    def newest_time(self, checks: Checks) -> float | None:
        """Leaves out stray rows, after which no later row would count as new."""
        coverage = self.coverage(checks)
        return coverage.end if coverage else None

    def of_users(self) -> pa.Table | None:
        return self._by_user.table()
