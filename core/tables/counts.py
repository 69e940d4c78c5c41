"""How often each value occurs, gathered a chunk at a time."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import Cells


class ValueCounts:
    """Mergeable. With a capacity, the rarest values are forgotten once there are more."""

    def __init__(self, capacity: int | None = None) -> None:
        self.exact = True
        self._capacity = capacity
        self._gathered = True
        self._pieces: list[tuple[pa.Array, np.ndarray]] = []

    def add(self, cells: Cells) -> None:
        if pa.types.is_signed_integer(cells.type) and len(cells) and not cells.null_count:
            numbers = cells.to_numpy()
            low = int(numbers.min())
            if int(numbers.max()) - low < 4 * len(cells):  # dense, so counting beats hashing
                counts = np.bincount(np.subtract(numbers, low, dtype=np.int64))
                seen = np.flatnonzero(counts)
                return self.append(pa.array(seen + low, cells.type), counts[seen])
        counted = pc.value_counts(cells)
        self.append(counted.field("values"), counted.field("counts").to_numpy())

    def merge(self, other: "ValueCounts") -> None:
        self.exact &= other.exact
        for values, counts in other._pieces:
            self.append(values, counts)

    def relabelled(self, relabel: Callable[[Cells], Cells]) -> "ValueCounts":
        result = ValueCounts(self._capacity)
        result.append(relabel(self.values), self.counts)
        return result

    @property
    def values(self) -> pa.Array:
        return self._gather()[0]

    @property
    def counts(self) -> np.ndarray:
        return self._gather()[1]

    def append(self, values: Cells, counts: np.ndarray) -> None:
        self._pieces.append((values, counts))
        self._gathered = False
        # Gathering only when the backlog outgrows the total keeps the work linear.
        if sum(len(piece) for _, piece in self._pieces[1:]) > 4 * len(self._pieces[0][1]) + 10_000:
            self._gather()

    def _gather(self) -> tuple[pa.Array, np.ndarray]:
        if not self._pieces:
            return pa.array([], pa.string()), np.zeros(0, np.int64)
        if not self._gathered:
            values = pa.concat_arrays([values for values, _ in self._pieces])
            encoded = pc.dictionary_encode(values, null_encoding="encode")
            weights = np.concatenate([counts for _, counts in self._pieces])
            counts = np.bincount(encoded.indices.to_numpy(), weights).astype(np.int64)
            values = encoded.dictionary
            if self._capacity and len(counts) > self._capacity:
                kept = np.argsort(-counts, kind="stable")[: self._capacity]
                values, counts, self.exact = values.take(kept), counts[kept], False
            self._pieces, self._gathered = [(values, counts)], True
        return self._pieces[0]
