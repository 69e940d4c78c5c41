"""Works out from the records of a model's runs how old its data is, and how often it came."""

from collections.abc import Iterator
from itertools import islice

from ..documents import DamagedFile
from ..examples.definitions import MAIN
from ..runs.outputs.splits import SplitsOutput
from ..runs.records import RunOutcome
from ..runs.run import Run
from ..runs.timeline import LONGEST_WEEKEND, Rhythm, find_rhythm

_DATA_CHANGES_READ = 5
_MAX_UNCHANGED_RUNS_READ = 40


class DataAge:
    """Describes the data that `run` read. `times` is the timeline of the model's retraining."""

    def __init__(self, run: Run, outcome: RunOutcome | None, times: dict[str, float]) -> None:
        self._times, self._seen_at = times, times[run.id]
        self._earlier_changes = _data_changes(run, outcome, times)
        #: When the first run that saw these files took place.
        self.changed_at = next(self._earlier_changes)
        #: The time of the newest row, if the data is a log with dates.
        self.log_end = _dated_log_end(run)

    def broken_rhythm(self) -> Rhythm | None:
        """Returns how often new files used to come, if they have stopped. Call it only once."""
        # Only a run can see that the files are still the same, so this counts up to the last one.
        unchanged_for = self._seen_at - self.changed_at
        unchanged_runs = sum(self.changed_at < at <= self._seen_at for at in self._times.values())
        if unchanged_for <= LONGEST_WEEKEND or unchanged_runs < 2:
            return None
        earlier = islice(self._earlier_changes, _DATA_CHANGES_READ - 1)
        rhythm = find_rhythm(sorted([self.changed_at, *earlier]))
        return rhythm if rhythm and unchanged_for > rhythm.longest_silence else None


def _data_changes(run: Run, outcome: RunOutcome | None, times: dict[str, float]) -> Iterator[float]:
    """Yields the times of the runs that saw new files, the newest first, and at least one."""
    run_ids = list(times)
    position = run_ids.index(run.id)
    for _ in range(_MAX_UNCHANGED_RUNS_READ):
        if position == 0:
            break
        earlier = Run(run.store, run.name, run_ids[position - 1])
        is_unchanged = outcome is not None and outcome.kind == "unchanged"
        previous = run.snapshot.previous_result if is_unchanged else None
        if previous and previous.run in run_ids[:position]:
            earlier = Run(run.store, run.name, previous.run)
        # With cut-offs, a run is also unchanged if new rows give no new example.
        elif not (is_unchanged and _have_same_files(run, earlier)):
            yield times[run.id]
        run, position = earlier, run_ids.index(earlier.id)
        try:
            outcome = run.outcome()
        except DamagedFile:
            outcome = None
    yield times[run.id]


def _dated_log_end(run: Run) -> float | None:
    if not run.snapshot.spec.derives_examples:
        return None
    previous = run.snapshot.previous_result
    if previous and previous.run:
        run = Run(run.store, run.name, previous.run)
    splits = run.first_output(SplitsOutput)
    coverage = splits.summary.coverages.get(MAIN) if splits else None
    return coverage.end if coverage and coverage.has_dates else None


def _have_same_files(run: Run, other: Run) -> bool:
    try:
        return other.has_snapshot() and _file_versions(run) == _file_versions(other)
    except DamagedFile:
        return False


def _file_versions(run: Run) -> list[str]:
    return sorted(file.version for file in run.snapshot.all_files)
