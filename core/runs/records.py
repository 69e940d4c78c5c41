"""The documents that a run leaves in its folder of the store."""

from datetime import UTC, datetime
from itertools import chain
from typing import Annotated, Generic, Literal

from ..documents import Document, Record, stored_as
from ..features.selection import EarlierKind
from ..io.files import SourceFile
from ..spec import Spec
from .job_key import job_key
from .outputs.step_output import Output


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class PreviousResult(Record):
    """What an earlier run decided about this very data, spec and code."""

    run: str | None
    reason: str
    version: int | None = None  # set if that model is live
    bundle: str | None

    def as_outcome(self) -> "RunOutcome":
        return RunOutcome(
            kind="unchanged", reason=self.reason, version=self.version, bundle=self.bundle
        )


class Snapshot(Document):
    """Everything that a run depends on, frozen as it starts."""

    run: str
    started: str
    spec: Spec
    files: list[SourceFile]
    lookup_files: list[SourceFile]  # those of `data.users`
    other_files: dict[str, list[SourceFile]] = {}  # of other logs and attribute tables, by name
    resume: SourceFile | None
    force: bool
    code: str
    plugins: dict[str, str]  # a hash of the source of each of the user's classes
    #: A hash of the data, spec and code together.
    fingerprint: str
    live_version: Annotated[int | None, stored_as("rival")]
    previous_result: Annotated[PreviousResult | None, stored_as("precedent")]
    #: The kind of each inferred feature in the live model, or else in the last run.
    earlier_kinds: dict[str, EarlierKind] = {}
    forgotten: str = ""  # a hash of the erased users, if there are any
    versions_to_replace: list[int] = []  # They have learned from erased users.

    @property
    def warm_start_version(self) -> int | None:
        """This is the live version, unless its weights would carry an erased user along."""
        return None if self.live_version in self.versions_to_replace else self.live_version

    @property
    def all_files(self) -> list[SourceFile]:
        return [*self.files, *self.lookup_files, *chain(*self.other_files.values())]

    @property
    def job_key(self) -> str:
        files = self.all_files
        hashes = self.plugins | ({"forgotten": self.forgotten} if self.forgotten else {})
        return job_key(self.spec, [*files, self.resume] if self.resume else files, hashes)


class TaskNotes(Record):
    #: Warnings about this run, as opposed to those that belong to a reusable output.
    warnings: list[str] = []


class TaskRecord(Document, Generic[Output]):
    """What one finished task did. A run may have several tasks of one step."""

    seconds: float
    cached: bool
    output: Output | None
    notes: Annotated[TaskNotes, stored_as("result")]


class GcLease(Document):
    """A step writes this before it looks for its output, so that `gc` leaves the output alone."""

    step: str
    key: str
    at: str


class Heartbeat(Document):
    """The run's latest sign of life. The first is written before anything can fail."""

    step: str
    at: str
    is_working: bool  # false once the step has ended, well or badly


class RunOutcome(Document):
    kind: Annotated[Literal["promoted", "rejected", "unchanged", "stopped"], stored_as("outcome")]
    reason: str
    version: int | None = None
    bundle: str | None = None  # a folder of the store
    rejections_in_a_row: int = 0
    #: The end of `reason`, about earlier rejections and the live model's age. It goes out of date.
    track_record: str = ""


class FailureRecord(Document):
    """The run's last failure. A retry may still lead to an outcome."""

    step: str
    message: str
    status: int  # the exit status


class Rejection(Document):
    """Is stored under a snapshot's fingerprint, so that the same job is not trained again."""

    run: str
    live_version: Annotated[int | None, stored_as("rival")]


def rejection_path(model_name: str, fingerprint: str) -> str:
    return f"{model_name}/rejected/{fingerprint}.json"
