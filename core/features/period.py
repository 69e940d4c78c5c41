"""The stretch of time whose rows a run uses."""

import numpy as np
import pyarrow as pa

from ..documents import Record
from ..tables.cells import as_numbers


class Period(Record):
    """Rows after `start` and up to `end` are used. Those after `cutoff` are not trained on."""

    column: str
    start: float | None
    end: float
    cutoff: float | None

    def _times(self, table: pa.Table) -> np.ndarray:
        return as_numbers(table[self.column]).astype(np.float64, copy=False)

    def faults(self, table: pa.Table) -> dict[str, np.ndarray]:
        times = self._times(table)
        return {
            "rows without a time": np.isnan(times),
            "rows older than data.lookback": times
            <= (-np.inf if self.start is None else self.start),
            "rows too new for their labels, or dated in the future": times > self.end,
        }

    def within(self, table: pa.Table) -> pa.Table:
        return table.filter(~np.any(list(self.faults(table).values()), 0))

    def held_out(self, table: pa.Table) -> np.ndarray:
        return self._times(table) > (np.inf if self.cutoff is None else self.cutoff)
