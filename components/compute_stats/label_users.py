"""Finds the labels that several users have. One that a single user has may be their name."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.io.column_types.cells import Cells, as_labels, by_label

_ROWS_TRIED_FIRST = 2000
_MIN_PAIRS_BETWEEN_MERGES = 100_000


class LabelUsers:
    """Keeps a label's users only until it has `min_users` of them, and can be merged."""

    def __init__(self, min_users: int) -> None:
        self._min_users = min_users
        self._shared = pa.array([], pa.string())
        self._pairs = pa.table({"label": self._shared, "user": self._shared})
        self._settled_pairs = 0

    def add(self, cells: Cells, users: Cells, labels: pa.Array) -> None:
        """`labels` are the distinct labels of the cells."""
        rows = pa.table({"label": cells, "user": users})
        if self._has_all(labels):
            return
        if len(rows) > 2 * _ROWS_TRIED_FIRST:  # A few rows settle all the common labels.
            self._add_rows(rows.take(np.arange(0, len(rows), len(rows) // _ROWS_TRIED_FIRST)))
            self.settle()
            if self._has_all(labels):
                return
        is_shared = by_label(cells, lambda labels: pc.is_in(labels, self._shared))
        self._add_rows(rows.filter(pc.invert(is_shared)))

    def _has_all(self, labels: pa.Array) -> bool:
        return pc.all(pc.is_in(labels.drop_null(), self._shared), min_count=0).as_py()

    def _add_rows(self, rows: pa.Table) -> None:
        pairs = _distinct(rows)
        self.add_state(self._shared[:0], as_labels(pairs["label"]), as_labels(pairs["user"]))

    def merge(self, other: "LabelUsers") -> None:
        self.add_state(other._shared, other._pairs["label"], other._pairs["user"])

    def add_state(self, shared: pa.Array, labels: Cells, users: Cells) -> None:
        """Adds labels that are known to be shared, and pairs of other labels and their users."""
        if len(shared):
            self._shared = pc.unique(pa.concat_arrays([self._shared, shared]))
        pairs = pa.table({"label": labels, "user": users}, schema=self._pairs.schema)
        self._pairs = pa.concat_tables([self._pairs, pairs.drop_null()])

    def state(self) -> dict[str, list[str]]:
        self.settle()
        return {
            "shared": self._shared.to_pylist(),
            "pair_labels": self._pairs["label"].to_pylist(),
            "pair_users": self._pairs["user"].to_pylist(),
        }

    @property
    def has_backlog(self) -> bool:
        return len(self._pairs) > 2 * self._settled_pairs + _MIN_PAIRS_BETWEEN_MERGES

    def settle(self, tracked_labels: pa.Array | None = None) -> pa.Array:
        """Returns the shared labels. To bound memory, this forgets all but `tracked_labels`."""
        pairs = _distinct(self._pairs)
        counts = pc.value_counts(pairs["label"])
        has_enough = pc.greater_equal(counts.field("counts"), self._min_users)
        shared = pa.concat_arrays([self._shared, counts.field("values").filter(has_enough)])
        self._shared = pc.unique(shared)
        pairs = pairs.filter(pc.invert(pc.is_in(pairs["label"], self._shared)))
        if tracked_labels is not None:
            pairs = pairs.filter(pc.is_in(pairs["label"], tracked_labels))
            self._shared = self._shared.filter(pc.is_in(self._shared, tracked_labels))
        self._pairs, self._settled_pairs = pairs, len(pairs)
        return self._shared


def _distinct(pairs: pa.Table) -> pa.Table:
    return pairs.group_by(["label", "user"], use_threads=False).aggregate([])
