"""What a run leaves in its folder of the store."""

from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

from ..documents import Document, Record
from ..evaluation.results import EVALUATION, Evaluation
from ..spec import Spec
from ..store import Store
from ..tables.files import SourceFile
from .outputs import Output

REPORT = "report.html"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class Precedent(Record):
    """An earlier judgement of this very data, spec and code, which still stands."""

    run: str | None
    reason: str
    version: int | None = None  # if it is live
    bundle: str | None


class Snapshot(Document):
    """Everything that a run depends on, frozen as it starts: `inputs.json`."""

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
    rival: int | None  # the live version
    precedent: Precedent | None


class StepRecord(Document):
    seconds: float
    cached: bool
    output: Output | None
    result: dict[str, Any]


class Claim(Document):
    """Written before a step looks for its output, so that `gc` leaves that alone."""

    step: str
    key: str
    at: str


class Ending(Document):
    outcome: Literal["promoted", "rejected", "unchanged", "stopped"]
    reason: str
    version: int | None = None
    bundle: str | None = None  # a folder of the store


class Fault(Document):
    """The last failure. A retry may yet lead to an ending."""

    step: str
    message: str
    status: int


class Rejection(Document):
    """Kept under a job's fingerprint."""

    run: str
    rival: int | None


def run_folder(name: str, run: str) -> str:
    return f"{name}/runs/{run}"


def rejection_path(name: str, fingerprint: str) -> str:
    return f"{name}/rejected/{fingerprint}.json"


class Run:
    def __init__(self, store: Store, name: str, run_id: str) -> None:
        self.store, self.name, self.id = store, name, run_id
        self.folder = run_folder(name, run_id)

    @classmethod
    def all_of(cls, store: Store, name: str) -> "list[Run]":
        """The oldest first."""
        runs = (cls(store, name, run_id) for run_id in store.folders(f"{name}/runs"))
        return sorted((run for run in runs if run.exists()), key=lambda run: run.snapshot.started)

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def exists(self) -> bool:
        return self.store.size(self.path("inputs.json")) is not None

    @cached_property
    def snapshot(self) -> Snapshot:
        return self.store.load(self.path("inputs.json"), Snapshot)

    def record(self, step: str) -> StepRecord | None:
        """A step that was skipped for a precedent counts as reused from there."""
        if record := self.store.find(self.path(f"{step}.json"), StepRecord):
            return record
        if (precedent := self.snapshot.precedent) is None or not self.ending():
            return None
        earlier = precedent.run and self.store.find(
            f"{run_folder(self.name, precedent.run)}/{step}.json", StepRecord
        )
        output = earlier.output if earlier else None
        return StepRecord(seconds=0, cached=True, output=output, result={})

    def output(self, step: str) -> Output | None:
        record = self.record(step)
        return record and record.output

    def evaluation(self) -> Evaluation | None:
        return self.store.find(self.path(EVALUATION), Evaluation)

    def ending(self) -> Ending | None:
        return self.store.find(self.path("ending.json"), Ending)

    def end(self, ending: Ending) -> None:
        self.store.write(self.path("ending.json"), ending.to_bytes())

    def fault(self) -> Fault | None:
        return self.store.find(self.path("fault.json"), Fault)

    def claims(self) -> list[Claim]:
        entries = self.store.list(self.path("claims"))
        return [self.store.load(e.path, Claim) for e in entries if e.path.endswith(".json")]

    def state(self) -> tuple[str, str]:
        """The outcome, or `failed` or `unfinished`; and why."""
        if ending := self.ending():
            return ending.outcome, ending.reason
        fault = self.fault()
        if fault and not self.record(fault.step):
            return "failed", f"{fault.step}: {fault.message}"
        return "unfinished", "It is running, or it was killed."
