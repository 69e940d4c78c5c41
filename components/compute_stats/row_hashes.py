"""Keeps each part's sampled rows, so that a later run need not hash that part again."""

import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...core.documents import fingerprint

NO_LIMIT = 2**64 - 1
_FORMAT = 1
_COLUMNS = ("hash", "row_group", "row")


class PartHashes(NamedTuple):
    rows: np.ndarray  # has a column for each row below the limit: its hash, row group and position
    identity: int  # the sum of the hashes of all rows' users and times


class RowHashes(NamedTuple):
    """The content of `row_hashes.parquet`."""

    parts: dict[str, PartHashes]  # by a key for the part's content and the hashed columns
    limit: int

    @classmethod
    def empty(cls) -> "RowHashes":
        return cls({}, NO_LIMIT)

    @classmethod
    def from_bytes(cls, content: bytes | None) -> "RowHashes":
        """A file that cannot be used counts as empty, which only costs time."""
        try:
            file = pq.ParquetFile(pa.BufferReader(content or b""), page_checksum_verification=True)
            table = file.read()
            header = json.loads(table.schema.metadata[b"userfold"])
            if header.pop("checksum") != fingerprint(header) or header["format"] != _FORMAT:
                return cls.empty()
            rows = np.stack([table[name].to_numpy() for name in _COLUMNS])
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
            return cls.empty()
        parts, start = {}, 0
        for key, size, identity in header["parts"]:
            parts[key] = PartHashes(rows[:, start : start + size], identity)
            start += size
        return cls(parts, header["limit"])

    def to_bytes(self) -> bytes:
        listing = [[key, part.rows.shape[1], part.identity] for key, part in self.parts.items()]
        header = {"format": _FORMAT, "limit": self.limit, "parts": listing}
        metadata = {"userfold": json.dumps(header | {"checksum": fingerprint(header)})}
        rows = np.concatenate([part.rows for part in self.parts.values()], axis=1)
        table = pa.table(list(rows), _COLUMNS, metadata=metadata)
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, use_dictionary=False, write_page_checksum=True)
        return sink.getvalue().to_pybytes()
