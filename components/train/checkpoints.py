"""Checkpoints in the store. Each is one file, written atomically, and whole by itself."""

import time
from typing import Annotated, NamedTuple

from torch import Tensor

from ...core.documents import DamagedFile, Document, stored_as
from ...core.errors import InputError
from ...core.features.schema import FeatureSchema
from ...core.models.tensor_files import read_tensors, write_tensors
from ...core.progress import emit
from ...core.runs.checkpoint_paths import CHECKPOINT_FILE, record_checkpoint_folder
from ...core.runs.step_context import StepContext
from ...core.spec.model import Model
from ...core.store import locate
from ...core.tables.files import SourceFile
from .background_writes import BackgroundWrites
from .history import TrainingHistory


class CheckpointHeader(Document):
    run: str
    #: Stands for the model's name, features and targets: a checkpoint fits no others.
    fits: str
    model: Model
    #: After a warm start: the features with the parent's preprocessing.
    feature_schema: Annotated[FeatureSchema | None, stored_as("layout")] = None
    optimizer: str
    monitor: str
    #: Stands for the data and settings that the position in the stream refers to.
    key: str
    progress: TrainingHistory


class Checkpoint(NamedTuple):
    header: CheckpointHeader
    tensors: dict[str, Tensor]


class Checkpoints:
    def __init__(self, step: StepContext, key: str, writes: bool) -> None:
        self._step, self._store, self._key, self._writes = step, step.store, key, writes
        self.folder = f"{step.spec.name}/checkpoints/{key}"
        self._interval = step.spec.train.checkpoint_seconds
        self._due = time.monotonic() + self._interval
        self._background = BackgroundWrites()
        if writes:
            record_checkpoint_folder(step.run, self.folder)

    def is_due(self) -> bool:
        return self._writes and time.monotonic() >= self._due

    def write(self, name: str, content: bytes) -> None:
        """Queues a file. It is sent with the next `save` or `flush`."""
        if self._writes:
            self._background.add(name, lambda: self._store.write(f"{self.folder}/{name}", content))

    def save(self, checkpoint: Checkpoint, *names: str) -> None:
        if not self._writes:
            return
        content = write_tensors(checkpoint.tensors, checkpoint.header.model_dump(mode="json"))
        for name in names:
            self.write(f"{name}/{CHECKPOINT_FILE}", content)
        self._background.add("lease", lambda: self._step.renew_lease(self._key))  # keeps `gc` away
        self._background.send()
        self._due = time.monotonic() + self._interval

    def keep_only(self, names: list[str]) -> None:
        """Removes the checkpoints of all other epochs."""

        def is_outdated(path: str) -> bool:
            return path.startswith("epoch-") and path.partition("/")[0] not in names

        def delete_outdated() -> None:
            for name in filter(is_outdated, self._store.folders(self.folder)):
                self._store.delete(f"{self.folder}/{name}")

        if self._writes:
            self._background.discard(is_outdated)
            self._background.add("cleanup", delete_outdated)
            self._background.send()

    def flush(self) -> None:
        """Returns once all checkpoints are in the store."""
        self._background.flush()

    def interrupted(self) -> Checkpoint | None:
        """Where an earlier attempt at this very training got to."""
        path = f"{self.folder}/latest/{CHECKPOINT_FILE}"
        if (content := self._store.read(path)) is None:
            return None
        try:
            checkpoint = _parse(content, self._store.uri(path))
        except DamagedFile as error:
            emit("warning", f"{error} Training starts afresh.")
            return None
        snapshot = self._step.snapshot
        return None if snapshot.force and checkpoint.header.run != snapshot.run else checkpoint


def read_checkpoint(file: SourceFile) -> Checkpoint:
    store, path = locate(file.uri)
    try:
        return _parse(store.require(path), file.uri)
    except DamagedFile as error:
        raise InputError(f"train.resume: {error} Choose another checkpoint.") from None


def _parse(content: bytes, source: str) -> Checkpoint:
    tensors, header = read_tensors(content, source)
    if "progress" not in header:
        raise DamagedFile(f"{source} holds only weights, and is not a checkpoint.")
    return Checkpoint(CheckpointHeader.model_validate(header), tensors)
