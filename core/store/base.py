import random
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import pyarrow as pa

from ..documents import Document
from ..errors import Failure

D = TypeVar("D", bound=Document)

_MOST_SWAP_ATTEMPTS = 20


class Entry(NamedTuple):
    path: str
    size: int


class Store(ABC):
    """Paths are relative to the root and use `/`."""

    def __init__(self, root: str) -> None:
        self.root = root

    def uri(self, path: str = "") -> str:
        if ".." in path.split("/"):
            raise ValueError(f"{path!r} would leave the store")
        return f"{self.root.rstrip('/')}/{path}" if path else self.root

    @abstractmethod
    def prepare(self) -> None:
        """Create the root if it is missing."""

    @abstractmethod
    def list(self, folder: str, deep: bool = True) -> "list[Entry]":
        """The files in a folder, and if `deep` in those below it, sorted by path."""

    @abstractmethod
    def size(self, path: str) -> int | None:
        """None if there is no such file."""

    @abstractmethod
    def version(self, path: str) -> str:
        """Text that changes whenever the file's content does."""

    @abstractmethod
    def read(self, path: str) -> bytes | None:
        """None if there is no such file."""

    @abstractmethod
    def write(self, path: str, content: bytes) -> None:
        """Atomically: a reader sees the old content or the new."""

    @abstractmethod
    def swap(self, path: str, expected: bytes | None, content: bytes) -> bool:
        """Write only if the file still holds `expected` (None: is absent). True if written."""

    @abstractmethod
    def open(self, path: str) -> pa.NativeFile:
        """A seekable stream over a large file."""

    @abstractmethod
    def create(self, path: str) -> pa.NativeFile:
        """A stream into a large file. Not atomic: commit it by writing a manifest after."""

    @abstractmethod
    def delete(self, folder: str) -> None:
        """Remove all that is below a folder."""

    @abstractmethod
    def remove(self, paths: Iterable[str]) -> None:
        """Remove these files, where they exist, and no others."""

    @abstractmethod
    def folders(self, folder: str) -> "list[str]":
        """The names of the folders in a folder, sorted."""

    def swap_attempts(self, path: str) -> Iterator[int]:
        """Counts the rounds of a compare-and-swap loop, and fails if the loop is never left."""
        for attempt in range(_MOST_SWAP_ATTEMPTS):
            yield attempt
            time.sleep(random.uniform(0, 0.02 * attempt))  # so that racing writers fall out of step
        raise Failure(
            f"Could not update {self.uri(path)} in {_MOST_SWAP_ATTEMPTS} attempts. Either other "
            "runs keep changing it, or the server refuses conditional writes, which `userfold "
            "doctor` tests."
        )

    def require(self, path: str) -> bytes:
        content = self.read(path)
        if content is None:
            raise Failure(f"{self.uri(path)} is missing. Run the pipeline to make it again.")
        return content

    def load(self, path: str, kind: type[D]) -> D:
        return kind.from_bytes(self.require(path), self.uri(path))

    def find(self, path: str, kind: type[D]) -> D | None:
        content = self.read(path)
        return None if content is None else kind.from_bytes(content, self.uri(path))
