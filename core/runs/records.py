"""Defines the documents that a run leaves in the store, and the key that identifies its job."""

from datetime import UTC, datetime
from itertools import chain
from typing import Annotated, Generic, Literal, Self

from pydantic import model_validator

from ..documents import Document, Record, fingerprint, stored_as
from ..examples.definitions import EventSteps
from ..features.selection import EarlierKind
from ..io.files import SourceFile
from ..spec import Spec
from ..spec.columns import Link
from ..spec.overrides import flatten_settings
from ..spec.schema import OPERATING_SECTIONS
from ..spec.train import LEARNING_RATE_WITH_CUTOFFS
from .outputs.step_output import Output

JOB_KEY_PREFIX = "job-"
#: These change how a model is judged or where it runs, and not which model is trained.
_OTHER_SECTIONS = {"checks", "evaluate", "gate", "code", *OPERATING_SECTIONS}
#: The files are identified by their content, so a job stays the same when they move.
_PATH_KEYS = {"data.path", "data.users.path"}
#: Stored and compiled specs have every default filled in. Add a default here when it changes.
_EARLIER_DEFAULTS = {
    "train.patience": 5,
    "train.warmup_steps": 20,
    "train.average": True,
    "train.monitor": "loss",
}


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

    FORMAT = 2

    format: int = 2
    run: str
    started: str
    spec: Spec
    files: list[SourceFile]
    lookup_files: list[SourceFile]  # those of `data.users` and `data.join`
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
    live_links: dict[str, Link] = {}  # of the live model's targets, by column
    #: The events that `history.events: auto` chose for the live model, if it chose any.
    live_events: EventSteps | None = None
    forgotten: str = ""  # a hash of the erased users, if there are any
    versions_to_replace: list[int] = []  # They have learned from erased users.

    @property
    def warm_start_version(self) -> int | None:
        """Returns the live version, unless its weights would carry an erased user along."""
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

    FORMAT = 3

    format: int = 3
    seconds: float
    cached: bool
    output: Output | None
    notes: Annotated[TaskNotes, stored_as("result")]


class GcLease(Document):
    """A step takes a lease before it looks for its output, so that `gc` leaves that alone."""

    step: str
    key: str
    at: str


class Heartbeat(Document):
    """The run's latest sign of life. The first is written before anything can fail."""

    step: str
    at: str
    is_working: bool  # false once the step has ended, well or badly


class RunOutcome(Document):
    FORMAT = 2

    format: int = 2
    kind: Annotated[Literal["promoted", "rejected", "unchanged", "stopped"], stored_as("outcome")]
    reason: str
    version: int | None = None
    bundle: str | None = None  # a folder of the store
    rejections_in_a_row: int = 0
    #: The end of `reason`, about earlier rejections and the live model's age. It goes out of date.
    track_record: str = ""
    is_cut_short: bool = False  # It was `stopped` on purpose, by `--until` or `tune`.

    @model_validator(mode="after")
    def _read_format_1(self) -> Self:
        if self.format == 1:  # where only the reason tells
            self.is_cut_short = self.reason.startswith("It was asked to run only until")
        return self

    @property
    def verdict(self) -> str:
        return self.reason.removesuffix(self.track_record)


class FailureRecord(Document):
    """The run's last failure. A retry may still lead to an outcome."""

    step: str
    message: str
    status: int  # the exit status


class Rejection(Document):
    """Records a rejection by the snapshot's fingerprint, so that the job is not trained again."""

    run: str
    live_version: Annotated[int | None, stored_as("rival")]


def rejection_path(model_name: str, fingerprint: str) -> str:
    return f"{model_name}/rejected/{fingerprint}.json"


def job_key(spec: Spec, files: list[SourceFile], plugins: dict[str, str]) -> str:
    """Hashes a job's data and spec, but no code or defaults, so that it outlasts an upgrade."""
    fields = spec.model_dump(mode="json", exclude=_OTHER_SECTIONS, exclude_defaults=True)
    logs = fields.get("history", {}).get("logs", [])
    joins = [join for table in (fields["data"], *logs) for join in table.get("join", [])]
    for table in (*fields.get("attributes", []), *logs, *joins):
        table.pop("path", None)
    chosen = flatten_settings(fields)
    defaults = _EARLIER_DEFAULTS
    if spec.cutoffs:  # its default was that of every other job, which the dump has left out
        defaults = defaults | {"train.learning_rate": LEARNING_RATE_WITH_CUTOFFS}
    settings = {
        key: value
        for key, value in chosen.items()
        if key not in _PATH_KEYS and value != defaults.get(key)
    }
    contents = sorted(fingerprint(file.size, file.version, file.partitions) for file in files)
    return JOB_KEY_PREFIX + fingerprint(settings, contents, plugins)
