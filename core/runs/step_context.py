"""A step at work: how it finds its run, reuses its output, and hands over to the next."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from ..documents import Document, fingerprint
from ..errors import Failure, InputError
from ..outputs.step_output import PendingOutput, StepOutput, code_version, find_output, make_output
from ..plugins import add_import_path
from ..progress import emit, is_local_run
from ..spec import Spec
from ..store import Store, open_store
from ..store.outages import waiting_for_store, without_waiting
from .heartbeat import HeartbeatWriter
from .records import FailureRecord, GcLease, Run, Snapshot, TaskRecord, now
from .result import summarise_run
from .step_names import STEPS, memory_setting


class Artifact(Protocol):
    """As much of a KFP artifact as steps need."""

    @property
    def path(self) -> str: ...


def write_artifact(artifact: Artifact, content: bytes) -> None:
    Path(artifact.path).parent.mkdir(parents=True, exist_ok=True)
    Path(artifact.path).write_bytes(content)


class ArtifactRef(Document):
    """The content of a KFP artifact: where in the store to look."""

    store: str
    run_folder: str
    step: str
    uri: str = ""  # for whoever reads the artifact in the UI or in another pipeline

    def put(self, artifact: Artifact) -> None:
        write_artifact(artifact, self.to_bytes())


class StepContext:
    """One step of one run."""

    store: Store
    snapshot: Snapshot

    def __init__(self, name: str) -> None:
        self.name = name
        self.cached = False
        #: Recorded with the run, whether or not the output was reused.
        self.result: dict[str, Any] = {}
        self._output: StepOutput | None = None
        self._started = time.perf_counter()
        self._announced_run: Run | None = None
        self._heartbeat: HeartbeatWriter | None = None

    @property
    def spec(self) -> Spec:
        return self.snapshot.spec

    @property
    def run(self) -> Run:
        return Run(self.store, self.spec.name, self.snapshot.run)

    def join(self, snapshot: Artifact) -> None:
        handover = _read_handover(snapshot)
        name, _, run_id = handover.run_folder.split("/")
        self.announce(Run(open_store(handover.store), name, run_id))
        self.enter(handover.store, handover.run_folder)

    def announce(self, run: Run) -> None:
        """Starts the run's heartbeat. From here on, a failure is recorded with the run."""
        if self._heartbeat is None:
            heartbeat = HeartbeatWriter(run, self.name)
            heartbeat.start()
            self._announced_run, self._heartbeat = run, heartbeat

    def stop_heartbeat(self) -> None:
        if self._heartbeat:
            self._heartbeat.stop()

    def record_failure(self, message: str, status: int) -> None:
        run = self.run if hasattr(self, "snapshot") else self._announced_run
        if run:
            fault = FailureRecord(step=self.name, message=message, status=status)
            with suppress(Failure, OSError), without_waiting():
                run.store.write(run.path("fault.json"), fault.to_bytes())

    def enter(self, store: str, run_folder: str) -> None:
        self.store = open_store(store)
        self.snapshot = self.store.load(f"{run_folder}/inputs.json", Snapshot)
        if self.snapshot.code != code_version():
            raise InputError(
                f"{self.name} has other userfold code than the run's first step. Build all of "
                "the run's images from one commit, and do not move their tags during a run."
            )

        add_import_path(self.spec.code)

    def receive(self, artifact: Artifact) -> StepOutput:
        handover = _read_handover(artifact)
        record = self.store.load(f"{handover.run_folder}/{handover.step}.json", TaskRecord)
        if record.output is None:
            raise Failure(
                f"{self.name} was given the artifact of {handover.step}, which has no data."
            )
        return record.output

    def claim(self, key: str) -> None:
        claim = GcLease(step=self.name, key=key, at=now())
        self.store.write(self.run.path(f"claims/{self.name}.json"), claim.to_bytes())

    def look_for(self, depends_on: list[Any]) -> tuple[str, StepOutput | None]:
        """Where the output that these inputs lead to belongs, and that output if it will do."""
        self.claim(key := fingerprint(code_version(), *depends_on))
        home = f"{self.spec.name}/steps/{self.name}/{key}"
        return home, None if self.snapshot.force else find_output(self.store, home)

    def shared_draft(self, home: str) -> PendingOutput:
        """The same for all pods of this run, which each add their part."""
        return PendingOutput(self.store, home, attempt=fingerprint(self.snapshot.run)[:8])

    def produce(self, depends_on: list[Any], make: Callable[[PendingOutput], None]) -> StepOutput:
        """The stored output if it is whole, or else a new one."""
        home, found = self.look_for(depends_on)
        self.cached = found is not None
        self._output = found or make_output(self.store, home, make)
        for warning in self._output.warnings:
            emit("warning", warning)
        return self._output

    def record(self) -> float:
        seconds = round(time.perf_counter() - self._started, 3)
        record = TaskRecord(
            seconds=seconds, cached=self.cached, output=self._output, result=self.result
        )
        self.store.write(f"{self.run.folder}/{self.name}.json", record.to_bytes())
        return seconds

    def hand_over(self, artifact: Artifact) -> None:
        handover = ArtifactRef(
            store=self.store.root,
            run_folder=self.run.folder,
            step=self.name,
            uri=self.store.uri(self._output.folder if self._output else self.run.folder),
        )
        handover.put(artifact)

    def done(self) -> None:
        seconds = self.record()
        how = "reused" if self.cached else f"{seconds:.1f} s"
        emit("done", f"{self.name} ({how})", step=self.name, how=how, run=self.run.folder)


def _read_handover(artifact: Artifact) -> ArtifactRef:
    return ArtifactRef.from_bytes(Path(artifact.path).read_bytes(), artifact.path)


@contextmanager
def running(name: str, snapshot: Artifact | None, result: Artifact | None) -> Iterator[StepContext]:
    """Runs a step's work and records it. A pod that does only a part has no result."""
    step = StepContext(name)
    emit("start", name, process=os.getpid())
    if not is_local_run():  # a killed process cannot say so afterwards
        emit(
            "hint",
            "If this step stops without a message, its pod was deleted or ran out of memory. "
            f"For more memory, raise {memory_setting(name)}.",
        )
    # From a terminal, a mistyped address should fail at once. A pod has nobody to correct it.
    address_is_trusted = snapshot is not None or not is_local_run()
    try:
        with explaining_failure(step), waiting_for_store(address_is_trusted):
            if snapshot is not None:
                step.join(snapshot)
            yield step
            if result is not None:
                step.hand_over(result)
                step.done()
                _log_result(step.run)
    finally:
        step.stop_heartbeat()


def _log_result(run: Run) -> None:
    """`userfold submit --wait` reads this line, because it may have no access to the store."""
    if not is_local_run() and run.ending():
        emit("result", summarise_run(run, STEPS).model_dump_json())


@contextmanager
def explaining_failure(step: StepContext) -> Iterator[None]:
    """Records any failure with the run, and turns a known one into a message and an exit status."""
    try:
        yield
    except (Failure, OSError, MemoryError) as error:
        status = error.exit_status if isinstance(error, Failure) else 1
        message = str(error)
        if isinstance(error, MemoryError):
            setting = memory_setting(step.name)
            message = f"{step.name} ran out of memory. On a cluster, raise {setting}."
        emit("error", message, status=status)
        step.record_failure(message, status)
        sys.exit(status)
    except Exception as error:
        step.record_failure(f"It crashed with {type(error).__name__}: {error}", 1)
        raise
