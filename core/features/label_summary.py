"""Summarises a column of labels, one chunk at a time."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..io.column_types.cells import Cells, as_labels, by_label
from ..io.counts import ValueCounts
from ..io.stats import ColumnStats

_MIN_TRACKED_LABELS = 200_000
_ROWS_TRIED_FIRST = 2000
_MIN_PAIRS_BETWEEN_MERGES = 100_000


class LabelSummary:
    """Counts a column's labels. Summaries of different rows can be merged.

    The resulting vocabulary has at most `cap` labels, each with at least `min_count` rows and
    `min_users` users.
    """

    def __init__(self, min_count: int, cap: int, min_users: int = 1) -> None:
        self._min_count = min_count
        self._cap = cap
        self._counts = ValueCounts(capacity=max(_MIN_TRACKED_LABELS, 10 * cap))
        self._users = LabelUsers(min_users) if min_users > 1 else None
        self._rows = 0
        self._missing = 0

    def add(self, cells: Cells, users: Cells | None = None) -> None:
        if pa.types.is_list(cells.type):  # each item counts as a row
            self._rows += cells.null_count
            self._missing += cells.null_count
            users = users.take(pc.list_parent_indices(cells)) if users else None
            cells = pc.list_flatten(cells)
        # Counting first means that only the distinct values are converted to labels.
        value_counts = ValueCounts()
        value_counts.add(cells)
        label_counts = value_counts.relabelled(as_labels)
        is_missing = label_counts.values.is_null().to_numpy(zero_copy_only=False)
        self._rows += len(cells)
        self._missing += int(label_counts.counts[is_missing].sum())
        self._counts.merge(label_counts)
        if self._users:
            assert users is not None
            self._users.add(cells, users, label_counts.values)
            self._bound_memory()

    def merge(self, other: "LabelSummary") -> None:
        self._rows += other._rows
        self._missing += other._missing
        self._counts.merge(other._counts)
        if self._users and other._users:
            self._users.merge(other._users)
            self._bound_memory()

    def _bound_memory(self) -> None:
        if self._users and self._users.has_backlog:
            self._users.settle(self._counts.values)

    def state(self) -> dict[str, Any]:
        """Returns the values from which `restore` rebuilds this summary in another pod."""
        return {
            "labels": self._counts.values.to_pylist(),
            "counts": self._counts.counts,
            "exact": self._counts.exact,
            "rows": self._rows,
            "missing": self._missing,
        } | (self._users.state() if self._users else {})

    def restore(self, state: dict[str, Any]) -> None:
        """Loads the result of `state` into an empty summary."""
        self._rows = state["rows"]
        self._missing = state["missing"]
        self._counts.exact = state["exact"]
        self._counts.append(
            pa.array(state["labels"], pa.string()), np.array(state["counts"], np.int64)
        )
        if self._users:
            lists = (state[key] for key in ("shared", "pair_labels", "pair_users"))
            self._users.add_state(*(pa.array(labels, pa.string()) for labels in lists))

    def result(self) -> ColumnStats:
        table = pa.table({"label": self._counts.values, "rows": self._counts.counts}).drop_null()
        distinct = len(table) if self._counts.exact else None
        if self._users:
            table = table.filter(pc.is_in(table["label"], self._users.settle()))
        top = table.sort_by([("rows", "descending"), ("label", "ascending")])[: self._cap]
        label_counts = zip(top["label"].to_pylist(), top["rows"].to_pylist(), strict=True)
        return ColumnStats(
            count=self._rows - self._missing,
            missing=self._missing,
            distinct=distinct,
            vocabulary={label: rows for label, rows in label_counts if rows >= self._min_count},
        )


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
