"""A run's records in the store, and how its steps hand over to each other."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from .documents import Document, fingerprint
from .errors import Failure, InputError
from .outputs import Draft, Output, code_version, find_output, make_output
from .plugins import look_in
from .progress import emit
from .spec import Spec
from .store import Store, open_store
from .tables.files import SourceFile


class Artifact(Protocol):
    """As much of a KFP artifact as steps need."""

    @property
    def path(self) -> str: ...


class Snapshot(Document):
    """Everything that a run depends on, frozen as it starts."""

    run: str
    started: str
    spec: Spec
    files: list[SourceFile]
    lookup_files: list[SourceFile]
    resume: SourceFile | None
    force: bool
    code: str
    plugins: dict[str, str]  # a hash of the source of each of the user's classes
    fingerprint: str
    #: The version to beat: the live one or, if this very job made that, the one that it beat.
    rival: int | None


class StepRecord(Document):
    seconds: float
    cached: bool
    output: Output | None
    result: dict[str, Any]


class Handover(Document):
    """The content of a KFP artifact: where in the store to look."""

    store: str
    run_folder: str
    step: str
    uri: str = ""  # for whoever reads the artifact in the UI or in another pipeline

    def put(self, artifact: Artifact) -> None:
        Path(artifact.path).parent.mkdir(parents=True, exist_ok=True)
        Path(artifact.path).write_bytes(self.to_bytes())


def run_folder(name: str, run: str) -> str:
    return f"{name}/runs/{run}"


class Step:
    """One step of one run."""

    store: Store
    snapshot: Snapshot

    def __init__(self, name: str) -> None:
        self.name = name
        self.cached = False
        #: Recorded with the run, whether or not the output was reused.
        self.result: dict[str, Any] = {}
        self._output: Output | None = None
        self._started = time.perf_counter()

    @property
    def spec(self) -> Spec:
        return self.snapshot.spec

    @property
    def run_folder(self) -> str:
        return run_folder(self.spec.name, self.snapshot.run)

    def join(self, snapshot: Artifact) -> None:
        handover = _read_handover(snapshot)
        self.store = open_store(handover.store)
        self.snapshot = self.store.load(f"{handover.run_folder}/inputs.json", Snapshot)
        if self.snapshot.code != code_version():
            raise InputError(
                f"{self.name} has other userfold code than the run's first step. Build all of "
                "the run's images from one commit, and do not move their tags during a run."
            )

        look_in(self.spec.code)

    def receive(self, artifact: Artifact) -> Output:
        handover = _read_handover(artifact)
        record = self.store.load(f"{handover.run_folder}/{handover.step}.json", StepRecord)
        if record.output is None:
            raise Failure(
                f"{self.name} was given the artifact of {handover.step}, which has no data."
            )
        return record.output

    def produce(self, depends_on: list[Any], make: Callable[[Draft], None]) -> Output:
        """The output that these inputs lead to: the stored one if whole, or else a new one."""
        home = f"{self.spec.name}/steps/{self.name}/{fingerprint(code_version(), *depends_on)}"
        found = None if self.snapshot.force else find_output(self.store, home)
        self.cached = found is not None
        self._output = found or make_output(self.store, home, make)
        for warning in self._output.warnings:
            emit("warning", warning)
        return self._output

    def finish(self, artifact: Artifact) -> None:
        seconds = round(time.perf_counter() - self._started, 3)
        record = StepRecord(
            seconds=seconds, cached=self.cached, output=self._output, result=self.result
        )
        self.store.write(f"{self.run_folder}/{self.name}.json", record.to_bytes())
        handover = Handover(
            store=self.store.root,
            run_folder=self.run_folder,
            step=self.name,
            uri=self.store.uri(self._output.folder if self._output else self.run_folder),
        )
        handover.put(artifact)
        how = "reused" if self.cached else f"{seconds:.1f} s"
        emit("done", f"{self.name} ({how})", step=self.name, how=how, run=self.run_folder)


def _read_handover(artifact: Artifact) -> Handover:
    return Handover.from_bytes(Path(artifact.path).read_bytes(), artifact.path)


@contextmanager
def running(name: str, snapshot: Artifact | None, result: Artifact) -> Iterator[Step]:
    """Runs a step's work, records it, and turns a known failure into a message and a status."""
    step = Step(name)
    emit("start", name, process=os.getpid())
    try:
        if snapshot is not None:
            step.join(snapshot)
        yield step
        step.finish(result)
    except (Failure, OSError) as error:
        status = error.exit_status if isinstance(error, Failure) else 1
        emit("error", str(error), status=status)
        sys.exit(status)
