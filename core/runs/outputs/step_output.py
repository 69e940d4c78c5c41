"""A step's output is keyed by what made it, and committed by a manifest that is written last.

Every attempt writes into a folder of its own, so a crash, a retry or a second run at the same
moment never mixes files into an output that someone is reading.

An output may take over files of an earlier one. In a folder it gets hard links to them. In a
bucket they stay where they were first written, and its manifest refers to them.
"""

import contextlib
import posixpath
import uuid
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar

from ...documents import (
    ChecksummedDocument,
    DamagedFile,
    Record,
    checksum,
    explaining_damage,
    fingerprint,
    left_out_if_empty,
)
from ...errors import Failure, StoreUnreachable
from ...progress import emit
from ...store import Store

#: In a key's folder, it names the attempt that later runs reuse.
MANIFEST_FILE = "manifest.json"
#: In an attempt's folder, it describes that attempt, whichever one the key names by now.
_OWN_MANIFEST_FILE = "_manifest.json"
#: In an attempt's folder, it says that a reader has found one of the attempt's files damaged.
_DAMAGE_MARKER = "_damaged"
#: Larger splits are not read an extra time to hash them. Parquet's page checksums cover those.
_MAX_HASHED_PARQUET_BYTES = 32 << 20
#: Such a file has a checksum for each of its segments, in an index.
SEGMENTS_SUFFIX = ".segments"
_HOW_TO_FIX = "Run again, and the step that wrote it will make it again."


class StepOutput(ChecksummedDocument):
    """The manifest of an output. Each step has a subclass, which adds a typed `summary`."""

    STEP: ClassVar[str]
    FORMAT = 4

    format: int = 4
    folder: str
    #: Tells this output from any with other content. Later steps' cache keys include it.
    digest: str
    files: dict[str, int]  # sizes, by path below the folder
    checksums: dict[str, str] = {}  # by the same paths
    #: For each of the files that lies in an earlier output's folder, its path in the store.
    references: dict[str, str] = left_out_if_empty({})
    warnings: list[str]

    def path(self, name: str) -> str:
        """Returns where a file lies, which need not be in this output's folder."""
        return self.references.get(name) or f"{self.folder}/{name}"

    @property
    def key_folder(self) -> str:
        return self.folder.rpartition("/")[0]

    @property
    def manifest_path(self) -> str:
        return f"{self.folder}/{_OWN_MANIFEST_FILE}"

    def is_complete(self, store: Store) -> bool:
        """Returns whether all of its files are still there, with their sizes."""
        listed = _listed_sizes(store, self.folder, self.references)
        return all(listed.get(self.path(name)) == size for name, size in self.files.items())

    def mark_damaged(self, store: Store) -> None:
        """Keeps later runs from reusing it. Damage to a large file shows only as that is read."""
        with contextlib.suppress(Failure, OSError):  # the damage is what must be reported
            store.write(f"{self.folder}/{_DAMAGE_MARKER}", b"")

    def is_marked_damaged(self, store: Store) -> bool:
        return store.size(f"{self.folder}/{_DAMAGE_MARKER}") is not None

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


class Reference(Record):
    """Describes a file of an earlier output, as that output's manifest does."""

    path: str
    size: int
    checksum: str | None


class PendingOutput:
    """An output that a step is writing, and has not committed yet."""

    def __init__(self, store: Store, key_folder: str, attempt: str | None = None) -> None:
        self.store = store
        self.key_folder = key_folder
        self.folder = f"{key_folder}/{attempt or uuid.uuid4().hex[:8]}"
        self.warnings: list[str] = []
        #: A hash of whatever in the content does not follow from the key, such as trained weights.
        self.content_hash = ""
        self._references: dict[str, Reference] = {}
        self._is_copy = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _is_copy=True)

    @property
    def references(self) -> dict[str, str]:
        """The path of each file that stays in an earlier output's folder, by name."""
        return {name: reference.path for name, reference in sorted(self._references.items())}

    def path(self, name: str) -> str:
        """Returns where to write a file. Use `path_to_read` for one that may have been reused."""
        return f"{self.folder}/{name}"

    def write(self, name: str, content: bytes) -> None:
        self.store.write(self.path(name), content)

    def reuse(self, earlier: StepOutput, name: str, new_name: str | None = None) -> None:
        """Takes over a file of an earlier output, without copying it.

        The run must hold a lease on that output, as it does on all of `step.recent_outputs`.
        """
        assert not self._is_copy, "only the files that a worker writes reach the manifest"
        new_name = new_name or name
        # This is where the content itself lies, so no reference leads to another.
        path = earlier.path(name)
        if not self.store.link(path, self.path(new_name)):
            self._references[new_name] = Reference(
                path=path, size=earlier.files[name], checksum=earlier.checksums.get(name)
            )

    def path_to_read(self, name: str) -> str:
        return self._references[name].path if name in self._references else self.path(name)

    def names(self, folder: str = "") -> list[str]:
        """Returns the sorted names of all files so far, or of those below one of its folders."""
        written = self.store.written_files(self.folder)
        names = {path.removeprefix(f"{self.folder}/") for path in written} | {*self._references}
        prefix = f"{folder}/" if folder else ""
        return sorted(name for name in names - {_OWN_MANIFEST_FILE} if name.startswith(prefix))

    def file_sizes(self) -> dict[str, int]:
        """Returns the size of each file by name, and fails if the store lacks one."""
        listed = _listed_sizes(self.store, self.folder, self.references)
        sizes = {}
        for name in self.names():
            path = self.path_to_read(name)
            size = listed[path] if path in listed else self.store.size(path)  # a listing may lag
            if size is None or (name in self._references and size != self._references[name].size):
                raise Failure(
                    f"{self.store.uri(path)} was written, but the store does not have it. Check "
                    "that nothing else removes files there, and run again."
                )
            sizes[name] = size
        return sizes

    def checksums(self, sizes: dict[str, int]) -> dict[str, str]:
        names = list(sizes)
        if sum(sizes.values()) > _MAX_HASHED_PARQUET_BYTES:
            names = [
                name for name in names if not name.endswith((".parquet", ".pq", SEGMENTS_SUFFIX))
            ]
        known = {name: reference.checksum for name, reference in self._references.items()}
        return {
            name: known.get(name) or checksum(self.store.require(self.path_to_read(name)))
            for name in names
        }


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
        if output.is_marked_damaged(store):
            raise DamagedFile(f"A run has found a damaged file of {store.uri(output.folder)}.")
        _load_verified(store, output.folder, output_type)
    except DamagedFile as error:
        if warn:
            emit("warning", f"{error} The step's output is made again.")
        return None
    return output if output.is_complete(store) else None


def committed_attempts(store: Store, key_folder: str) -> Iterator[StepOutput]:
    """Yields the manifest of each finished attempt under a key, without checking its files."""
    for attempt in store.folders(key_folder):
        output = store.find_intact(f"{key_folder}/{attempt}/{_OWN_MANIFEST_FILE}", StepOutput)
        if output:
            yield output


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
            "checksums": pending.checksums(sizes),
            "references": pending.references,
            "warnings": pending.warnings,
            "summary": summary,
        }
    )
    store.write(output.manifest_path, output.to_bytes())
    store.write(f"{key_folder}/{MANIFEST_FILE}", output.to_bytes())
    return output


def _listed_sizes(store: Store, folder: str, references: dict[str, str]) -> dict[str, int]:
    """Returns sizes by path. One more listing finds the files of any number of earlier outputs."""
    sizes = dict(store.list(folder))
    if references:
        sizes.update(store.list(posixpath.commonpath(map(posixpath.dirname, references.values()))))
    return sizes
