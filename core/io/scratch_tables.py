"""Keeps tables on disk, for as long as this object lives."""

import os
import tempfile
import threading
import weakref
from typing import IO, NamedTuple

import pyarrow as pa


class StoredTable(NamedTuple):
    offset: int
    size: int


class ScratchTables:
    """All tables share one file that has no name, so even a killed process leaves nothing."""

    def __init__(self, compression: str | None = "lz4") -> None:
        self._compression = compression
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def put(self, table: pa.Table) -> StoredTable:
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression=self._compression, use_threads=False)
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table)
        with self._lock:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            return StoredTable(self._file.seek(0, os.SEEK_END), self._file.write(sink.getvalue()))

    def get(self, stored: StoredTable) -> pa.Table:
        assert self._file
        with self._lock:
            self._file.seek(stored.offset)
            content = self._file.read(stored.size)
        return pa.ipc.open_stream(content).read_all()
