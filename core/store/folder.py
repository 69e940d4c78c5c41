import fcntl
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pyarrow as pa

from ..errors import InputError
from .base import Entry, Store

# Up to this size a file's version is its content, so copying it afresh retrains nothing.
_LARGEST_HASHED = 32 << 20


class FolderStore(Store):
    def _file(self, path: str) -> Path:
        return Path(self.uri(path))

    def _new_file(self, path: str) -> Path:
        file = self._file(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        return file

    def prepare(self) -> None:
        try:
            Path(self.root).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot use {self.root} as the store: {error.strerror}. Choose another folder."
            ) from None

    def list(self, folder: str, deep: bool = True) -> "list[Entry]":
        walk = os.walk(self._file(folder), followlinks=True)
        files = (
            Path(parent, name)
            for parent, _, names in islice(walk, None if deep else 1)
            for name in names
        )
        paths = sorted(file.relative_to(self.root).as_posix() for file in files)
        return [Entry(path, size) for path in paths if (size := self.size(path)) is not None]

    def size(self, path: str) -> int | None:
        file = self._file(path)
        try:
            return file.stat().st_size if file.is_file() else None
        except FileNotFoundError:  # removed in between
            return None

    def version(self, path: str) -> str:
        file = self._file(path)
        status = file.stat()
        if status.st_size > _LARGEST_HASHED:
            # ctime too, because tools that copy files preserve mtime.
            return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()[:32]

    def read(self, path: str) -> bytes | None:
        try:
            return self._file(path).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def write(self, path: str, content: bytes) -> None:
        file = self._new_file(path)
        draft = file.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            with draft.open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)

    def swap(self, path: str, expected: bytes | None, content: bytes) -> bool:
        file = self._new_file(path)
        with file.with_name(f".{file.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # the kernel frees it if we are killed
            if self.read(path) != expected:
                return False
            self.write(path, content)
            return True

    def open(self, path: str) -> pa.NativeFile:
        return pa.OSFile(self.uri(path))

    def create(self, path: str) -> pa.NativeFile:
        return pa.OSFile(str(self._new_file(path)), "wb")

    def delete(self, folder: str) -> None:
        if self._file(folder).exists():
            shutil.rmtree(self._file(folder))

    def remove(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._file(path).unlink(missing_ok=True)
            with suppress(OSError):  # at the first folder that still holds something
                for parent in Path(path).parents[:-1]:
                    self._file(parent.as_posix()).rmdir()

    def folders(self, folder: str) -> "list[str]":
        return sorted(next(os.walk(self._file(folder)), ("", [], []))[1])
