"""Says how each model of a store is doing, and what needs attention.

It reads about a dozen small records of a model, however many runs that has.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, computed_field

from ..documents import DamagedFile
from ..errors import Failure, StoreUnreachable
from ..formatting import format_duration, format_timestamp
from ..parallel import in_threads
from ..runs.records import RunOutcome
from ..runs.run import MeasuredScores, Run, RunState, ScoringRun, run_state
from ..runs.timeline import find_rhythm, read_timeline, timestamp
from ..spec.durations import parse_duration
from ..spec.operations import Notify
from ..spec.schema import is_safe_name
from ..store import Store
from .data_age import DataAge
from .records import Version
from .retirement import find_retirement
from .score_sets import ScoreSet, ScoreSets
from .versions import Registry

AnyRun = TypeVar("AnyRun", bound=Run)

_THREADS = 8  # as many as a bucket's client has connections
_MAX_RUNS_IN_A_SECOND = 4

_SEE_SCHEDULE = "See whether its schedule is paused, or its pods cannot start."
_NEXT_STEPS = {
    "damaged": "Do as that message says.",
    "failed": "Mend the cause, and run again.",
    "dead": "Run again, which resumes it.",
    "stopped": "Mend the data, or accept it in the spec's checks, and run again.",
    "rejections": "Follow the verdict's advice, or promote the last run by hand.",
    "not_live": "Follow the verdict's advice, and run again.",
    "quiet": _SEE_SCHEDULE,
    "stale_data": "Check what writes to {data}.",
    "scoring_failed": "Mend the cause, and score again.",
    "scoring_dead": "Score again.",
    "scoring_stopped": "Mend the data, or accept it in the spec's checks, and score again.",
    "stale_scores": _SEE_SCHEDULE,
    "decayed": "Retrain on newer data, or go back to a version that did better.",
    "forgotten": "Retrain until a new version is live, and then remove the old ones.",
}
_SCORING_ENDINGS = {
    "failed": "The last scoring failed.",
    "dead": "The last scoring died.",
    "stopped": "A data check stopped the last scoring.",
}


class Issue(BaseModel):
    """An issue is one reason why a model needs attention."""

    kind: str  # a key of `_NEXT_STEPS`
    summary: str  # one short sentence
    details: str = ""  # such as the run's own reason, which usually names the fix
    next_step: str
    command: list[str] = []  # the arguments of a `userfold` command that helps, without --store


class LastRun(BaseModel):
    run: str
    outcome: str
    reason: str
    started: str


class RealPerformance(BaseModel):
    """Compares the newest scores whose labels are in with what their version's test promised."""

    target: str
    metric: str
    real: float
    promised: float | None
    has_decayed: bool
    version: int
    date: str


class ModelStatus(BaseModel):
    """As JSON, this is what `userfold status --json` prints for a model. Times are in UTC."""

    name: str
    retired: bool = False  # by `models retire`, and not retrained since
    live_version: int | None = None
    live_since: str | None = None  # when that version was made
    last_run: LastRun | None = None  # trials count only if there is no other run
    rejections_in_a_row: int = 0
    #: The time of a dated log's newest row, or else of the first run that saw today's files.
    data_time: str | None = None
    last_scoring: LastRun | None = None
    scored_at: str | None = None
    performance: list[RealPerformance] = []
    issues: list[Issue] = []

    @computed_field
    @property
    def needs_attention(self) -> bool:
        return bool(self.issues)


def read_statuses(store: Store, names: list[str] | None = None) -> list[ModelStatus]:
    """Returns the named models or all of them, starting with those that need attention."""
    names = names or [name for name in store.folders("") if is_safe_name(name)]
    statuses = in_threads(lambda name: _StatusReader(store, name).read(), names, _THREADS)
    return sorted(filter(None, statuses), key=lambda status: not status.needs_attention)


def read_versions(store: Store, names: list[str]) -> dict[str, list[Version]]:
    """Returns each model's readable versions, the oldest first."""

    def read(name: str) -> list[Version]:
        numbers = sorted(map(int, filter(str.isdecimal, store.folders(f"{name}/versions"))))
        return list(filter(None, map(Registry(store, name).readable_version, numbers)))

    return dict(zip(names, in_threads(read, names, _THREADS), strict=True))


class _SeenRun(NamedTuple):
    run: Run
    state: RunState
    outcome: RunOutcome | None

    @classmethod
    def read(cls, run: Run) -> "_SeenRun":
        outcome = run.outcome()
        state = RunState(outcome.kind, outcome.reason) if outcome else run_state(run)
        return cls(run, state, outcome)

    @property
    def has_snapshot(self) -> bool:
        return self.outcome is not None or self.run.has_snapshot()

    @property
    def started(self) -> str:
        return self.run.snapshot.started if self.outcome else self.run.started

    @property
    def is_trial(self) -> bool:
        if self.outcome and self.outcome.is_cut_short:
            return True
        return self.has_snapshot and self.run.snapshot.spec.is_trial

    def describe(self) -> LastRun:
        return LastRun(run=self.run.id, started=self.started, **self.state._asdict())


class _StatusReader:
    """Reads one model. Each part goes on if another finds a damaged record."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._registry = Registry(store, name)
        self._status = ModelStatus(name=name)
        self._now = time.time()
        self._notify = Notify.model_validate({})
        self._data_path: str | None = None
        self._log_end: float | None = None  # if the log has dates

    def read(self) -> ModelStatus | None:
        """Returns None for a folder that holds no model."""
        retraining, scoring, live, retirement = {}, {}, None, None
        with self._noting_damage():
            retraining, scoring = read_timeline(self._store, self._name)
            retirement = find_retirement(self._store, self._name)
        if not retraining and not self._store.folders(f"{self._name}/versions"):
            if self._store.folders(f"{self._name}/runs"):
                self._add("damaged", "No run has a record that can be read.", "Run again.")
            elif not scoring and not self._status.issues:
                return None
        with self._noting_damage():
            live = self._read_live_version()
        # A model may go on scoring without being retrained, or the other way round.
        self._status.retired = retirement is not None and retirement.covers(retraining)
        is_scoring_retired = retirement is not None and retirement.covers(scoring)
        with self._muting(self._status.retired), self._noting_damage():
            self._read_retraining(retraining, live)
        with self._muting(is_scoring_retired), self._noting_damage():
            self._read_scoring(scoring, retraining)
        if not (self._status.retired and is_scoring_retired):
            self._check_data_age()
        return self._status

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        try:
            yield
        except StoreUnreachable:
            raise
        except (Failure, OSError) as error:  # also a newer format, or a right that is lacking
            self._add("damaged", "A record cannot be read.", str(error))

    @contextmanager
    def _muting(self, is_retired: bool) -> Iterator[None]:
        """Drops the issues that are found about retired runs, except for damage to the store."""
        issues = self._status.issues
        start = len(issues)
        yield
        if is_retired:
            issues[start:] = [issue for issue in issues[start:] if issue.kind == "damaged"]

    def _add(self, kind: str, summary: str, details: str = "", command: Sequence[str] = ()) -> None:
        issue = Issue(
            kind=kind,
            summary=summary,
            details=details,
            next_step=_NEXT_STEPS[kind].format(data=self._data_path),
            command=list(command),
        )
        self._status.issues.append(issue)

    def _ago(self, seconds: float) -> str:
        return f"{format_duration(self._now - seconds)} ago"

    def _read_live_version(self) -> Version | None:
        number = self._status.live_version = self._registry.live_number()
        if number is None:
            return None
        version = self._registry.version(number)
        self._status.live_since = version.created
        if number in self._registry.versions_to_replace():
            problem = f"Version {number} is live, and has learned from a forgotten user."
            self._add("forgotten", problem, command=["gc", self._name])
        return version

    def _real_runs(self, times: dict[str, float]) -> Iterator[_SeenRun]:
        """Yields the retraining runs, the newest first, without trials and damaged ones."""
        runs = _newest_first([Run(self._store, self._name, run_id) for run_id in times], times)
        for position, run in enumerate(runs):
            try:
                seen = _SeenRun.read(run)
                if not seen.is_trial:
                    yield seen
            except DamagedFile as error:
                if position == 0:  # an older one says nothing about today
                    self._add("damaged", "The last run's record cannot be read.", str(error))

    def _read_retraining(self, times: dict[str, float], live: Version | None) -> None:
        status, runs = self._status, self._real_runs(times)
        newest = next(runs, None)
        if newest is None:
            if times and not status.issues:
                run = Run(self._store, self._name, list(times)[-1])
                status.last_run = _SeenRun.read(run).describe()
                status.last_run.outcome = "trial"
            return
        status.last_run = newest.describe()
        # A run that is under way has mended nothing yet.
        ended: _SeenRun | None = newest
        while ended and ended.state.outcome == "unfinished":
            ended = next(runs, None)
        judged = ended
        while judged and judged.outcome is None:
            judged = next(runs, None)
        if judged:
            spec = judged.run.snapshot.spec
            self._notify, self._data_path = spec.notify, spec.data.path
        if ended:
            self._check_ending(ended)
        if judged:
            self._check_rejections(judged, live)
        until_newest = [at for at in times.values() if at <= times[newest.run.id]]
        if newest.state.outcome != "unfinished":
            self._check_rhythm("quiet", "Retraining", until_newest)
        if judged:
            self._read_data_time(DataAge(judged.run, judged.outcome, times))

    def _check_ending(self, seen: _SeenRun) -> None:
        outcome, reason = seen.state
        show = ("runs", "show", seen.run.id)
        if outcome == "failed":
            self._add("failed", "The last run failed.", reason, show)
        elif outcome == "dead":
            self._add("dead", "The last run died.", reason, show)
        elif seen.outcome and outcome == "stopped":
            self._add("stopped", "A data check stopped the last run.", seen.outcome.verdict, show)
        elif outcome == "promoted":
            failure = seen.run.failure()
            # A failure that a retry has got over stays on record.
            if failure and (failure.message in reason or not seen.run.task_records(failure.step)):
                self._add("failed", "The new version could not be deployed.", failure.message, show)

    def _check_rejections(self, seen: _SeenRun, live: Version | None) -> None:
        outcome, status = seen.outcome, self._status
        assert outcome
        if live and live.number > (seen.run.snapshot.live_version or 0):
            return  # this run, or a person since, has promoted a model
        count = max(outcome.rejections_in_a_row, int(outcome.kind == "rejected"))
        status.rejections_in_a_row = count
        verdict = outcome.verdict if outcome.kind in ("rejected", "unchanged") else ""
        show = ("runs", "show", seen.run.id)
        if count >= self._notify.max_rejections:
            consequence = "the live model is not being renewed" if live else "no version is live"
            runs = "1 run was" if count == 1 else f"{count} runs in a row were"
            self._add("rejections", f"{runs} rejected, so {consequence}.", verdict, show)
        elif status.live_version is None and not status.issues:
            self._add("not_live", "No version is live.", verdict, show)

    def _check_rhythm(self, kind: str, what: str, times: list[float]) -> None:
        rhythm = find_rhythm(times)
        if rhythm and self._now - times[-1] > rhythm.longest_silence:
            problem = (
                f"{what} ran about every {format_duration(rhythm.period)}, but last did so "
                f"{self._ago(times[-1])}."
            )
            self._add(kind, problem)

    def _read_data_time(self, age: DataAge) -> None:
        self._log_end = age.log_end
        self._status.data_time = format_timestamp(age.log_end or age.changed_at)
        if not self._notify.max_data_age and (rhythm := age.broken_rhythm()):
            problem = (
                f"New data came about every {format_duration(rhythm.period)}, but last did so "
                f"{self._ago(age.changed_at)}."
            )
            self._add("stale_data", problem)

    def _check_data_age(self) -> None:
        limit, data_time = self._notify.max_data_age, self._status.data_time
        if limit and data_time and self._now - timestamp(data_time) > parse_duration(limit):
            problem = (
                f"The newest data is from {self._ago(timestamp(data_time))}, and "
                f"notify.max_data_age is {limit}."
            )
            self._add("stale_data", problem)

    def _read_scoring(self, times: dict[str, float], retraining: dict[str, float]) -> None:
        if not times:
            return
        status, latest = self._status, ScoreSets(self._store, self._name).latest()
        if latest:
            status.scored_at = latest.scored_at
            self._note_newer_rows(latest)
        runs = [ScoringRun(self._store, self._name, run_id) for run_id in times]
        result = None
        for run in _newest_first(runs, times):
            result = run.brief_result()
            state = RunState(result.outcome, result.reason) if result else run_state(run)
            started = format_timestamp(times[run.id])
            last = LastRun(run=run.id, started=started, **state._asdict())
            status.last_scoring = status.last_scoring or last
            if state.outcome != "unfinished":
                self._check_scoring_ending(last)
                break
        assert status.last_scoring
        is_same_schedule = list(times)[-1] in retraining and self._has("quiet")
        if status.last_scoring.outcome != "unfinished" and not is_same_schedule:
            self._check_rhythm("stale_scores", "Scoring", list(times.values()))
        if result is None and latest:
            result = ScoringRun(self._store, self._name, latest.id).brief_result()
        self._read_performance(result.performance if result else [])

    def _has(self, kind: str) -> bool:
        return any(issue.kind == kind for issue in self._status.issues)

    def _note_newer_rows(self, latest: ScoreSet) -> None:
        """Scoring may have read the log more recently than retraining."""
        is_date = latest.as_of is not None and latest.as_of[4:5] == "-"
        if is_date and latest.newest_time and latest.source == self._data_path:
            newest = max(latest.newest_time, self._log_end or latest.newest_time)
            self._status.data_time = format_timestamp(newest)

    def _check_scoring_ending(self, last: LastRun) -> None:
        summary = _SCORING_ENDINGS.get(last.outcome)
        if summary:
            self._add(f"scoring_{last.outcome}", summary, last.reason, ("runs", "show", last.run))

    def _read_performance(self, measured: list[MeasuredScores]) -> None:
        """Until the live version's labels are in, an earlier one is shown, and raises no alarm."""
        own = [scores for scores in measured if scores.version == self._status.live_version]
        sets = ScoreSets(self._store, self._name)
        record = sets.find_performance((own or measured)[-1].scores) if measured else None
        if record is None:
            return
        for column, target in record.targets.items():
            metric = target.main_metric
            real, promised = target.metrics.get(metric), target.promised.get(metric)
            if real:
                self._status.performance.append(
                    RealPerformance(
                        target=column,
                        metric=metric,
                        real=real.value,
                        promised=promised.value if promised else None,
                        has_decayed=target.has_decayed,
                        version=record.version,
                        date=record.date,
                    )
                )
        if own and (sentences := record.describe_decay()):
            summary = "The live model does worse than its test promised."
            self._add("decayed", summary, " ".join(sentences), ("models", "show", self._name))


def _newest_first(runs: Sequence[AnyRun], times: dict[str, float]) -> Iterator[AnyRun]:
    """A local run's id gives its time in whole seconds, so the records decide between equals."""
    for _, group in groupby(reversed(runs), key=lambda run: times[run.id]):
        equals = list(group)
        if 1 < len(equals) <= _MAX_RUNS_IN_A_SECOND:
            with suppress(DamagedFile):
                equals = sorted(equals, key=lambda run: run.started, reverse=True)
        yield from equals
