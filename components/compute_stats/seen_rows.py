"""Tells new rows from those that earlier runs have checked, by a sample of the rows' hashes."""

import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...core.documents import DamagedFile
from ...core.errors import Failure
from .row_hashes import NO_LIMIT

#: The batch of the rows that have passed the checks.
PASSED = 0
_FORMAT = 1


class SeenRows(NamedTuple):
    """The content of `seen_rows.parquet`."""

    keys: np.ndarray  # in ascending order
    #: For each key, PASSED, or the number of the stopped run that first had the row.
    batches: np.ndarray
    columns: list[str]  # those that are hashed
    limit: int  # Nothing is known about rows with higher hashes.
    missing: dict[str, float]  # each column's missing share, when the rows last passed
    stopped_runs: list[str]  # their ids, by number from 1
    identity: int | None = None  # the sample's, when the rows last passed

    @classmethod
    def empty(cls, columns: list[str]) -> "SeenRows":
        return cls(np.zeros(0, np.uint64), np.zeros(0, np.int64), columns, NO_LIMIT, {}, [])

    @classmethod
    def from_bytes(cls, content: bytes, source: str) -> "SeenRows":
        try:
            table = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()
            header = json.loads(table.schema.metadata[b"userfold"])
            if header.pop("format") > _FORMAT:
                raise Failure(f"{source} was written by a newer userfold. Upgrade userfold.")
            return cls(table["key"].to_numpy(), table["batch"].to_numpy(), **header)
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
            raise DamagedFile(f"{source} is damaged.") from None

    def to_bytes(self) -> bytes:
        header = {"format": _FORMAT} | self._asdict()
        columns = {"key": header.pop("keys"), "batch": header.pop("batches")}
        table = pa.table(columns, metadata={"userfold": json.dumps(header)})
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, use_dictionary=["batch"], write_page_checksum=True)
        return sink.getvalue().to_pybytes()

    def batches_of(self, keys: np.ndarray) -> np.ndarray:
        """Returns the batch of each row. Rows that no run has had get the next number."""
        next_batch = len(self.stopped_runs) + 1
        indices = np.searchsorted(self.keys, keys)
        is_seen = np.append(self.keys, np.uint64(0))[indices] == keys
        return np.where(is_seen, np.append(self.batches, next_batch)[indices], next_batch)

    def after_stop(self, keys: np.ndarray, run: str) -> "SeenRows":
        """Adds a stopped run's rows. Rows that passed stay known, as they may be put back."""
        passed = self.keys[self.batches == PASSED]
        all_keys = np.union1d(passed, keys[keys < self.limit])
        return self._replace(
            keys=all_keys, batches=self.batches_of(all_keys), stopped_runs=[*self.stopped_runs, run]
        )
