"""A step's output: keyed by what made it, and committed by a manifest that is written last.

Every attempt writes into a folder of its own, so a crash, a retry or a second run at the same
moment never mixes files into an output that someone is reading.
"""

import contextlib
import hashlib
import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from ..documents import DamagedFile, Document, fingerprint
from ..errors import StoreUnreachable
from ..store import Store


class StepOutput(Document):
    folder: str
    #: Tells this output from any with other content. Later steps key on it.
    digest: str
    files: dict[str, int]  # sizes, by path below the folder
    summary: dict[str, Any]
    warnings: list[str]

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"


class PendingOutput:
    """An output in the making."""

    def __init__(self, store: Store, home: str, attempt: str | None = None) -> None:
        self.store, self.home = store, home
        self.key = home.rpartition("/")[2]
        self.folder = f"{home}/{attempt or uuid.uuid4().hex[:8]}"
        self.summary: dict[str, Any] = {}
        self.warnings: list[str] = []
        #: Stands for whatever in the content does not follow from the key.
        self.content = ""

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def write(self, name: str, content: bytes) -> None:
        self.store.write(self.path(name), content)


def find_output(store: Store, home: str) -> StepOutput | None:
    """The committed output, if it is whole."""
    content = store.read(f"{home}/manifest.json")
    if content is None:
        return None
    try:
        output = StepOutput.from_bytes(content, store.uri(home))
    except DamagedFile:
        return None
    return output if is_complete(store, output) else None


def is_complete(store: Store, output: StepOutput) -> bool:
    return output.files.items() <= _sizes(store, output.folder).items()


def make_output(store: Store, home: str, make: Callable[[PendingOutput], None]) -> StepOutput:
    pending = PendingOutput(store, home)
    try:
        make(pending)
    except StoreUnreachable:
        raise
    except BaseException:
        with contextlib.suppress(Exception):  # the first failure is the one to report
            store.delete(pending.folder)
        raise
    output = StepOutput(
        folder=pending.folder,
        digest=fingerprint(home, pending.content),
        files=_sizes(store, pending.folder),
        summary=pending.summary,
        warnings=pending.warnings,
    )
    store.write(f"{home}/manifest.json", output.to_bytes())
    return output


def _sizes(store: Store, folder: str) -> dict[str, int]:
    return {entry.path.removeprefix(f"{folder}/"): entry.size for entry in store.list(folder)}


@cache
def code_version() -> str:
    """A hash of the code that steps run. A version number would miss edits and moved tags."""
    root, digest = Path(__file__).parents[2], hashlib.sha256()
    for file in sorted([*root.glob("core/**/*.py"), *root.glob("components/**/*.py")]):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]
