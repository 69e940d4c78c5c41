"""A step's output is keyed by what made it, and committed by a manifest that is written last.

Every attempt writes into a folder of its own, so a crash, a retry or a second run at the same
moment never mixes files into an output that someone is reading.
"""

import contextlib
import uuid
from collections.abc import Callable
from typing import ClassVar, TypeVar

from ...documents import (
    ChecksummedDocument,
    DamagedFile,
    Record,
    checksum,
    explaining_damage,
    fingerprint,
)
from ...errors import Failure, StoreUnreachable
from ...progress import emit
from ...store import Store

#: In a key's folder, it names the attempt that later runs reuse.
MANIFEST_FILE = "manifest.json"
#: In an attempt's folder, it describes that attempt, whichever one the key names by now.
_OWN_MANIFEST_FILE = "_manifest.json"
#: Larger splits are not read an extra time to hash them. Parquet's page checksums cover those.
_MAX_HASHED_PARQUET_BYTES = 32 << 20
_HOW_TO_FIX = "Run again, and the step that wrote it will make it again."


class StepOutput(ChecksummedDocument):
    """The manifest of an output. Each step has a subclass, which adds a typed `summary`."""

    STEP: ClassVar[str]
    FORMAT = 3

    format: int = 3
    folder: str
    #: Tells this output from any with other content. Later steps' cache keys include it.
    digest: str
    files: dict[str, int]  # sizes, by path below the folder
    checksums: dict[str, str] = {}  # by the same paths
    warnings: list[str]

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    @property
    def key_folder(self) -> str:
        return self.folder.rpartition("/")[0]

    def is_complete(self, store: Store) -> bool:
        """Returns whether all of its files are still there, with their sizes."""
        return self.files.items() <= _file_sizes(store, self.folder).items()

    def verify(self, store: Store) -> None:
        """Raises DamagedFile if a file that has a checksum is missing or has changed."""
        for name, expected in self.checksums.items():
            store.read_verified(self.path(name), expected)

    def copy_files(self, store: Store, destination: str) -> None:
        for name in self.files:
            with explaining_damage(_HOW_TO_FIX):
                content = store.read_verified(self.path(name), self.checksums.get(name))
            store.write(f"{destination}/{name}", content)


Output = TypeVar("Output", bound=StepOutput)


class PendingOutput:
    """An output that a step is writing, and has not committed yet."""

    def __init__(self, store: Store, key_folder: str, attempt: str | None = None) -> None:
        self.store = store
        self.key_folder = key_folder
        self.folder = f"{key_folder}/{attempt or uuid.uuid4().hex[:8]}"
        self.warnings: list[str] = []
        #: A hash of whatever in the content does not follow from the key, such as trained weights.
        self.content_hash = ""

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def write(self, name: str, content: bytes) -> None:
        self.store.write(self.path(name), content)

    def file_sizes(self) -> dict[str, int]:
        """Returns the files that were written, by name, and fails if the store lacks one."""
        listed = _file_sizes(self.store, self.folder)
        sizes = {}
        for path in sorted(self.store.written_files(self.folder)):
            name = path.removeprefix(f"{self.folder}/")
            size = listed[name] if name in listed else self.store.size(path)  # a listing may lag
            if size is None:
                raise Failure(
                    f"{self.store.uri(path)} was written, but the store does not have it. Check "
                    "that nothing else removes files there, and run again."
                )
            sizes[name] = size
        sizes.pop(_OWN_MANIFEST_FILE, None)
        return sizes


#: Writes an output's files, and returns its summary.
OutputWriter = Callable[[PendingOutput], Record]


def load_output(store: Store, folder: str, output_type: type[Output]) -> Output:
    """Returns an output that an earlier step handed on, and raises DamagedFile if it changed."""
    with explaining_damage(_HOW_TO_FIX):
        return _load_verified(store, folder, output_type)


def find_output(
    store: Store, key_folder: str, output_type: type[Output], warn: bool = True
) -> Output | None:
    """Returns the output that was committed under a key, if it is still complete and intact."""
    try:
        output = store.find(f"{key_folder}/{MANIFEST_FILE}", output_type)
        if output is None:
            return None
        _load_verified(store, output.folder, output_type)
    except DamagedFile as error:
        if warn:
            emit("warning", f"{error} The step's output is made again.")
        return None
    return output if output.is_complete(store) else None


def _load_verified(store: Store, folder: str, output_type: type[Output]) -> Output:
    path = f"{folder}/{_OWN_MANIFEST_FILE}"
    output = output_type.from_bytes(store.read_verified(path, None), store.uri(path))
    output.verify(store)
    return output


def make_output(
    store: Store, key_folder: str, output_type: type[Output], write: OutputWriter
) -> Output:
    """Writes a new attempt and commits it. A failed attempt's files are removed."""
    pending = PendingOutput(store, key_folder)
    try:
        summary = write(pending)
        sizes = pending.file_sizes()
    except StoreUnreachable:
        raise
    except BaseException:
        with contextlib.suppress(Exception):  # the first failure is the one to report
            store.delete(pending.folder)
        raise
    output = output_type.model_validate(
        {
            "folder": pending.folder,
            "digest": fingerprint(key_folder, pending.content_hash),
            "files": sizes,
            "checksums": _checksums(pending, sizes),
            "warnings": pending.warnings,
            "summary": summary,
        }
    )
    store.write(output.path(_OWN_MANIFEST_FILE), output.to_bytes())
    store.write(f"{key_folder}/{MANIFEST_FILE}", output.to_bytes())
    return output


def _checksums(pending: PendingOutput, sizes: dict[str, int]) -> dict[str, str]:
    names = list(sizes)
    if sum(sizes.values()) > _MAX_HASHED_PARQUET_BYTES:
        names = [name for name in names if not name.endswith((".parquet", ".pq"))]
    return {name: checksum(pending.store.require(pending.path(name))) for name in names}


def _file_sizes(store: Store, folder: str) -> dict[str, int]:
    sizes = {entry.path.removeprefix(f"{folder}/"): entry.size for entry in store.list(folder)}
    sizes.pop(_OWN_MANIFEST_FILE, None)
    return sizes
