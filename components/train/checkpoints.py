"""Checkpoints in the store. Each is one file, written atomically, and whole by itself."""

import time
from typing import NamedTuple

from torch import Tensor

from ...core.checkpoint_paths import CHECKPOINT, Pointer, pointer_path
from ...core.documents import Damaged, Document
from ...core.errors import InputError
from ...core.progress import emit
from ...core.runs import Step
from ...core.spec.model import Model
from ...core.store import locate
from ...core.tables.files import SourceFile
from ...core.tensor_files import read_tensors, write_tensors
from .progress import Progress


class Header(Document):
    run: str
    #: Stands for the model's name, features and targets: a checkpoint fits no others.
    fits: str
    model: Model
    optimizer: str
    monitor: str
    #: Stands for the data and settings that the position in the stream refers to.
    key: str
    progress: Progress


class Checkpoint(NamedTuple):
    header: Header
    tensors: dict[str, Tensor]


class Checkpoints:
    def __init__(self, step: Step, key: str) -> None:
        self._step, self._store = step, step.store
        self.folder = f"{step.spec.name}/checkpoints/{key}"
        self._interval = step.spec.train.checkpoint_seconds
        self._due = time.monotonic() + self._interval
        pointer = pointer_path(step.spec.name, step.snapshot.run)
        self._store.write(pointer, Pointer(folder=self.folder).to_bytes())

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, checkpoint: Checkpoint, *names: str) -> None:
        content = write_tensors(checkpoint.tensors, checkpoint.header.model_dump(mode="json"))
        for name in names:
            self._store.write(f"{self.folder}/{name}/{CHECKPOINT}", content)
        self._due = time.monotonic() + self._interval

    def keep_only(self, names: list[str]) -> None:
        stored = {entry.path.split("/")[-2] for entry in self._store.list(self.folder)}
        for name in stored - set(names):
            if name.startswith("epoch-"):
                self._store.delete(f"{self.folder}/{name}")

    def interrupted(self) -> Checkpoint | None:
        """Where an earlier attempt at this very training got to."""
        path = f"{self.folder}/latest/{CHECKPOINT}"
        if (content := self._store.read(path)) is None:
            return None
        try:
            checkpoint = _parse(content, self._store.uri(path))
        except Damaged as error:
            emit("warning", f"{error} Training starts afresh.")
            return None
        snapshot = self._step.snapshot
        return None if snapshot.force and checkpoint.header.run != snapshot.run else checkpoint


def read_named(file: SourceFile) -> Checkpoint:
    store, path = locate(file.uri)
    try:
        return _parse(store.require(path), file.uri)
    except Damaged as error:
        raise InputError(f"train.resume: {error} Choose another checkpoint.") from None


def _parse(content: bytes, source: str) -> Checkpoint:
    tensors, header = read_tensors(content, source)
    if "progress" not in header:
        raise Damaged(f"{source} holds only weights, and is not a checkpoint.")
    return Checkpoint(Header.model_validate(header), tensors)
