"""What a run leaves in its folder of the store."""

from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Annotated, Any, Literal

from ..documents import Document, Record, stored_as
from ..evaluation.results import EVALUATION, Evaluation
from ..formatting import format_duration
from ..outputs.step_output import StepOutput
from ..spec import Spec
from ..store import Store
from ..tables.files import SourceFile

REPORT = "report.html"
HEARTBEAT = "heartbeat.json"
#: A step beats every minute, and waits ten for the store.
DEAD_AFTER = timedelta(minutes=15)
#: Nothing beats while the next pod waits for a node or a GPU.
DEAD_BETWEEN_STEPS_AFTER = timedelta(hours=12)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class PreviousResult(Record):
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
    live_version: Annotated[int | None, stored_as("rival")]  # the live version
    previous_result: Annotated[PreviousResult | None, stored_as("precedent")]


class TaskRecord(Document):
    seconds: float
    cached: bool
    output: StepOutput | None
    result: dict[str, Any]


class GcLease(Document):
    """Written before a step looks for its output, so that `gc` leaves that alone."""

    step: str
    key: str
    at: str


class Heartbeat(Document):
    """The run's latest sign of life. It is written before anything can fail."""

    step: str
    at: str
    is_working: bool  # false once the step has ended, well or badly


class RunOutcome(Document):
    outcome: Literal["promoted", "rejected", "unchanged", "stopped"]
    reason: str
    version: int | None = None
    bundle: str | None = None  # a folder of the store


class FailureRecord(Document):
    """The last failure. A retry may yet lead to an ending."""

    step: str
    message: str
    status: int


class Rejection(Document):
    """Kept under a job's fingerprint."""

    run: str
    live_version: Annotated[int | None, stored_as("rival")]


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
        return sorted((run for run in runs if run.started), key=lambda run: run.started)

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def has_snapshot(self) -> bool:
        """False for a run that has not got past its first step."""
        return self.store.size(self.path("inputs.json")) is not None

    @cached_property
    def snapshot(self) -> Snapshot:
        return self.store.load(self.path("inputs.json"), Snapshot)

    @cached_property
    def started(self) -> str:
        """The time, or "" if the folder holds no run."""
        if self.has_snapshot():
            return self.snapshot.started
        heartbeat = self.heartbeat()
        return heartbeat.at if heartbeat else ""

    def heartbeat(self) -> Heartbeat | None:
        return self.store.find(self.path(HEARTBEAT), Heartbeat)

    def record(self, step: str) -> TaskRecord | None:
        """A step that was skipped for a precedent counts as reused from there."""
        if record := self.store.find(self.path(f"{step}.json"), TaskRecord):
            return record
        if not self.ending() or (previous_result := self.snapshot.previous_result) is None:
            return None
        earlier = previous_result.run and self.store.find(
            f"{run_folder(self.name, previous_result.run)}/{step}.json", TaskRecord
        )
        output = earlier.output if earlier else None
        return TaskRecord(seconds=0, cached=True, output=output, result={})

    def output(self, step: str) -> StepOutput | None:
        record = self.record(step)
        return record and record.output

    def evaluation(self) -> Evaluation | None:
        return self.store.find(self.path(EVALUATION), Evaluation)

    def ending(self) -> RunOutcome | None:
        return self.store.find(self.path("ending.json"), RunOutcome)

    def end(self, ending: RunOutcome) -> None:
        self.store.write(self.path("ending.json"), ending.to_bytes())

    def fault(self) -> FailureRecord | None:
        return self.store.find(self.path("fault.json"), FailureRecord)

    def claims(self) -> list[GcLease]:
        entries = self.store.list(self.path("claims"))
        return [self.store.load(e.path, GcLease) for e in entries if e.path.endswith(".json")]

    def state(self) -> tuple[str, str]:
        """The outcome, or `failed`, `unfinished` or `dead`; and why."""
        if ending := self.ending():
            return ending.outcome, ending.reason
        heartbeat, fault = self.heartbeat(), self.fault()
        if heartbeat and heartbeat.is_working:
            return _state_by_silence(heartbeat.at, DEAD_AFTER, f"running {heartbeat.step}")
        if fault and not self.record(fault.step):
            return "failed", f"{fault.step}: {fault.message}"
        if heartbeat:
            activity = f"waiting for the step after {heartbeat.step} to start"
            return _state_by_silence(heartbeat.at, DEAD_BETWEEN_STEPS_AFTER, activity)
        # Runs of release 0.1.0 have no heartbeat.
        last_seen = max([self.started, *(claim.at for claim in self.claims())])
        return _state_by_silence(last_seen, DEAD_BETWEEN_STEPS_AFTER, "running")


def _state_by_silence(last_seen: str, limit: timedelta, activity: str) -> tuple[str, str]:
    silence = datetime.now(UTC) - datetime.fromisoformat(last_seen)
    silent_for, allowed = (
        format_duration(silence.total_seconds()),
        format_duration(limit.total_seconds()),
    )
    if silence < limit:
        return "unfinished", (
            f"It was {activity} {silent_for} ago. It counts as dead after {allowed} of silence."
        )
    return "dead", (
        f"It was {activity}, and has been silent for {silent_for} (the limit is {allowed}). It was "
        "terminated, ran out of memory, or lost its node or the store. Run again to resume."
    )
