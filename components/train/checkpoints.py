"""Each checkpoint is one self-contained file in the store, and is written atomically."""

import io
import threading
import time
from collections.abc import Callable
from typing import Annotated, NamedTuple

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor

from ...core.documents import STORED, DamagedFile, Document, stored_as
from ...core.errors import StoreUnreachable
from ...core.features.schema import FeatureSchema
from ...core.io.files import SourceFile
from ...core.nn.tensor_files import read_tensors, write_tensors
from ...core.progress import emit
from ...core.runs.checkpoint_paths import CHECKPOINT_FILE, record_checkpoint_folder
from ...core.runs.step_context import StepContext
from ...core.spec.model import Model
from ...core.store import locate
from ...core.store.outages import without_waiting
from ...core.training.history import TrainingHistory

_MAX_WAIT_SECONDS = 5
EVENTS_FILE = "events.out.tfevents.0.userfold"


class CheckpointHeader(Document):
    """Holds everything in a checkpoint that is not a tensor."""

    run: str
    #: This identifies the model's name, features and targets, which must match to resume.
    model_fingerprint: Annotated[str, stored_as("fits")]
    model: Model
    #: This is set only after a warm start, and has the parent model's preprocessing.
    feature_schema: Annotated[FeatureSchema | None, stored_as("layout")] = None
    optimizer: str
    monitor: str
    #: This identifies the data and settings that the position in the batch stream refers to.
    stream_fingerprint: Annotated[str, stored_as("key")]
    history: Annotated[TrainingHistory, stored_as("progress")]


class Checkpoint(NamedTuple):
    """Pairs a header with tensors, whose keys are grouped by prefixes such as `model/`."""

    header: CheckpointHeader
    tensors: dict[str, Tensor]


def add_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {f"{prefix}/{key}": value for key, value in tensors.items()}


def select_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Returns the tensors under a prefix, with the prefix removed from their keys."""
    start = f"{prefix}/"
    return {
        key.removeprefix(start): value for key, value in tensors.items() if key.startswith(start)
    }


class Checkpoints:
    """Manages one training's checkpoint folder. Every process reads it, and only one writes."""

    def __init__(self, step: StepContext, cache_key: str, is_writer: bool, cold: bool) -> None:
        """`cold` is for the cold start that a warm start is compared with."""
        self.folder = f"{step.spec.name}/checkpoints/{cache_key}"
        if cold:
            self.folder += "/cold-start"
        self._step = step
        self._store = step.store
        self._cache_key = cache_key
        self._is_writer = is_writer
        self._interval = step.spec.train.checkpoint_seconds
        self._due_at = time.monotonic() + self._interval
        self._writes = BackgroundWrites()
        self.record_with_run()

    def record_with_run(self) -> None:
        """Makes this the folder that `train.resume` finds by the run's id."""
        if self._is_writer:
            record_checkpoint_folder(self._step.run, self.folder)

    def is_due(self) -> bool:
        return self._is_writer and time.monotonic() >= self._due_at

    def queue_file(self, name: str, content: bytes) -> None:
        """Queues a file, which is written with the next `save` or `flush`."""
        if self._is_writer:
            self._writes.add(name, lambda: self._store.write(f"{self.folder}/{name}", content))

    def save(self, checkpoint: Checkpoint, best_epoch: int | None = None) -> None:
        """Saves a checkpoint as `latest`, and also as `epoch-N` if it is among the best."""
        if not self._is_writer:
            return
        content = write_tensors(checkpoint.tensors, checkpoint.header.model_dump(mode="json"))
        if best_epoch is not None:
            self.queue_file(f"epoch-{best_epoch}/{CHECKPOINT_FILE}", content)
        # `latest` comes last, so that once it is written, so is every file that it relies on.
        self.queue_file(f"latest/{CHECKPOINT_FILE}", content)
        self._writes.add("lease", lambda: self._step.renew_lease(self._cache_key))  # against `gc`
        self._writes.start()
        self._due_at = time.monotonic() + self._interval

    def keep_only_epochs(self, numbers: list[int]) -> None:
        """Deletes the checkpoints of all other epochs."""
        if not self._is_writer:
            return
        folders_to_keep = {f"epoch-{number}" for number in numbers}

        def is_outdated(path: str) -> bool:
            return path.startswith("epoch-") and path.partition("/")[0] not in folders_to_keep

        def delete_outdated() -> None:
            for name in self._store.folders(self.folder):
                if is_outdated(name):
                    self._store.delete(f"{self.folder}/{name}")

        self._writes.discard(is_outdated)
        self._writes.add("cleanup", delete_outdated)
        self._writes.start()

    def flush(self) -> None:
        """Returns once all checkpoints are in the store."""
        self._writes.flush()

    def load_latest(self) -> Checkpoint | None:
        """Returns the checkpoint that an earlier attempt at this same training left, if any."""
        path = f"{self.folder}/latest/{CHECKPOINT_FILE}"
        content = self._store.read(path)
        if content is None:
            return None
        try:
            checkpoint = _parse(content, self._store.uri(path))
        except DamagedFile as error:
            emit("warning", f"{error} Training starts afresh.")
            return None
        snapshot = self._step.snapshot
        if snapshot.force and checkpoint.header.run != snapshot.run:
            return None  # a forced run resumes only from its own attempts
        return checkpoint


def read_checkpoint(file: SourceFile) -> Checkpoint:
    """Reads the checkpoint that `train.resume` names."""
    store, path = locate(file.uri)
    return _parse(store.require(path), file.uri)


def _parse(content: bytes, source: str) -> Checkpoint:
    tensors, header = read_tensors(content, source)
    if "progress" not in header:  # the stored name of `history`
        raise DamagedFile(f"{source} holds only weights, and is not a checkpoint.")
    return Checkpoint(CheckpointHeader.model_validate(header, context=STORED), tensors)


class _QueuedWrite(NamedTuple):
    """Pairs the function that performs a write with the name that it is queued under."""

    name: str
    write: Callable[[], None]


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

    def _oldest(self) -> _QueuedWrite | None:
        with self._lock:
            if not self._pending:
                return None
            name = next(iter(self._pending))
            return _QueuedWrite(name, self._pending[name])


def encode_events(history: TrainingHistory) -> bytes:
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

    content = io.BytesIO()
    writer = RecordWriter(content)
    writer.write(Event(file_version="brain.Event:2").SerializeToString())
    for event in sorted(events, key=lambda event: event.step):
        writer.write(event.SerializeToString())
    return content.getvalue()


def _scalar_event(step: int, wall_time: float, scalars: dict[str, float]) -> Event:
    values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
    return Event(wall_time=wall_time, step=step, summary={"value": values})
