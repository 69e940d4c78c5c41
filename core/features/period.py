"""This module defines the time range whose rows a run uses."""

import numpy as np
import pyarrow as pa

from ..documents import Record
from ..tables.cells import as_numbers

# Because of time zones, a valid date may be this many seconds ahead of this machine's clock.
TIME_ZONE_ALLOWANCE = 86_400
TOO_OLD = "rows older than data.lookback"
TOO_NEW = "rows too new for their labels, or dated in the future"


class Period(Record):
    """A run uses the rows after `start` and up to `end`, but does not train after `cutoff`."""

    column: str
    start: float | None
    end: float
    cutoff: float | None

    def excluded_rows(self, table: pa.Table) -> dict[str, np.ndarray]:
        """Returns a mask of rows for each reason to leave a row out."""
        times = self._times(table)
        start = -np.inf if self.start is None else self.start
        return {
            "rows without a time": np.isnan(times),
            TOO_OLD: times <= start,
            TOO_NEW: times > self.end,
        }

    def includes(self, table: pa.Table) -> np.ndarray:
        """Returns a mask of the rows that lie in the period."""
        return ~np.any(list(self.excluded_rows(table).values()), axis=0)

    def within(self, table: pa.Table) -> pa.Table:
        """Returns the rows of the table that lie in the period."""
        return table.filter(self.includes(table))

    def held_out(self, table: pa.Table) -> np.ndarray:
        """Returns a mask of the rows after the cutoff."""
        cutoff = np.inf if self.cutoff is None else self.cutoff
        return self._times(table) > cutoff

    def _times(self, table: pa.Table) -> np.ndarray:
        return as_numbers(table[self.column]).astype(np.float64, copy=False)


def two_largest(times: np.ndarray) -> np.ndarray:
    """Returns up to two of the largest distinct values, in ascending order."""
    largest = times.max(initial=-np.inf)
    second_largest = times.max(initial=-np.inf, where=times < largest)
    both = np.array([second_largest, largest])
    return both[np.isfinite(both)]
