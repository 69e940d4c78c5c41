"""Runs all the checks on a model's logs, and records how far each log has passed them.

The rows between the ends of a log in two runs are a batch. It stays a batch for as long as runs
are stopped, so that later weeks do not dilute a broken one.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from ..documents import DamagedFile, Document, Record
from ..store import Store
from .compare import MIN_ROWS, USER
from .findings import Problem
from .log_values import LogValues
from .logs import LogSample

_SHRUNK_SHARE = 0.8


class _Sizes(Record):
    rows: int
    rows_without_time: int


class _Progress(Record):
    """Records how far one log has passed the checks."""

    #: The newest time that has passed, and the newest in each stopped run since.
    ends: list[float] = []
    #: By column: when other units or ids were accepted. Earlier values are no reference since.
    rescaled: dict[str, float] = {}
    sizes: _Sizes | None = None  # when it last passed


class _CheckedLogs(Document):
    FORMAT = 2

    format: int = 2
    ends: dict[str, list[float]] = {}  # by log
    rescaled: dict[str, dict[str, float]] = {}
    sizes: dict[str, dict[str, _Sizes]] = {}  # by the section that names the input, and by log


class LogChecks:
    """Training and scoring share one record of what has passed. Call `run`, and then `record`."""

    def __init__(
        self, store: Store, model_name: str, logs: Mapping[str, LogSample], section: str = "data"
    ) -> None:
        path = f"{model_name}/checked_logs.json"
        self.warnings: list[str] = []
        self._store, self._path, self._logs = store, path, logs
        try:
            stored = store.find(path, _CheckedLogs) or _CheckedLogs()
        except DamagedFile as damage:
            self.warnings.append(f"{damage} This run takes only the last week's rows as new.")
            stored = _CheckedLogs()
        self._stored, self._section = stored, section
        self._progress: dict[str, _Progress] = {}
        for name, log in logs.items():
            ends = [end for end in stored.ends.get(name, []) if end <= log.coverage.end]
            # An older export has fewer rows, but has lost none of its own.
            sizes = stored.sizes.get(section, {}).get(name) if ends else None
            rescaled = stored.rescaled.get(name, {})
            self._progress[name] = _Progress(ends=ends, rescaled=rescaled, sizes=sizes)
        self._values = {name: LogValues(log) for name, log in logs.items()}
        self._problems: dict[str, list[Problem]] = {}

    def run(self) -> list[Problem]:
        for name, log in self._logs.items():
            progress = self._progress[name]
            values = self._values[name]
            problems = [
                *log.describe_gaps(log.gaps(), progress.rescaled.get(USER, -np.inf)),
                *_find_losses(log, progress.sizes),
                *values.doubled_rows(),
                *values.other_units(progress.rescaled),
                *log.gaps_in_labels(),
                *values.vanished_labels(),
                *values.new_rows(progress.ends, progress.rescaled),
            ]
            by_cause = {(p.check, p.column or p.text): p for p in problems}
            self._problems[name] = list(by_cause.values())
        return [problem for problems in self._problems.values() for problem in problems]

    def record(self, has_passed: bool) -> None:
        if not self._logs:
            return
        checked = _CheckedLogs(sizes=self._stored.sizes)
        for name, log in self._logs.items():
            ends, rescaled = self._progress[name].ends, self._progress[name].rescaled
            end = log.coverage.end
            if has_passed:
                # A few rows a day stay new until they are enough to check.
                is_checked = (
                    not ends or len(ends) > 1 or self._values[name].has_enough_rows_after(ends[0])
                )
                ends = [end] if is_checked else ends
                changes = [
                    p.column or "" for p in self._problems[name] if p.check in ("units", "ids")
                ]
                rescaled = rescaled | dict.fromkeys(changes, end)
                sizes = _Sizes.model_validate(log.coverage, from_attributes=True)
                checked.sizes.setdefault(self._section, {})[name] = sizes
            else:
                ends = sorted({*(ends or [end - log.cycle]), end})
            checked.ends[name], checked.rescaled[name] = ends, rescaled
        self._store.write(self._path, checked.to_bytes())


def _find_losses(log: LogSample, before: _Sizes | None) -> Iterator[Problem]:
    """Finds lost rows that leave no gap in time: a log that has shrunk, or rows without a time."""
    now = log.coverage
    if log.is_of_attributes or before is None:
        return
    if now.rows < _SHRUNK_SHARE * before.rows:
        text = f"{log.title} has {now.rows:,} rows, but had {before.rows:,} in an earlier run."
        yield Problem("gaps", text)
    undated = now.rows_without_time - before.rows_without_time
    usual_share = before.rows_without_time / max(before.rows + before.rows_without_time, 1)
    share = undated / max(undated + max(now.rows - before.rows, 0), 1)
    if undated >= MIN_ROWS and share - usual_share > log.spec.checks.max_missing:
        yield Problem("missing", f"{log.title} has {undated:,} new rows without a time.")
