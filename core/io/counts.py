"""Counts how often each value occurs, a chunk at a time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .column_types.cells import Cells


def positions_in(values: Cells, distinct: pa.Array) -> np.ndarray:
    """Returns each value's position, or -1. It avoids hashing all users' ids, which is slow."""
    if isinstance(values, pa.Array) and values.equals(distinct):
        return np.arange(len(values))
    if len(values) > len(distinct) // 4:
        return pc.index_in(values, distinct).fill_null(-1).to_numpy()
    present = np.flatnonzero(pc.is_in(distinct, values))
    positions = pc.index_in(values, distinct.take(present)).fill_null(-1).to_numpy()
    return np.append(present, -1)[positions]


class _Tally(NamedTuple):
    values: pa.Array
    counts: np.ndarray


class ValueCounts:
    """Counts values, and can be merged with the counts of other chunks.

    When there are more than `capacity` distinct values, the rarest are dropped and `exact` becomes
    False.
    """

    def __init__(self, capacity: int | None = None) -> None:
        self.exact = True
        self._capacity = capacity
        self._tallies: list[_Tally] = []
        self._is_combined = True

    @classmethod
    def of_distinct(cls, values: pa.Array, counts: np.ndarray) -> "ValueCounts":
        result = cls()
        result._tallies = [_Tally(values, counts)]
        return result

    @property
    def values(self) -> pa.Array:
        return self._combine().values

    @property
    def counts(self) -> np.ndarray:
        return self._combine().counts

    def counts_of(self, values: Cells) -> np.ndarray:
        # A value that never occurred has the position -1, where a zero is appended.
        return np.append(self.counts, 0)[positions_in(values, self.values)]

    def add(self, cells: Cells) -> None:
        """Counts each of the cells once."""
        if pa.types.is_signed_integer(cells.type) and len(cells) and not cells.null_count:
            numbers = cells.to_numpy()
            lowest = int(numbers.min())
            if int(numbers.max()) - lowest < 4 * len(cells):
                # For dense integers, bincount is faster than hashing.
                counts = np.bincount(np.subtract(numbers, lowest, dtype=np.int64))
                offsets = np.flatnonzero(counts)
                self.append(pa.array(offsets + lowest, cells.type), counts[offsets])
                return
        counted = pc.value_counts(cells)
        self.append(counted.field("values"), counted.field("counts").to_numpy())

    def append(self, values: Cells, counts: np.ndarray) -> None:
        """Adds values that have already been counted."""
        self._tallies.append(_Tally(values, counts))
        self._is_combined = False
        # Combining only when the backlog outgrows the total keeps the work linear.
        backlog = sum(len(tally.counts) for tally in self._tallies[1:])
        if backlog > 4 * len(self._tallies[0].counts) + 10_000:
            self._combine()

    def merge(self, other: "ValueCounts") -> None:
        self.exact &= other.exact
        for tally in other._tallies:
            self.append(tally.values, tally.counts)

    def relabelled(self, relabel: Callable[[Cells], Cells]) -> "ValueCounts":
        """Returns the counts under new labels. Values that get the same label are summed."""
        result = ValueCounts(self._capacity)
        result.append(relabel(self.values), self.counts)
        return result

    def _combine(self) -> _Tally:
        """Sums all tallies into one, in which each value occurs once."""
        if not self._tallies:
            return _Tally(pa.array([], pa.string()), np.zeros(0, np.int64))
        if self._is_combined:
            return self._tallies[0]
        all_values = pa.concat_arrays([tally.values for tally in self._tallies])
        all_counts = np.concatenate([tally.counts for tally in self._tallies])
        encoded = pc.dictionary_encode(all_values, null_encoding="encode")
        values = encoded.dictionary
        counts = np.bincount(encoded.indices.to_numpy(), all_counts).astype(np.int64)
        if self._capacity and len(counts) > self._capacity:
            most_common = np.argsort(-counts, kind="stable")[: self._capacity]
            values = values.take(most_common)
            counts = counts[most_common]
            self.exact = False
        self._tallies = [_Tally(values, counts)]
        self._is_combined = True
        return self._tallies[0]
