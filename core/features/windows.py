"""Where a user's series begin and end, in a table that is ordered by user, sequence and time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..documents import Record
from ..spec import Spec
from ..spec.durations import parse_duration
from ..tables.cells import Cells


class Windows(Record):
    """How a model's rows become windows."""

    user: str
    sequence: str | None
    time: str | None
    length: int
    every_step: bool
    horizon: int
    max_gap: float | None

    @classmethod
    def of(cls, spec: Spec) -> "Windows | None":
        if (window := spec.window) is None:
            return None
        return cls(
            **spec.data.model_dump(include={"user", "sequence", "time"}),
            **window.model_dump(include={"length", "horizon"}),
            max_gap=parse_duration(window.max_gap) if window.max_gap else None,
            every_step=window.predict == "every",
        )

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.user, self.sequence, self.time) if name]

    def continues(self, table: pa.Table) -> np.ndarray:
        """For each row but the first, whether it has the user and sequence of the row before."""
        same = _repeats(table[self.user])
        return same & _repeats(table[self.sequence]) if self.sequence else same

    def pauses(self, table: pa.Table) -> np.ndarray:
        """For each row but the first, the time since the row before. Seconds, for dates."""
        times = table[self.time].to_numpy() if self.time else np.arange(len(table))
        steps = np.diff(times)  # before narrowing, which would blur large integers
        return steps / np.timedelta64(1, "s") if steps.dtype.kind == "m" else steps

    def positions(self, table: pa.Table) -> np.ndarray:
        """How many rows of its series come before each row."""
        joined = self.continues(table)
        if self.max_gap is not None:
            joined &= self.pauses(table) <= self.max_gap
        rows = np.arange(len(table))
        return rows - np.maximum.accumulate(np.where(np.r_[False, joined], 0, rows))

    def ahead(self, labels: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """For each row, the labels `horizon` rows later in its series; NaN past its end."""
        if not self.horizon:
            return labels
        later = np.full_like(labels, np.nan)
        reached = np.flatnonzero(positions >= self.horizon)
        later[reached - self.horizon] = labels[reached]
        return later


def rows_to_end(positions: np.ndarray) -> np.ndarray:
    """How many rows of its series come after each row."""
    starts = np.flatnonzero(positions == 0)
    lengths = np.diff(starts, append=len(positions))
    return np.repeat(lengths, lengths) - 1 - positions


def window_rows(ends: np.ndarray, positions: np.ndarray, length: int) -> np.ndarray:
    """[ends, length] row numbers, with -1 for the padding in front of a short history."""
    back = np.arange(length - 1, -1, -1)
    return np.where(back <= positions[ends, None], ends[:, None] - back, -1)


def _repeats(cells: Cells) -> np.ndarray:
    before, after = cells[:-1], cells[1:]
    both_missing = pc.and_(before.is_null(nan_is_null=True), after.is_null(nan_is_null=True))
    same = pc.or_(pc.equal(before, after).fill_null(False), both_missing)
    return same.to_numpy(zero_copy_only=False).copy()
