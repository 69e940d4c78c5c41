"""Summarises a column of labels, one chunk at a time."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.features.stats import ColumnStats
from ...core.io.column_types.cells import Cells, as_labels
from ...core.io.counts import ValueCounts
from .label_users import LabelUsers

_MIN_TRACKED_LABELS = 200_000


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
