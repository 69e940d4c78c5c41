"""Keeps users' rows in temporary files, in such a way that a killed process leaves none for good.

Prefer `ScratchTables`, whose file has no name. `scratch_folder` is for files that need names: a
process locks a record of each of its folders, and the kernel frees that lock when it dies.
"""

import fcntl
import os
import shutil
import tempfile
import threading
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa

_PREFIX = ".userfold-scratch-"
_RECORD_SUFFIX = ".lock"
_MAX_OPTIONAL_BYTES = 1 << 30


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[str]:
    """Yields an empty folder in `parent`, or else in the system's temporary folder."""
    _remove_abandoned_once()
    name = f"{_PREFIX}{uuid.uuid4().hex}"
    record = Path(tempfile.gettempdir(), name + _RECORD_SUFFIX)
    parent = (parent or record.parent).absolute()
    with record.open("xb", buffering=0) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            lock.write(bytes(parent))
            (parent / name).mkdir(mode=0o700)
            yield str(parent / name)
        finally:
            shutil.rmtree(parent / name, ignore_errors=True)
            record.unlink(missing_ok=True)


def remove_abandoned_folders(dry_run: bool = False) -> list[str]:
    """Removes the scratch folders of this account's dead processes, and returns their paths."""
    removed = []
    for record in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*{_RECORD_SUFFIX}"):
        # These mean that the folder is in use, is another account's, or has just gone.
        with suppress(BlockingIOError, PermissionError, FileNotFoundError):
            if record.lstat().st_uid != os.getuid():
                continue
            with record.open("r+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                parent = os.fsdecode(lock.read())
                if not parent:  # Its process is about to lock it, or never made the folder.
                    continue
                folder = Path(parent, record.name.removesuffix(_RECORD_SUFFIX))
                if folder.exists():
                    if not dry_run:
                        shutil.rmtree(folder)
                    removed.append(str(folder))
                if not dry_run:
                    record.unlink()
    return removed


_remove_abandoned_once = cache(remove_abandoned_folders)


class StoredTable(NamedTuple):
    offset: int
    size: int


class ScratchTables:
    """All tables share one file that has no name, so even a killed process leaves nothing."""

    def __init__(self, compression: str | None = "lz4") -> None:
        self._compression = compression
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self._size = 0  # in bytes

    def __reduce__(self) -> tuple[type["ScratchTables"], tuple[str | None]]:
        """Another process cannot reach the file, and gets an empty one."""
        return ScratchTables, (self._compression,)

    def put(self, table: pa.Table) -> StoredTable:
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression=self._compression, use_threads=False)
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table)
        with self._lock:
            if self._file is None:
                # A buffer would keep what a full disk has refused, and fail each later read too.
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            unwritten = memoryview(sink.getvalue())
            stored = StoredTable(self._file.seek(self._size), len(unwritten))
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
            self._size += stored.size
            return stored

    def put_if_room(self, table: pa.Table) -> StoredTable | None:
        """Takes a table that is stored only to save time."""
        with suppress(OSError):  # as from a quota, which the free space does not show
            if self._size < _MAX_OPTIONAL_BYTES < shutil.disk_usage(tempfile.gettempdir()).free:
                return self.put(table)
        return None

    def get(self, stored: StoredTable) -> pa.Table:
        assert self._file
        with self._lock:
            self._file.seek(stored.offset)
            content = b""
            while len(content) < stored.size:  # One read gives 2 GiB at most.
                content += self._file.read(stored.size - len(content))
        return pa.ipc.open_stream(content).read_all()
