"""Reads and writes the folder of one run. No other module knows the names of its records."""

import re
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import count
from typing import NamedTuple, Self

from ..documents import Document, Record, explaining_damage
from ..errors import InputError
from ..evaluation.results import CHECKS, EVALUATION, DataChecks, Evaluation
from ..evaluation.score_summary import ScoreSummary
from ..formatting import format_duration
from ..spec import dump_spec
from ..spec.schema import is_safe_name
from ..store import Store, open_store
from ..store.base import DocumentT
from .outputs.model import FOLD_RECORDS, BundleOutput, EvaluationOutput, ModelOutput
from .outputs.splits import SplitsOutput
from .outputs.stats import StatsOutput
from .outputs.step_output import Output, StepOutput
from .records import FailureRecord, GcLease, Heartbeat, RunOutcome, Snapshot, TaskNotes, TaskRecord
from .result import ScoringResult

_OUTPUT_TYPES = {
    output_type.STEP: output_type
    for output_type in (SplitsOutput, StatsOutput, ModelOutput, EvaluationOutput, BundleOutput)
} | {FOLD_RECORDS: ModelOutput}
_SNAPSHOT_FILE = "inputs.json"
_HEARTBEAT_FILE = "heartbeat.json"
_OUTCOME_FILE = "ending.json"
_FAILURE_FILE = "fault.json"
_SUMMARY_FILE = "summary.json"
_LEASE_FOLDER = "claims"
#: A working step writes a heartbeat every minute, and waits ten minutes for the store.
DEAD_AFTER = timedelta(minutes=15)
#: Nothing writes a heartbeat while the next pod waits for a node or a GPU.
DEAD_BETWEEN_STEPS_AFTER = timedelta(hours=12)


class RunOutputs(NamedTuple):
    """The outputs that a report describes."""

    splits: SplitsOutput | None = None
    stats: StatsOutput | None = None
    model: ModelOutput | None = None
    evaluation: EvaluationOutput | None = None
    bundle: BundleOutput | None = None

    def present(self) -> list[StepOutput]:
        return [output for output in self if output is not None]


class MeasuredScores(Record):
    scores: str  # the set's id
    version: int


class BriefScoringResult(Document):
    """Is a `ScoringResult` without its years of metrics, which are slow to parse."""

    FORMAT = ScoringResult.FORMAT

    outcome: str
    reason: str
    performance: list[MeasuredScores] = []


class Run:
    AREA = "runs"  # the folder that holds runs of this kind

    def __init__(self, store: Store, name: str, run_id: str) -> None:
        self.store = store
        self.name = name  # the model's
        self.id = run_id
        self.folder = f"{name}/{self.AREA}/{run_id}"
        self.spec_path = self.path("spec.yaml")
        self.report_path = self.path("report.html")
        self.evaluation_path = self.path(EVALUATION)

    @classmethod
    def prepare(cls, location: str, name: str, run_id: str) -> Self:
        """Opens a new run's folder, and creates the store if it is missing."""
        if not is_safe_name(run_id):
            raise InputError(f"{run_id!r} cannot name a run. Use letters, digits and dashes.")
        store = open_store(location)
        store.prepare()
        return cls(store, name, run_id)

    @classmethod
    def all_of(cls, store: Store, name: str) -> list[Self]:
        """Returns a model's runs, the oldest first."""
        runs = (cls(store, name, run_id) for run_id in store.folders(f"{name}/{cls.AREA}"))
        return sorted((run for run in runs if run.started), key=lambda run: run.started)

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def _find(self, path: str, document_type: type[DocumentT]) -> DocumentT | None:
        folder = self.store.uri(self.folder)
        with explaining_damage(f"Delete the folder {folder}, which no model needs."):
            return self.store.find(path, document_type)

    def _load(self, path: str, document_type: type[DocumentT]) -> DocumentT:
        # A missing file is left to the store, which has a message for it.
        return self._find(path, document_type) or self.store.load(path, document_type)

    def write_snapshot(self, snapshot: Snapshot) -> str:
        """Returns a path that holds this snapshot even if the run takes another."""
        own_path = self.path(f"snapshots/{snapshot.fingerprint}.json")
        self.store.write(own_path, snapshot.to_bytes())
        self.store.write(self.spec_path, dump_spec(snapshot.spec).encode())
        self.store.write(self.path(_SNAPSHOT_FILE), snapshot.to_bytes())
        return own_path

    def all_snapshots(self) -> list[Snapshot]:
        """Returns those that a retried first step has left, and last the one that counts."""
        paths = [entry.path for entry in self.store.list(self.path("snapshots"))]
        snapshots = [self.load_snapshot(path) for path in paths if path.endswith(".json")]
        replaced = [other for other in snapshots if other.fingerprint != self.snapshot.fingerprint]
        return [*replaced, self.snapshot]

    def has_snapshot(self) -> bool:
        """Returns False for a run that has not got past its first step."""
        return self.store.size(self.path(_SNAPSHOT_FILE)) is not None

    @cached_property
    def snapshot(self) -> Snapshot:
        return self.load_snapshot(self.path(_SNAPSHOT_FILE))

    def load_snapshot(self, path: str) -> Snapshot:
        return self._load(path, Snapshot)

    @cached_property
    def started(self) -> str:
        """Returns the time at which the run started, or "" if the folder holds no run."""
        if self.has_snapshot():
            return self.snapshot.started
        heartbeat = self.heartbeat()
        return heartbeat.at if heartbeat else ""

    def add_task_record(self, step: str, record: TaskRecord) -> None:
        """Stores the record under the first free name: `train.json`, `train-2.json` and so on."""
        for number in count(1):  # it ends, because a run has only so many records
            path = self.path(f"{step}.json" if number == 1 else f"{step}-{number}.json")
            if self._create(path, record.to_bytes()):
                return

    def _create(self, path: str, content: bytes) -> bool:
        """Returns False if the file exists already."""
        for _ in self.store.swap_attempts(path):
            if self.store.swap(path, None, content):
                return True
            if self.store.size(path) is not None:
                break
        return False

    def task_records(self, step: str) -> list[TaskRecord]:
        """Returns a record for each task of the step, in the order in which they finished."""
        paths_by_number = {}
        for entry in self.store.list(self.folder, deep=False):
            match = re.search(rf"/{step}(?:-(\d+))?\.json$", entry.path)
            if match:
                paths_by_number[int(match[1] or 1)] = entry.path
        record_type = TaskRecord[_OUTPUT_TYPES.get(step, StepOutput)]
        return [self._load(path, record_type) for _, path in sorted(paths_by_number.items())]

    def last_record(self, step: str) -> TaskRecord | None:
        """Returns the step's last record. An unchanged run reuses those of the previous run."""
        records = self.task_records(step)
        if records:
            return records[-1]
        outcome = self.outcome()
        if outcome is None or outcome.kind != "unchanged" or not self.snapshot.previous_result:
            return None
        previous_run = self.snapshot.previous_result.run
        records = (
            Run(self.store, self.name, previous_run).task_records(step) if previous_run else []
        )
        output = records[-1].output if records else None
        return TaskRecord(seconds=0, cached=True, output=output, notes=TaskNotes())

    def last_output(self, output_type: type[Output]) -> Output | None:
        record = self.last_record(output_type.STEP)
        return record.output if record else None

    def first_output(self, output_type: type[Output]) -> Output | None:
        """Returns the output of the step's first task, which takes one read and no listing."""
        record = self._find(self.path(f"{output_type.STEP}.json"), TaskRecord[output_type])
        return record.output if record else None

    def last_outputs(self) -> RunOutputs:
        return RunOutputs(
            self.last_output(SplitsOutput),
            self.last_output(StatsOutput),
            self.last_output(ModelOutput),
            self.last_output(EvaluationOutput),
            self.last_output(BundleOutput),
        )

    def evaluation(self) -> Evaluation | None:
        return self._find(self.evaluation_path, Evaluation)

    def write_evaluation(self, evaluation: Evaluation) -> None:
        """Keeps a copy with the run, where `gc` does not remove it."""
        self.store.write(self.evaluation_path, evaluation.to_bytes())

    def data_checks(self) -> DataChecks | None:
        return self._find(self.path(CHECKS), DataChecks)

    def write_data_checks(self, checks: DataChecks) -> None:
        self.store.write(self.path(CHECKS), checks.to_bytes())

    def outcome(self) -> RunOutcome | None:
        return self._find(self.path(_OUTCOME_FILE), RunOutcome)

    def write_outcome(self, outcome: RunOutcome) -> None:
        self.store.write(self.path(_OUTCOME_FILE), outcome.to_bytes())

    def scoring_result(self) -> ScoringResult | None:
        """Returns the result of the scoring that has this run's id."""
        return self._find(self._scoring_result_path, ScoringResult)

    @property
    def _scoring_result_path(self) -> str:
        return f"{self.name}/{ScoringRun.AREA}/{self.id}/result.json"

    def failure(self) -> FailureRecord | None:
        return self._find(self.path(_FAILURE_FILE), FailureRecord)

    def write_failure(self, failure: FailureRecord) -> None:
        self.store.write(self.path(_FAILURE_FILE), failure.to_bytes())

    def heartbeat(self) -> Heartbeat | None:
        return self._find(self.path(_HEARTBEAT_FILE), Heartbeat)

    def write_heartbeat(self, heartbeat: Heartbeat) -> None:
        self.store.write(self.path(_HEARTBEAT_FILE), heartbeat.to_bytes())

    def leases(self) -> list[GcLease]:
        paths = [entry.path for entry in self.store.list(self.path(_LEASE_FOLDER))]
        return [self._load(path, GcLease) for path in paths if path.endswith(".json")]

    def write_lease(self, lease: GcLease) -> None:
        path = self.path(f"{_LEASE_FOLDER}/{lease.step}-{lease.key}.json")
        self.store.write(path, lease.to_bytes())

    def last_lease_time(self) -> str:
        """Returns when the run last looked for an output or saved a checkpoint."""
        return max([self.started, *(lease.at for lease in self.leases())])


class ScoringRun(Run):
    """A scoring run has a heartbeat, a failure and a report, but no snapshot for `gc` to count."""

    AREA = "scoring"

    def write_scoring_result(self, result: ScoringResult) -> None:
        self.store.write(self._scoring_result_path, result.to_bytes())

    def brief_result(self) -> BriefScoringResult | None:
        return self._find(self._scoring_result_path, BriefScoringResult)

    def summary(self) -> ScoreSummary:
        """Returns an empty summary if there is none, because only the report needs it."""
        return self.store.find_intact(self.path(_SUMMARY_FILE), ScoreSummary) or ScoreSummary()

    def write_summary(self, summary: ScoreSummary) -> None:
        self.store.write(self.path(_SUMMARY_FILE), summary.to_bytes())


class RunState(NamedTuple):
    outcome: str  # one of the four outcomes, or `failed`, `unfinished` or `dead`
    reason: str


def run_state(run: Run) -> RunState:
    """Tells whether a run has ended, has failed, is still going or has died."""
    outcome = run.outcome()
    if outcome:
        return RunState(outcome.kind, outcome.reason)
    scoring = run.scoring_result()
    if scoring:
        return RunState(scoring.outcome, scoring.reason)
    heartbeat = run.heartbeat()
    if heartbeat and heartbeat.is_working:
        return _state_by_silence(heartbeat.at, DEAD_AFTER, f"running {heartbeat.step}")
    failure = run.failure()
    if failure and not run.task_records(failure.step):
        return RunState("failed", f"{failure.step}: {failure.message}")
    if heartbeat:
        activity = f"waiting for the step after {heartbeat.step} to start"
        return _state_by_silence(heartbeat.at, DEAD_BETWEEN_STEPS_AFTER, activity)
    # Runs of release 0.1.0 have no heartbeat.
    return _state_by_silence(run.last_lease_time(), DEAD_BETWEEN_STEPS_AFTER, "running")


def _state_by_silence(last_seen: str, limit: timedelta, activity: str) -> RunState:
    silence = datetime.now(UTC) - datetime.fromisoformat(last_seen)
    silent_for = format_duration(silence.total_seconds())
    allowed = format_duration(limit.total_seconds())
    if silence < limit:
        return RunState(
            "unfinished",
            f"It was {activity} {silent_for} ago. It counts as dead after {allowed} of silence.",
        )
    return RunState(
        "dead",
        f"It was {activity}, and has been silent for {silent_for} (the limit is {allowed}). It was "
        "terminated, ran out of memory, or lost its node or the store. Run again to resume.",
    )
