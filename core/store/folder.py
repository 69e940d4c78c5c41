"""Implements the store on a local folder."""

import fcntl
import hashlib
import os
import shutil
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from ..errors import InputError
from .base import Entry, Store, UnfinishedWrite, is_temporary, temporary_name

# Up to this size a file's version is a hash of its content, so a fresh copy retrains nothing.
_MAX_HASHED_BYTES = 32 << 20


class FolderStore(Store):
    """Keeps files in a local folder, with a file lock for compare-and-swap."""

    def _file(self, path: str) -> Path:
        return Path(self.uri(path))

    def _file_for_writing(self, path: str) -> Path:
        file = self._file(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        self._written.add(path)
        return file

    def prepare(self) -> None:
        try:
            Path(self.root).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot use {self.root} as the store: {error.strerror}. Choose another folder."
            ) from None

    def list(self, folder: str, deep: bool = True) -> "list[Entry]":
        entries = []
        for parent, _, names in os.walk(self._file(folder), followlinks=True):
            for name in names:
                path = Path(parent, name).relative_to(self.root).as_posix()
                size = self.size(path)
                if size is None and self._file(path).is_symlink():
                    # A broken link is listed, so that reading it fails and no file is skipped.
                    size = self._file(path).lstat().st_size
                if size is not None:
                    entries.append(Entry(path, size))
            if not deep:
                break
        return sorted(entries)

    def unreadable_folders(self, folder: str) -> "list[str]":
        errors: list[OSError] = []
        for _ in os.walk(self._file(folder), onerror=errors.append, followlinks=True):
            pass
        return sorted(
            Path(error.filename).relative_to(self.root).as_posix()
            for error in errors
            if not isinstance(error, FileNotFoundError | NotADirectoryError)
        )

    def size(self, path: str) -> int | None:
        file = self._file(path)
        try:
            return file.stat().st_size if file.is_file() else None
        except FileNotFoundError:  # removed in between
            return None

    def version(self, path: str) -> str:
        file = self._file(path)
        status = file.stat()
        if status.st_size > _MAX_HASHED_BYTES:
            # This includes ctime, because tools that copy files preserve mtime.
            return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()[:32]

    def read(self, path: str) -> bytes | None:
        try:
            return self._file(path).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def write(self, path: str, content: bytes) -> None:
        file = self._file_for_writing(path)
        temporary = file.with_name(temporary_name())
        try:
            with temporary.open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            temporary.replace(file)
        finally:
            temporary.unlink(missing_ok=True)

    def swap(self, path: str, expected: bytes | None, content: bytes) -> bool:
        file = self._file_for_writing(path)
        with file.with_name(f".{file.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # the kernel frees it if we are killed
            if self.read(path) != expected:
                return False
            self.write(path, content)
            return True

    def open(self, path: str) -> pa.NativeFile:
        return pa.OSFile(self.uri(path))

    def create(self, path: str) -> pa.NativeFile:
        file = self._file_for_writing(path)
        file.unlink(missing_ok=True)  # writing in place would change its hard links too
        return pa.OSFile(str(file), "wb")

    def copy(self, source: str, destination: str) -> None:
        if not self.link(source, destination):
            shutil.copyfile(self._file(source), self._file_for_writing(destination))

    def link(self, source: str, destination: str) -> bool:
        file = self._file_for_writing(destination)
        file.unlink(missing_ok=True)
        try:
            file.hardlink_to(self._file(source))
        except OSError:  # some file systems have no hard links
            self._written.discard(destination)
            return False
        return True

    def bytes_freed(self, entries: "list[Entry]") -> dict[str, int]:
        """A file with several hard links gives its room back with the last of them."""
        freed = {entry.path: 0 for entry in entries}
        links_removed = Counter[int]()
        for entry in entries:
            with suppress(FileNotFoundError):
                status = self._file(entry.path).stat()
                links_removed[status.st_ino] += 1
                if links_removed[status.st_ino] == status.st_nlink:
                    freed[entry.path] = entry.size
        return freed

    def delete(self, folder: str) -> None:
        self._written -= self.written_files(folder)
        if self._file(folder).exists():
            shutil.rmtree(self._file(folder))

    def remove(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._written.discard(path)
            self._file(path).unlink(missing_ok=True)
            with suppress(OSError):  # raised at the first parent that is not empty
                for parent in Path(path).parents[:-1]:
                    self._file(parent.as_posix()).rmdir()

    def folders(self, folder: str) -> "list[str]":
        _, subfolders, _ = next(os.walk(self._file(folder)), ("", [], []))
        return sorted(subfolders)

    def unfinished_writes(self, folder: str) -> "list[UnfinishedWrite]":
        writes = []
        for entry in self.list(folder):
            if is_temporary(entry.path):
                with suppress(FileNotFoundError):  # it has just ended
                    modified = self._file(entry.path).stat().st_mtime
                    writes.append(UnfinishedWrite(entry.path, modified))
        return writes

    def discard(self, writes: Iterable[UnfinishedWrite]) -> None:
        self.remove(write.path for write in writes)
