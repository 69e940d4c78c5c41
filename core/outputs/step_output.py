"""A step's output is keyed by what made it, and committed by a manifest that is written last.

Every attempt writes into a folder of its own, so a crash, a retry or a second run at the same
moment never mixes files into an output that someone is reading.
"""

import contextlib
import uuid
from collections.abc import Callable
from typing import ClassVar, TypeVar

from ..documents import DamagedFile, Document, Record, fingerprint
from ..errors import StoreUnreachable
from ..store import Store

#: In a key's folder, it names the attempt that later runs reuse.
MANIFEST_FILE = "manifest.json"
#: In an attempt's folder, it describes that attempt, whichever one the key names by now.
_OWN_MANIFEST_FILE = "_manifest.json"


class StepOutput(Document):
    """The manifest of an output. Each step has a subclass, which adds a typed `summary`."""

    STEP: ClassVar[str]

    folder: str
    #: Tells this output from any with other content. Later steps' cache keys include it.
    digest: str
    files: dict[str, int]  # sizes, by path below the folder
    warnings: list[str]

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    @property
    def key_folder(self) -> str:
        return self.folder.rpartition("/")[0]

    def is_complete(self, store: Store) -> bool:
        """Returns whether all of its files are still there, with their sizes."""
        return self.files.items() <= _file_sizes(store, self.folder).items()

    def copy_files(self, store: Store, destination: str) -> None:
        for name in self.files:
            store.write(f"{destination}/{name}", store.require(self.path(name)))


Output = TypeVar("Output", bound=StepOutput)


class PendingOutput:
    """An output that a step is writing, and has not committed yet."""

    def __init__(self, store: Store, key_folder: str, attempt: str | None = None) -> None:
        self.store = store
        self.key_folder = key_folder
        self.key = key_folder.rpartition("/")[2]
        self.folder = f"{key_folder}/{attempt or uuid.uuid4().hex[:8]}"
        self.warnings: list[str] = []
        #: A hash of whatever in the content does not follow from the key, such as trained weights.
        self.content_hash = ""

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def write(self, name: str, content: bytes) -> None:
        self.store.write(self.path(name), content)


#: Writes an output's files, and returns its summary.
OutputWriter = Callable[[PendingOutput], Record]


def load_output(store: Store, folder: str, output_type: type[Output]) -> Output:
    return store.load(f"{folder}/{_OWN_MANIFEST_FILE}", output_type)


def find_output(store: Store, key_folder: str, output_type: type[Output]) -> Output | None:
    """Returns the output that was committed under a key, if it is still complete."""
    try:
        output = store.find(f"{key_folder}/{MANIFEST_FILE}", output_type)
    except DamagedFile:
        return None
    if output is None or not output.is_complete(store):
        return None
    return output if store.size(output.path(_OWN_MANIFEST_FILE)) else None


def make_output(
    store: Store, key_folder: str, output_type: type[Output], write: OutputWriter
) -> Output:
    """Writes a new attempt and commits it. A failed attempt's files are removed."""
    pending = PendingOutput(store, key_folder)
    try:
        summary = write(pending)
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
            "files": _file_sizes(store, pending.folder),
            "warnings": pending.warnings,
            "summary": summary,
        }
    )
    store.write(output.path(_OWN_MANIFEST_FILE), output.to_bytes())
    store.write(f"{key_folder}/{MANIFEST_FILE}", output.to_bytes())
    return output


def _file_sizes(store: Store, folder: str) -> dict[str, int]:
    sizes = {entry.path.removeprefix(f"{folder}/"): entry.size for entry in store.list(folder)}
    sizes.pop(_OWN_MANIFEST_FILE, None)
    return sizes
