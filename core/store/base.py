"""Defines the interface that every store implements."""

import random
import re
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import pyarrow as pa

from ..documents import DamagedFile, Document, checksum
from ..errors import Failure

DocumentT = TypeVar("DocumentT", bound=Document)

_MAX_SWAP_ATTEMPTS = 20
_TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{32}\.tmp")


class Entry(NamedTuple):
    """Describes one file in a listing."""

    path: str
    size: int


class UnfinishedWrite(NamedTuple):
    """Describes a temporary file or a multipart upload, which is under way or was abandoned."""

    path: str
    started_at: float  # in seconds since 1970
    upload_id: str | None = None


def temporary_name() -> str:
    return f".{uuid.uuid4().hex}.tmp"


def is_temporary(path: str) -> bool:
    return _TEMPORARY_NAME.fullmatch(path.rpartition("/")[2]) is not None


class Store(ABC):
    """A store holds files under a root. Paths are relative to the root and use `/`."""

    def __init__(self, root: str) -> None:
        self.root = root
        #: The files that this object has written and not removed. Subclasses keep it up to date.
        self._written: set[str] = set()

    def __reduce__(self) -> tuple[type["Store"], tuple[str]]:
        """Another process opens the store anew, with the credentials of its own environment."""
        return type(self), (self.root,)

    def uri(self, path: str = "") -> str:
        if ".." in path.split("/"):
            raise ValueError(f"{path!r} would leave the store")
        return f"{self.root.rstrip('/')}/{path}" if path else self.root

    @abstractmethod
    def prepare(self) -> None:
        """Creates the root if it is missing."""

    @abstractmethod
    def list(self, folder: str, deep: bool = True) -> "list[Entry]":
        """Returns a folder's files sorted by path. With `deep`, it includes subfolders' files."""

    @abstractmethod
    def size(self, path: str) -> int | None:
        """Returns the size in bytes, or None if there is no such file."""

    @abstractmethod
    def version(self, path: str) -> str:
        """Returns text that changes whenever the file's content does."""

    @abstractmethod
    def read(self, path: str) -> bytes | None:
        """Returns the content, or None if there is no such file."""

    @abstractmethod
    def write(self, path: str, content: bytes) -> None:
        """Writes a file atomically, so that a reader sees either the old content or the new."""

    @abstractmethod
    def swap(self, path: str, expected: bytes | None, content: bytes) -> bool:
        """Writes only if the file still holds `expected`, and returns whether it wrote.

        This is a compare-and-swap. An `expected` of None means that the file must not exist.
        """

    @abstractmethod
    def open(self, path: str) -> pa.NativeFile:
        """Opens a large file for reading, as a seekable stream."""

    @abstractmethod
    def create(self, path: str) -> pa.NativeFile:
        """Opens a large file for writing. This is not atomic, so write a manifest afterwards."""

    @abstractmethod
    def copy(self, source: str, destination: str) -> None:
        """Copies a file without reading it here. Removing either file leaves the other whole."""

    def link(self, source: str, destination: str) -> bool:
        """Gives a file a second path that takes no room, or returns False if the store cannot."""
        return False

    @abstractmethod
    def delete(self, folder: str) -> None:
        """Deletes a folder and everything in it."""

    @abstractmethod
    def remove(self, paths: Iterable[str]) -> None:
        """Removes exactly these files, skipping any that do not exist."""

    @abstractmethod
    def folders(self, folder: str) -> "list[str]":
        """Returns the sorted names of a folder's subfolders."""

    @abstractmethod
    def unfinished_writes(self, folder: str) -> "list[UnfinishedWrite]":
        """Returns the writes below a folder that have begun and not ended, as after a kill."""

    @abstractmethod
    def discard(self, writes: Iterable[UnfinishedWrite]) -> None:
        """Removes what these writes have stored so far. One that is still under way then fails."""

    def written_files(self, folder: str) -> set[str]:
        """Returns the paths below a folder that this object has written, and has not removed."""
        return {path for path in self._written.copy() if path.startswith(f"{folder}/")}

    def add_written(self, paths: Iterable[str]) -> None:
        """Adds to `written_files` what another process has written for this one."""
        self._written.update(paths)

    def unreadable_folders(self, folder: str) -> "list[str]":
        """Returns the folders whose files `list` leaves out, because it may not look into them."""
        return []

    def bytes_freed(self, entries: "list[Entry]") -> dict[str, int]:
        """Returns how much room each file gives back, by path, if all of them are removed."""
        return dict(entries)

    def swap_attempts(self, path: str) -> Iterator[int]:
        """Counts the rounds of a compare-and-swap loop, and fails if the loop is never left."""
        for attempt in range(_MAX_SWAP_ATTEMPTS):
            yield attempt
            time.sleep(random.uniform(0, 0.02 * attempt))  # so that racing writers fall out of step
        raise Failure(
            f"Could not update {self.uri(path)} in {_MAX_SWAP_ATTEMPTS} attempts. Either other "
            "runs keep changing it, or the server refuses conditional writes, which `userfold "
            "doctor` tests."
        )

    def require(self, path: str) -> bytes:
        """Returns a file's content, and raises if it is missing."""
        content = self.read(path)
        if content is None:
            raise Failure(f"{self.uri(path)} is missing. Run the pipeline to make it again.")
        return content

    def read_verified(self, path: str, expected_checksum: str | None) -> bytes:
        """Returns a file's content, and raises DamagedFile if it is missing or has changed."""
        content = self.read(path)
        if content is None:
            raise DamagedFile(f"{self.uri(path)} is missing.")
        if expected_checksum is not None and checksum(content) != expected_checksum:
            raise DamagedFile(f"{self.uri(path)} is damaged: it does not match its checksum.")
        return content

    def load(self, path: str, document_type: type[DocumentT]) -> DocumentT:
        """Reads a document, and raises if it is missing."""
        return document_type.from_bytes(self.require(path), self.uri(path))

    def find(self, path: str, document_type: type[DocumentT]) -> DocumentT | None:
        """Reads a document, or returns None if it is missing."""
        content = self.read(path)
        return None if content is None else document_type.from_bytes(content, self.uri(path))

    def find_intact(self, path: str, document_type: type[DocumentT]) -> DocumentT | None:
        """Reads a document, or returns None if it is missing or damaged."""
        try:
            return self.find(path, document_type)
        except DamagedFile:
            return None
