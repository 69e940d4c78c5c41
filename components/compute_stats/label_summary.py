"""A mergeable summary of a column of labels."""

from typing import Any

import numpy as np
import pyarrow as pa

from ...core.features.stats import ColumnStats
from ...core.tables.cells import Cells, as_labels
from ...core.tables.counts import ValueCounts

_LEAST_TRACKED = 200_000


class LabelSummary:
    def __init__(self, min_count: int, cap: int) -> None:
        self._min_count, self._cap = min_count, cap
        self._counts = ValueCounts(capacity=max(_LEAST_TRACKED, 10 * cap))
        self._rows = self._missing = 0

    def add(self, cells: Cells) -> None:
        counts = ValueCounts()
        counts.add(cells)
        counts = counts.relabelled(as_labels)
        self._rows += len(cells)
        self._missing += int(counts.counts[counts.values.is_null().to_numpy(False)].sum())
        self._counts.merge(counts)

    def merge(self, other: "LabelSummary") -> None:
        self._rows += other._rows
        self._missing += other._missing
        self._counts.merge(other._counts)

    def state(self) -> dict[str, Any]:
        counts = self._counts
        tallies = {
            "labels": counts.values.to_pylist(),
            "counts": counts.counts,
            "exact": counts.exact,
        }
        return tallies | {"rows": self._rows, "missing": self._missing}

    def restore(self, state: dict[str, Any]) -> None:
        self._rows, self._missing, self._counts.exact = (
            state["rows"],
            state["missing"],
            state["exact"],
        )
        self._counts.append(
            pa.array(state["labels"], pa.string()), np.array(state["counts"], np.int64)
        )

    def result(self) -> ColumnStats:
        table = pa.table({"label": self._counts.values, "rows": self._counts.counts}).drop_null()
        top = table.sort_by([("rows", "descending"), ("label", "ascending")])[: self._cap]
        counts = zip(top["label"].to_pylist(), top["rows"].to_pylist(), strict=True)
        return ColumnStats(
            count=self._rows - self._missing,
            missing=self._missing,
            distinct=len(table) if self._counts.exact else None,
            vocabulary={label: rows for label, rows in counts if rows >= self._min_count},
        )
