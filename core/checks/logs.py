"""Checks the logs themselves, whose faults the derived features would only show months later.

The rows between the ends of a log in two runs are a batch. It stays a batch for as long as runs
are stopped, so that later weeks do not dilute a broken one.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa

from ..documents import DamagedFile, Document, Record
from ..errors import first_few
from ..features.coverage import Coverage
from ..formatting import format_time
from ..history.definitions import MAIN, Derivation
from ..history.events import Events, Timeline
from ..history.features import OF_NUMBERS
from ..history.labels import counted_rows
from ..history.scanning import sample_users, scan
from ..history.tables import InputTable
from ..spec import Spec
from ..spec.durations import parse_duration
from ..spec.history import Attributes
from ..store import Store
from ..tables.cells import as_numbers
from ..tables.repeated_rows import hash_cells
from .compare import MIN_ROWS, UNIT_FACTOR, USER, Sample, compare
from .findings import Problem
from .gaps import EMPTY_SHARE, Gap, choose_cycle, describe_gap, find_gaps

_TIME = " time"
_MAX_CYCLES_APART = 12  # of a batch, that are also checked one by one
_MIN_USERS_IN_OTHER_UNITS = 10
_SHRUNK_SHARE = 0.8
_VANISHED_SHARE = 0.4
_MIN_DEVIANCE_OF_VANISHING = 20


def checked_tables(derivation: Derivation, spec: Spec) -> list[str]:
    """Returns the tables that have times. Labelled rows are checked as a table, not as a log."""
    if not spec.data.time:
        return []
    dated = [name for name, keys in derivation.tables.items() if keys.time]
    return [name for name in dated if name != MAIN or spec.cutoffs]


def sample_table(events: Events, columns: list[str]) -> pa.Table:
    """Returns the form in which the checks take a log's rows. It has numbers for the users' ids."""
    table = events.table.select(columns).append_column(USER, [events.timeline.groups])
    return table.append_column(_TIME, [events.timeline.times])


def one_row_per_visit(timeline: Timeline) -> np.ndarray:
    """Picks one of each user's rows at each time, since the lines of an order are not independent.

    The rows are returned in time order.
    """
    is_new = np.diff(timeline.groups, prepend=-1) != 0
    starts = np.flatnonzero(is_new | (np.diff(timeline.times, prepend=np.nan) != 0))
    rows = starts + np.random.default_rng(0).integers(np.diff(starts, append=len(timeline)))
    return rows[np.argsort(timeline.times[rows], kind="stable")]


def find_vanishing(
    is_marked: np.ndarray,
    times: np.ndarray,
    max_share: float = _VANISHED_SHARE,
    min_deviance: float = _MIN_DEVIANCE_OF_VANISHING,
) -> int | None:
    """Returns the row from which a mark that was steadily there has become rare, if it has."""
    marks_so_far = np.r_[0, np.cumsum(is_marked)]
    count = len(is_marked)
    if count < 3 * MIN_ROWS:
        return None
    starts = count - np.unique(np.geomspace(10, count // 2, 40).astype(int))
    thirds = starts[:, None] * np.arange(4) // 3
    usual_share = (np.diff(marks_so_far[thirds]) / np.diff(thirds)).min(1)
    expected, marks = usual_share * (count - starts), marks_so_far[-1] - marks_so_far[starts]
    ratio = np.maximum(marks, 1e-9) / np.maximum(expected, 1e-9)
    deviance = np.where(ratio <= max_share, 2 * (expected - marks + marks * np.log(ratio)), 0)
    if deviance.max() < min_deviance:
        return None
    # A mark that comes and goes, such as monthly billing, has been as rare before.
    start, length = int(starts[deviance.argmax()]), count - int(starts[deviance.argmax()])
    earlier = marks_so_far[length : start + 1] - marks_so_far[: start + 1 - length]
    pauses = np.diff(times[:start][is_marked[:start]])
    has_paused = (
        np.count_nonzero(pauses >= times[-1] - times[start]) >= 2 and times[-1] > times[start]
    )
    return None if has_paused or np.mean(earlier <= marks[deviance.argmax()]) >= 0.05 else start


def _visit_weights(timeline: Timeline, step: float) -> np.ndarray:
    """Weighs rows so that a user's day counts 1 on average, and no robot's counts much more."""
    is_new_user = np.diff(timeline.groups, prepend=-1) != 0
    starts = np.flatnonzero(is_new_user | (np.diff(timeline.times // step, prepend=0) != 0))
    if not len(starts):
        return np.zeros(0)
    sizes = np.diff(starts, append=len(timeline))
    capped = np.minimum(sizes, np.quantile(sizes, 0.75))
    return np.repeat(capped / capped.mean() / sizes, sizes)


def _longest_run(mask: np.ndarray) -> tuple[int, int]:
    starts, stops = np.flatnonzero(np.diff(np.r_[0, mask, 0])).reshape(-1, 2).T
    longest = np.argmax(stops - starts) if len(starts) else None
    return (0, 0) if longest is None else (int(starts[longest]), int(stops[longest]))


class _Sizes(Record):
    rows: int
    rows_without_time: int


class Progress(Record):
    """Says how far one log has passed the checks."""

    #: The newest time that has passed, and the newest in each stopped run since.
    ends: list[float] = []
    #: By column: when other units or ids were accepted. Earlier values are no reference since.
    rescaled: dict[str, float] = {}
    sizes: _Sizes | None = None  # when it last passed


class Log:
    """Holds some users' rows of one log or dated attribute table, and checks them."""

    def __init__(
        self,
        name: str,
        rows: pa.Table,
        coverages: Mapping[str, Coverage],
        derivation: Derivation,
        spec: Spec,
        until: float | None = None,
    ) -> None:
        """`rows` is a `sample_table`. The log must have no gap before `until`, or else its end."""
        self._until = coverages[MAIN].end if until is None else until
        self.coverage = coverages[name]
        self._title = "The log" if name == MAIN else f"The log {name!r}"
        self._name, self._spec, self._main = name, spec, coverages[MAIN]
        events = Events(rows, Timeline(rows[USER].to_numpy(), rows[_TIME].to_numpy()))
        self._events, self._timeline = events, events.timeline
        visits = one_row_per_visit(events.timeline)
        times = events.timeline.times[visits]
        is_used = (times > max(self._start, self.coverage.start - 1)) & (times <= self.coverage.end)
        self._visits = Events(rows.take(visits[is_used]), events.timeline[visits[is_used]])
        self._rows, self._visit_rows, self._times = rows, visits[is_used], times[is_used]
        # A date in a log gives no features, and one such as `valid_to` is empty in all new rows.
        columns = [field for field in rows.schema if not pa.types.is_timestamp(field.type)]
        self._columns = [field.name for field in columns if field.name not in (USER, _TIME)]
        self._numeric = {field.name for field in columns if pa.types.is_floating(field.type)} | {
            feature.column or ""
            for feature in derivation.features
            if feature.table == name and feature.aggregate in OF_NUMBERS
        }
        position = [table for table in derivation.tables if table != MAIN]
        settings = dict(zip(position, spec.other_tables().values(), strict=False)).get(name)
        self._is_log = settings is None or not isinstance(settings[1], Attributes)

    @cached_property
    def _label_spans(self) -> list[float]:
        labels = [target.label for target in self._spec.targets if target.label]
        return [parse_duration(label.within) for label in labels]

    @cached_property
    def _start(self) -> float:
        """Older rows give no label. Their faults blur old features, which does no harm."""
        data, main = self._spec.data, self._main
        if self._name != MAIN:
            return main.end - (main.end - main.start) / 4
        if not data.lookback:
            return -np.inf
        delays = [data.label_delay or 0, self._spec.cutoffs.every if self._spec.cutoffs else 0]
        lengths = [
            *map(parse_duration, [data.lookback, *delays]),
            2 * max(self._label_spans, default=0),
        ]
        return main.end - sum(lengths)

    @cached_property
    def cycle(self) -> float:
        horizon = min(self._label_spans, default=None)
        counts = self.coverage.counts
        times = np.array(counts.last) if counts else np.unique(self._timeline.times)
        return choose_cycle(times, self.coverage, horizon)

    def gaps(self) -> list[Gap]:
        """Returns the periods in which the known users' rows are missing."""
        if not self._is_log or not self.cycle:
            return []
        counts = self.coverage.counts
        times, rows = (
            (np.array(counts.last), np.array(counts.rows))
            if counts
            else self._returns(self._timeline)
        )
        return self._find_gaps(times, rows)

    def _find_gaps(self, times: np.ndarray, rows: np.ndarray) -> list[Gap]:
        coverage = self.coverage.model_copy(update={"end": max(self.coverage.end, self._until)})
        gaps = find_gaps(times, rows, coverage, self.cycle, self._spec.checks)
        return [gap for gap in gaps if gap.before > self._start and gap.after < self._until]

    def _returns(self, timeline: Timeline) -> tuple[np.ndarray, np.ndarray]:
        """Counts rows by time, without first visits: the end of an intake is no loss of rows."""
        step = self.cycle / 7
        returns = timeline[timeline.times > timeline.times[timeline.first_row_of_group] + step / 2]
        times, positions = np.unique(returns.times, return_inverse=True)
        return times, np.bincount(positions, _visit_weights(returns, step))

    def _has_fewer_rows(self, gap: Gap) -> bool:
        times, weights = self._timeline.times, _visit_weights(self._timeline, self.cycle / 7)
        start = max(gap.after - 4 * self.cycle, self.coverage.start)
        rows_before = weights[(times > start) & (times <= gap.after)].sum()
        rows = weights[(times > gap.after) & (times < gap.before)].sum()
        expected = rows_before * (gap.before - gap.after) / max(gap.after - start, 1e-9)
        return bool(rows <= expected * (1 + gap.share) / 2)

    def describe_gaps(self, gaps: list[Gap], ids_changed_at: float = -np.inf) -> list[Problem]:
        """If newcomers make up for the users who stay away, no rows are lost, but ids changed."""
        problems = []
        for gap in gaps:
            if self.coverage.counts or self._has_fewer_rows(gap):
                problems.append(self._describe_gap(gap))
            elif gap.after > max(ids_changed_at, self.coverage.start + 8 * self.cycle):
                text = (
                    f"{self._title} has few rows of known users from {self._format(gap.after)} to "
                    f"{self._format(gap.before)}, and as many more of new ones. The ids seem to "
                    "have changed."
                )
                problems.append(Problem("ids", text, USER))
        return problems

    def _describe_gap(self, gap: Gap) -> Problem:
        problem = describe_gap(gap, self._title, self.coverage.has_dates)
        share_after = np.mean(self._timeline.times >= gap.before)
        if 0 < share_after < 0.05 and gap.before - gap.after > 8 * self.cycle:
            hint = " Hardly any rows come after it, so they may be misdated."
            return problem._replace(text=problem.text + hint)
        return problem

    def losses(self, progress: Progress) -> Iterator[Problem]:
        """Neither a file that is absent from all of the log's time, nor empty times leave a gap."""
        before, now = progress.sizes, self.coverage
        if not self._is_log or before is None:
            return
        if now.rows < _SHRUNK_SHARE * before.rows:
            text = (
                f"{self._title} has {now.rows:,} rows, but had {before.rows:,} in an earlier run."
            )
            yield Problem("gaps", text)
        undated = now.rows_without_time - before.rows_without_time
        usual_share = before.rows_without_time / max(before.rows + before.rows_without_time, 1)
        share = undated / max(undated + max(now.rows - before.rows, 0), 1)
        if undated >= MIN_ROWS and share - usual_share > self._spec.checks.max_missing:
            yield Problem("missing", f"{self._title} has {undated:,} new rows without a time.")

    def doubled_rows(self) -> Iterator[Problem]:
        """Equal lines are real, but not if every line of a period has one."""
        if not self._is_log or not len(self._times):
            return
        hashes = np.zeros(len(self._rows), np.uint64)
        for cells in self._rows.columns:
            hashes = pd.util.hash_array(hashes + hash_cells(cells, is_exact=True))
        _, positions, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        is_doubled = (counts[positions] > 1)[self._visit_rows]
        start, stop = _longest_run(is_doubled)
        usual_share = (is_doubled.sum() - (stop - start) + 1) / (
            len(is_doubled) - (stop - start) + 1
        )
        users = len(np.unique(self._visits.timeline.groups[start:stop]))
        if users >= MIN_ROWS and usual_share**users < 1e-15:
            first, last = map(self._format, self._times[[start, stop - 1]])
            text = f"{self._title} has every row from {first} to {last} twice, as if loaded again."
            yield Problem("repeats", text, declaration="checks.repeats: off")

    def other_units(self, progress: Progress, new_after: float = -np.inf) -> list[Problem]:
        problems = []
        for column in self._columns:
            if column in self._numeric:
                since = progress.rescaled.get(column, -np.inf)
                problems += self._stretch_in_other_units(column, since, new_after)
        return problems

    def check_new_rows(self, progress: Progress) -> list[Problem]:
        if not self._is_log or not len(self._times):
            return []
        first_end = progress.ends[0] if progress.ends else self.coverage.end - self.cycle
        bounds = np.searchsorted(self._times, [first_end, *progress.ends[1:], np.inf], "right")
        problems = []
        for column in self._columns:
            since = np.searchsorted(self._times, progress.rescaled.get(column, -np.inf), "right")
            if bounds[0] - since >= MIN_ROWS:
                reference = self._sample(column, slice(since, bounds[0]))
                found = [
                    problem
                    for rows in self._batches(bounds)
                    for problem in self._compare(column, reference, rows, "new rows")
                ]
                usual = self._usual_findings(column, reference, bounds[0]) if found else set()
                problems += [problem for problem in found if problem.check not in usual]
        return problems

    def _usual_findings(self, column: str, reference: Sample, stop: int) -> set[str]:
        """Returns the checks that the weeks before would have failed too, in healthy data."""
        edges = self._times[stop - 1] - self.cycle * np.arange(_MAX_CYCLES_APART + 1)[::-1]
        by_cycle = [
            {p.check for p in self._compare(column, reference, slice(first, last), "rows")}
            for first, last in pairwise(np.searchsorted(self._times, edges, "right"))
            if last > first
        ]
        # What has failed, and has then passed again, comes and goes with the calendar.
        recoveries = Counter(check for one, other in pairwise(by_cycle) for check in one - other)
        usual = {check for check, count in recoveries.items() if count >= 2}
        # New rows bring new products all the time, and a month or a total always moves on.
        if column not in self._numeric or sum("drift" in checks for checks in by_cycle) >= 2:
            usual.add("drift")
        return usual

    def has_enough_rows_after(self, time: float) -> bool:
        return int(np.count_nonzero(self._times > time)) >= MIN_ROWS

    def _batches(self, bounds: np.ndarray) -> Iterator[slice]:
        """Yields each batch and, if several weeks came at once, the newest of those too."""
        for start, stop in pairwise(bounds):
            if stop - start < MIN_ROWS:
                continue
            edges = self._times[stop - 1] - self.cycle * np.arange(_MAX_CYCLES_APART + 1)[::-1]
            for first, last in pairwise(np.searchsorted(self._times, edges, "right")):
                if first >= start and MIN_ROWS <= last - first <= (stop - start) * 2 / 3:
                    yield slice(first, last)
            yield slice(start, stop)

    def _sample(self, column: str, rows: slice | np.ndarray, name: str = "rows") -> Sample:
        table = self._visits.table.select([column, USER])
        table = table[rows] if isinstance(rows, slice) else table.take(rows)
        return Sample.of_rows(table, self._numeric, name)

    def _compare(self, column: str, reference: Sample, rows: slice, name: str) -> list[Problem]:
        first, last = map(self._format, self._times[[rows.start, rows.stop - 1]])
        of_table = f" of {self._name!r}" if self._name != MAIN else ""
        sample = self._sample(column, rows, f"{name}{of_table} from {first} to {last}")
        return compare(reference, sample, self._spec.checks)

    def _format(self, time: float) -> str:
        is_long = self.cycle >= parse_duration("7d")
        text = format_time(time, self.coverage.has_dates)
        return text.partition(" ")[0] if is_long else text

    def _stretch_in_other_units(self, column: str, since: float, new_after: float) -> list[Problem]:
        """Finds the longest stretch whose values have another size, and compares it to the rest."""
        values = np.abs(as_numbers(self._visits.table[column]).astype(np.float64))
        rows = np.flatnonzero(np.isfinite(values) & (values > 0) & (self._times > since))
        if len(rows) < 3 * MIN_ROWS:
            return []
        sizes = np.log(values[rows])
        # The more that neighbouring values differ, the more it takes to be sure of their median.
        window = max(MIN_ROWS, int((8 * np.median(np.abs(np.diff(sizes)))) ** 2))
        medians = pd.Series(sizes).rolling(window, center=True, min_periods=window // 2).median()
        is_off = np.abs(medians.to_numpy() - np.median(sizes)) >= np.log(UNIT_FACTOR)
        is_new = self._times[rows] > new_after
        # If the values had that size before, an earlier run has accepted it.
        if not (is_off & is_new).any() or is_off[~is_new][-1:].any():
            return []
        start, stop = _longest_run(is_off & is_new)
        stretch = slice(rows[start], rows[stop - 1] + 1)
        if (
            stop - start < 0.8 * MIN_ROWS
            or len(np.unique(self._visits.timeline.groups[stretch])) < _MIN_USERS_IN_OTHER_UNITS
        ):
            return []
        reference = self._sample(column, rows[~is_off])
        problems = self._compare(column, reference, stretch, "rows")
        return [problem for problem in problems if problem.check == "units"]

    def gaps_in_labels(self) -> Iterator[Problem]:
        """A period in which a label's column is broken is a hole to that label alone."""
        for target in self._spec.targets if self._name == MAIN and self.cycle else []:
            label = target.label
            columns = [name for name in (label.of, *label.where) if name] if label else []
            if not label or not columns or not set(columns) <= set(self._columns):
                continue
            is_counted = counted_rows(label, self._events)
            if label.of:
                is_counted &= self._events.numbers(label.of) != 0
            for gap in self._find_gaps(*self._returns(self._timeline[is_counted])):
                # The checks of new rows see the newest, and `gaps` a hole in all the rows.
                is_closed = gap.before < self.coverage.end
                if gap.share <= EMPTY_SHARE and is_closed and not self._has_fewer_rows(gap):
                    title = f"By its {first_few(columns)}, the label {target.column!r}"
                    yield describe_gap(gap, title, self.coverage.has_dates)

    def vanished_labels(self) -> Iterator[Problem]:
        """A value that a label counts must be in the newest rows too, or the label is wrong."""
        spec = self._spec
        settled = self._times <= self.coverage.end - parse_duration(spec.data.label_delay or 0)
        for target in spec.targets if self._name == MAIN else []:
            label = target.label
            for column, values in label.where.items() if label else []:
                if column not in self._columns or column in spec.features.known_in_advance:
                    continue
                categories = self._visits.categories(column, bool(label and label.match_case))
                row = find_vanishing(categories.is_among(values)[settled], self._times[settled])
                if row is not None:
                    yield Problem(
                        "leakage",
                        f"The label {target.column!r} counts rows by their {column!r}, and such "
                        f"rows have nearly vanished since {self._format(self._times[row])}.",
                        column,
                        declaration=f"features.known_in_advance: [{column}]",
                        advice="If the value was renamed, list both names in the label's `where`. "
                        "If it is filled in later, set data.label_delay to how long that takes.",
                    )


def scan_for_gaps(table: InputTable, spec: Spec) -> Log:
    """Reads the main log's users and times, for those who take only labels from it."""
    keys = [name for name in (table.keys.user, table.keys.time) if name]
    sample, coverage, _ = scan(table._replace(columns=keys), sample_users([table]), spec.checks)
    no_features = Derivation(tables={MAIN: table.keys}, features=[], has_dates={})
    return Log(MAIN, sample_table(sample, []), {MAIN: coverage}, no_features, spec)


class _CheckedLogs(Document):
    FORMAT = 2

    format: int = 2
    ends: dict[str, list[float]] = {}  # by log
    rescaled: dict[str, dict[str, float]] = {}
    sizes: dict[str, dict[str, _Sizes]] = {}  # by the section that names the input, and by log


class LogChecks:
    """Training and scoring share one record of what has passed. Call `run`, and then `record`."""

    def __init__(
        self, store: Store, model_name: str, logs: Mapping[str, Log], section: str = "data"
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
        self._progress: dict[str, Progress] = {}
        for name, log in logs.items():
            ends = [end for end in stored.ends.get(name, []) if end <= log.coverage.end]
            # An older export has fewer rows, but has lost none of its own.
            sizes = stored.sizes.get(section, {}).get(name) if ends else None
            rescaled = stored.rescaled.get(name, {})
            self._progress[name] = Progress(ends=ends, rescaled=rescaled, sizes=sizes)
        self._problems: dict[str, list[Problem]] = {}

    def run(self) -> list[Problem]:
        for name, log in self._logs.items():
            progress = self._progress[name]
            problems = [
                *log.describe_gaps(log.gaps(), progress.rescaled.get(USER, -np.inf)),
                *log.losses(progress),
                *log.doubled_rows(),
                *log.other_units(progress),
                *log.gaps_in_labels(),
                *log.vanished_labels(),
                *log.check_new_rows(progress),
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
                is_checked = not ends or len(ends) > 1 or log.has_enough_rows_after(ends[0])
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
