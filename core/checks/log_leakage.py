"""Finds columns whose values were written after the fact, which the rule of time cannot see.

A table that describes users as of today mirrors the log's later rows, and is left out. A column
that is filled in later predicts at old cut-offs and looks different at the log's end, which stops
the run.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from ..examples.coverage import Coverage
from ..examples.definitions import MAIN, TableColumns
from ..examples.events import Events, Timeline
from ..examples.kinds import example_kind
from ..examples.labels import Spans
from ..examples.period import DAY
from ..examples.tables import TableScan
from ..formatting import format_time
from ..io.column_types.type_inference import Column
from ..spec import Spec
from ..spec.history import Attributes
from .findings import Problem
from .join_leakage import MAX_SHARE_OF_FUTURE_DATES, find_joined_leaks, joined_mirrors
from .log_values import find_vanishing, one_row_per_visit
from .mirrors import LogSummaries, testable_columns, varies_within_users
from .rank_regression import (
    MAX_LABELS,
    MIN_USERS,
    added_fit,
    as_columns,
    frequent_codes,
    to_ranks,
    with_steps,
)

_MAX_EXAMPLES = 20_000
#: A mark that predicts better needs less evidence that it is rarer at the end. Each tier has the
#: gain in prediction, and the mark's largest share of its usual rate and smallest deviance.
_SUSPICIOUS = [(0.05, 0.4, 20), (0.08, 0.4, 12), (0.3, 0.4, 8), (0.2, 0.7, 20)]
_SUSPICIOUS_IN_OWN_ROW = [(0.5, 0.4, 20)]
_LONGEST_DELAY = 200 * DAY


class Leaks:
    """Tests the columns of every table, also those that the spec excludes.

    `scans` have some users' rows by table. Only the training users' `examples` and rows decide
    what is left out. `columns`, by table too, say which ones are joined.
    """

    def __init__(
        self,
        spec: Spec,
        scans: Mapping[str, TableScan],
        training_rows: Mapping[str, Events],
        keys: Mapping[str, TableColumns],
        examples: Events,
        columns: Mapping[str, Mapping[str, Column]],
    ) -> None:
        #: Each of these has pairs of a table and a column.
        self.mirrors: list[tuple[str, str]] = []
        self.future_dates: list[tuple[str, str]] = []
        self.late: dict[tuple[str, str], Problem] = {}
        if not spec.data.time or not len(examples):
            return
        self._spec, self._scans, self._rows, self._examples = spec, scans, training_rows, examples
        self._columns = {
            name: testable_columns(spec, scans[name].sample, keys[name]) for name in scans
        }
        self._varying = {
            name: [column for column in tested if varies_within_users(training_rows[name], column)]
            for name, tested in self._columns.items()
        }
        others = {name: settings for name, (_, settings) in spec.other_tables().items()}
        self._logs = [name for name in scans if not isinstance(others.get(name), Attributes)]
        self._find_mirrors()
        self._find_late_columns()
        for name in self._logs:
            if any(column.joined_on for column in columns[name].values()):
                self._find_joined_leaks(name, keys[name], columns[name])
        for name in [name for name in scans if name not in self._logs]:
            for column in self._columns[name]:
                if _has_future_dates(training_rows[name], column, examples):
                    self.future_dates.append((name, column))

    def _find_mirrors(self) -> None:
        summaries = [
            LogSummaries(self._rows[name], self._varying[name], self._scans[name].coverage)
            for name in self._logs
        ]
        for name, rows in self._rows.items():
            if name == MAIN and example_kind(self._spec).one_per_row:
                continue  # Its rows are the examples, and its columns are their own.
            for column in self._columns[name]:
                # A column that varies within users says when each value became true.
                is_lasting = column not in self._varying[name]
                if is_lasting and any(log.are_mirrored_by(rows, column) for log in summaries):
                    self.mirrors.append((name, column))

    def _find_joined_leaks(
        self, name: str, keys: TableColumns, columns: Mapping[str, Column]
    ) -> None:
        """A column of the example's own row stops the run, as only the spec can leave it out."""
        spec, rows, coverage = self._spec, self._rows[name], self._scans[name].coverage
        if name == MAIN and example_kind(spec).one_per_row:
            for problem in find_joined_leaks(spec, rows, columns, coverage):
                self.late.setdefault((name, problem.column or ""), problem)
        elif keys.time:
            mirrors = joined_mirrors(spec, rows, keys, columns, coverage)
            self.mirrors += [(name, each) for each in mirrors if (name, each) not in self.mirrors]

    def _find_late_columns(self) -> None:
        spec, examples, main = self._spec, self._examples, self._scans[MAIN].coverage
        labels = _example_labels(spec, examples, self._rows[MAIN], main)
        for name in self._logs:
            log, coverage, _ = self._scans[name]
            if coverage.end > main.end + (main.end - main.start) / 10:
                continue  # Its newest rows are those of a few veterans among the examples' users.
            timeline, tiers = examples.timeline, _SUSPICIOUS
            if name == MAIN and example_kind(spec).one_per_row:
                # A labelled row sees its own values. Drift is common there, so it takes more.
                timeline = Timeline(timeline.groups, np.nextafter(timeline.times, np.inf))
                tiers = _SUSPICIOUS_IN_OWN_ROW
            late_columns = _LateColumns(log, coverage, timeline, labels, tiers)
            for column in self._columns[name]:
                if (name, column) not in self.mirrors and column not in spec.target_columns:
                    is_summed = column in spec.label_inputs()
                    if problem := late_columns.find_problem(column, with_extremes=not is_summed):
                        self.late[name, column] = problem

    def by_table(self) -> dict[str, list[str]]:
        columns: dict[str, list[str]] = {}
        for table, column in dict.fromkeys([*self.mirrors, *self.future_dates, *self.late]):
            columns.setdefault(table, []).append(column)
        return columns


def _example_labels(spec: Spec, examples: Events, log: Events, coverage: Coverage) -> np.ndarray:
    columns = []
    for target in spec.targets:
        if target.label:
            cells = Spans(target.label, log, examples.timeline, coverage).aggregate()
        else:
            cells = examples.table[target.column]
        columns.append(as_columns(cells, with_missing=False))
    return np.hstack(columns)


def _has_future_dates(attributes: Events, column: str, examples: Events) -> bool:
    if not pa.types.is_timestamp(attributes.table[column].type) or not len(attributes):
        return False
    users, times = examples.timeline.groups, examples.timeline.times
    rows = attributes.timeline.rows_before(users, times) - 1
    is_own = (rows >= 0) & (attributes.timeline.groups[rows] == users)
    return bool(
        np.mean(is_own & (attributes.numbers(column)[rows] > times)) > MAX_SHARE_OF_FUTURE_DATES
    )


class _LateColumns:
    """Tests one log's columns. `labels` has a column of ranks for each target of the examples."""

    def __init__(
        self,
        log: Events,
        coverage: Coverage,
        examples: Timeline,
        labels: np.ndarray,
        tiers: list[tuple[float, float, int]],
    ) -> None:
        self._log, self._coverage, self._tiers = log, coverage, tiers
        visits = one_row_per_visit(log.timeline)
        self._visits = visits[log.timeline.times[visits] <= coverage.end]
        start = log.timeline.rows_before(examples.groups, -np.inf)
        stop = log.timeline.rows_before(examples.groups, examples.times)
        used = np.flatnonzero(stop > start)
        used = used[:: 1 + len(used) // _MAX_EXAMPLES]
        self._start, self._stop, self._labels = start[used], stop[used], labels[used]
        now, times = examples.times[used], log.timeline.times
        timing = [now - times[self._stop - 1], self._stop - self._start, now - times[self._start]]
        self._timing = with_steps(to_ranks(np.column_stack([*timing, now])))

    def find_problem(self, column: str, with_extremes: bool) -> Problem | None:
        if len(self._labels) < 2 * MIN_USERS:
            return None
        timeline, end = self._log.timeline[self._visits], self._coverage.end
        users, times = timeline.groups, timeline.times
        longest_delay = _LONGEST_DELAY if self._coverage.has_dates else (end - times[0]) / 2
        for is_marked in self._marks(column, with_extremes):
            is_marked_visit = is_marked[self._visits]
            for gain, share, deviance in self._tiers:
                row = find_vanishing(is_marked_visit, times, share, deviance)
                if row is None or len(np.unique(users[row:])) < MIN_USERS / 2:
                    continue
                if end - times[row] > longest_delay:
                    break  # It has ended for good, as a product or a rule does.
                if self._predicts(is_marked, gain):
                    return self._describe(column, is_marked_visit, row)
        return None

    def _marks(self, column: str, with_extremes: bool) -> Iterator[np.ndarray]:
        """Yields masks of the rows that have some kind of value."""
        yield self._log.table[column].is_valid().to_numpy()
        categories = self._log.categories(column)
        is_text = pa.types.is_string(self._log.table[column].type)
        if is_text or categories.count <= MAX_LABELS:
            yield from (categories.codes == code for code in frequent_codes(categories))
        else:
            numbers = self._log.numbers(column)
            yield from (np.sign(numbers) == sign for sign in (-1, 0, 1))
            if with_extremes:
                low, high = np.nanquantile(numbers, [0.05, 0.95])
                yield from (numbers < low, numbers > high)

    def _predicts(self, is_marked: np.ndarray, gain: float) -> bool:
        """Says whether the mark tells more of a label than the times of the rows do."""
        marks_so_far, stop = np.r_[0, np.cumsum(is_marked)], self._stop
        features = []
        for start in (self._start, np.maximum(stop - 3, self._start), stop - 1):
            marks = marks_so_far[stop] - marks_so_far[start]
            features += [marks / (stop - start), marks > 0, marks == stop - start]
        return bool(
            added_fit(self._labels, self._timing, np.transpose(features)).reaches(gain).any()
        )

    def _describe(self, column: str, is_marked: np.ndarray, row: int) -> Problem:
        since = format_time(
            float(self._log.timeline.times[self._visits[row]]), self._coverage.has_dates
        )
        return Problem(
            "leakage",
            f"{column!r} seems to be written after its row is logged, and so to leak the label: a "
            f"kind of value that predicts it is in {is_marked[:row].mean():.0%} of the older rows, "
            f"but in only {is_marked[row:].mean():.0%} of those since {since.partition(' ')[0]}.",
            column,
            declaration=f"features.known_in_advance: [{column}]",
            advice=f"If it is written later, set features.exclude: [{column}].",
        )
