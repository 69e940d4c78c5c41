"""Keeps a member's checkpoints and TensorBoard log in the store.

Each checkpoint is one self-contained file, and is written atomically. A thread writes them, so that
an outage of the store does not idle the GPU.
"""

import struct
import threading
import time
from collections.abc import Callable
from typing import Annotated

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event
from torch import Tensor

from ...core.documents import STORED, DamagedFile, Document, stored_as
from ...core.errors import StoreUnreachable
from ...core.features.schema import FeatureSchema
from ...core.nn.tensor_files import read_tensors, write_tensors
from ...core.progress import emit
from ...core.runs.checkpoint_paths import (
    CHECKPOINT_FILE,
    model_fingerprint,
    record_checkpoint_folder,
    require_resumable,
)
from ...core.runs.step_context import StepContext
from ...core.store import locate
from ...core.store.outages import without_waiting
from ...core.training.history import TrainingHistory
from ...core.training.member import Checkpoint, Checkpoints, TrainingState

_MAX_WAIT_SECONDS = 5
_EVENTS_FILE = "events.out.tfevents.0.userfold"


class _Header(TrainingState, Document):
    run: str
    #: This identifies the model's name, features and targets, which must match to resume.
    model_fingerprint: Annotated[str, stored_as("fits")]


class StoredCheckpoints(Checkpoints):
    """Manages one training's checkpoint folder. Every process reads it, and only one writes."""

    def __init__(
        self, step: StepContext, cache_key: str, schema: FeatureSchema, is_writer: bool
    ) -> None:
        self.folder = self._own_folder = f"{step.spec.name}/checkpoints/{cache_key}"
        self._step = step
        self._store = step.store
        self._cache_key = cache_key
        self._schema = schema
        self._fingerprint = model_fingerprint(step.spec, schema)
        self._is_writer = is_writer
        self._saved_at = time.monotonic()
        self._writes = BackgroundWrites()

    def keep(self, cold: bool) -> None:
        """Makes this the folder that `train.resume` finds by the run's id."""
        self.folder = f"{self._own_folder}/cold-start" if cold else self._own_folder
        if self._is_writer:
            record_checkpoint_folder(self._step.run, self.folder)

    def open(self, cold: bool) -> Checkpoint | None:
        """Returns an earlier attempt's checkpoint, or else the one that `train.resume` names."""
        self.keep(cold)
        self._saved_at = time.monotonic()
        return self._load_latest() or self._load_named()

    def _load_latest(self) -> Checkpoint | None:
        path = f"{self.folder}/latest/{CHECKPOINT_FILE}"
        content = self._store.read(path)
        if content is None:
            return None
        try:
            header, tensors = _parse(content, self._store.uri(path))
        except DamagedFile as error:
            emit("warning", f"{error} Training starts afresh.")
            return None
        snapshot = self._step.snapshot
        if snapshot.force and header.run != snapshot.run:
            return None  # a forced run resumes only from its own attempts
        return Checkpoint(header, tensors)

    def _load_named(self) -> Checkpoint | None:
        file = self._step.snapshot.resume
        if file is None:
            return None
        require_resumable(file, self._step.spec, self._schema)
        store, path = locate(file.uri)
        header, tensors = _parse(store.require(path), file.uri)
        # That run may have stopped early, and would otherwise stop again at once.
        header.history.patience_reset_at = len(header.history.epochs)
        return Checkpoint(header, tensors)

    def is_due(self) -> bool:
        due_at = self._saved_at + self._step.spec.train.checkpoint_seconds
        return self._is_writer and time.monotonic() >= due_at

    def save(self, checkpoint: Checkpoint, ends_epoch: bool) -> None:
        """Saves a checkpoint as `latest`, and also as `epoch-N` if it is among the best."""
        if not self._is_writer:
            return
        state, history = checkpoint.state, checkpoint.state.history
        header = _Header(run=self._step.run.id, model_fingerprint=self._fingerprint, **dict(state))
        content = write_tensors(checkpoint.tensors, header.model_dump(mode="json"))
        best_epochs = history.best_epochs(self._step.spec.train.keep_best)
        if ends_epoch:
            self._queue_file(f"tensorboard/{_EVENTS_FILE}", _encode_events(history))
            if history.epochs[-1] in best_epochs:
                self._queue_file(f"epoch-{history.epochs[-1].number}/{CHECKPOINT_FILE}", content)
        # `latest` comes last, so that once it is written, so is every file that it relies on.
        self._queue_file(f"latest/{CHECKPOINT_FILE}", content)
        self._writes.add("lease", lambda: self._step.renew_lease(self._cache_key))  # against `gc`
        if ends_epoch:
            self._queue_cleanup({f"epoch-{epoch.number}" for epoch in best_epochs})
        self._writes.start()
        self._saved_at = time.monotonic()

    def close(self, history: TrainingHistory) -> None:
        if self._is_writer:
            self._queue_file(f"tensorboard/{_EVENTS_FILE}", _encode_events(history))
            self._writes.flush()

    def _queue_file(self, name: str, content: bytes) -> None:
        self._writes.add(name, lambda: self._store.write(f"{self.folder}/{name}", content))

    def _queue_cleanup(self, folders_to_keep: set[str]) -> None:
        """Deletes the checkpoints of all other epochs."""

        def is_outdated(path: str) -> bool:
            return path.startswith("epoch-") and path.partition("/")[0] not in folders_to_keep

        def delete_outdated() -> None:
            for name in self._store.folders(self.folder):
                if is_outdated(name):
                    self._store.delete(f"{self.folder}/{name}")

        self._writes.discard(is_outdated)
        self._writes.add("cleanup", delete_outdated)


def _parse(content: bytes, source: str) -> tuple[_Header, dict[str, Tensor]]:
    tensors, header = read_tensors(content, source)
    if "progress" not in header:  # the stored name of `history`
        raise DamagedFile(f"{source} holds only weights, and is not a checkpoint.")
    return _Header.model_validate(header, context=STORED), tensors


class BackgroundWrites:
    """Queues writes and performs them in order. A write replaces a pending one of the same name."""

    def __init__(self) -> None:
        self._pending: dict[str, Callable[[], None]] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._store_is_down = False
        self._error: Exception | None = None

    def add(self, name: str, write: Callable[[], None]) -> None:
        with self._lock:
            self._pending.pop(name, None)  # so that the new write goes to the end
            self._pending[name] = write

    def discard(self, is_outdated: Callable[[str], bool]) -> None:
        with self._lock:
            for name in list(filter(is_outdated, self._pending)):
                del self._pending[name]

    def start(self) -> None:
        """Starts the pending writes, and waits briefly for them unless the store is down."""
        if self._thread is None or not self._thread.is_alive():
            self._raise_error()
            self._thread = threading.Thread(target=self._write_in_background, daemon=True)
            self._thread.start()
            self._thread.join(0 if self._store_is_down else _MAX_WAIT_SECONDS)
        self._raise_error()

    def flush(self) -> None:
        """Finishes all pending writes. In an outage it waits for the store, as any step does."""
        if self._thread:
            self._thread.join()
        self._raise_error()
        self._write_pending()

    def _raise_error(self) -> None:
        if self._error:
            raise self._error

    def _write_in_background(self) -> None:
        try:
            with without_waiting():
                self._write_pending()
        except StoreUnreachable:
            if not self._store_is_down:
                emit(
                    "waiting",
                    "The store does not answer. Training goes on, and saves a checkpoint when the "
                    "store is back.",
                )
            self._store_is_down = True
        except Exception as error:  # such as a full disk; the training thread raises it
            self._error = error

    def _write_pending(self) -> None:
        while oldest := self._oldest():
            name, write = oldest
            write()
            with self._lock:
                if self._pending.get(name) is write:  # it was not replaced meanwhile
                    del self._pending[name]
        if self._store_is_down:
            self._store_is_down = False
            emit("waiting", "The store is back, and the checkpoint is saved.")

    def _oldest(self) -> tuple[str, Callable[[], None]] | None:
        with self._lock:
            return next(iter(self._pending.items()), None)


def _encode_events(history: TrainingHistory) -> bytes:
    """Returns an event file with the whole history.

    The file is rewritten each time, because an object store cannot append to it. This also keeps
    a retry from logging an epoch twice.
    """
    events = []
    for epoch in history.epochs:
        scalars = {"train/loss": epoch.train_loss, "train/learning_rate": epoch.learning_rate}
        scalars |= {f"val/{name}": value for name, value in epoch.validation.items()}
        events.append(_scalar_event(epoch.step, epoch.ended, scalars))
    for record in history.rounds:
        fields = record.model_dump(exclude={"number", "ended"}, exclude_none=True)
        scalars = {f"round/{name}": value for name, value in fields.items()}
        events.append(_scalar_event(record.number, record.ended, scalars))

    events.sort(key=lambda event: event.step)
    return b"".join(map(_tfrecord, [Event(file_version="brain.Event:2"), *events]))


def _tfrecord(event: Event) -> bytes:
    """Frames an event as TensorBoard's own writer does, which takes long to import."""
    data = event.SerializeToString()
    record = b""
    for field in (struct.pack("<Q", len(data)), data):
        crc = google_crc32c.value(field)
        masked_crc = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
        record += field + struct.pack("<I", masked_crc)
    return record


def _scalar_event(step: int, wall_time: float, scalars: dict[str, float]) -> Event:
    values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
    return Event(wall_time=wall_time, step=step, summary={"value": values})
