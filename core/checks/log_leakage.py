"""Finds columns whose values were written after the fact, which the rule of time cannot see.

A table that describes users as of today mirrors the log's later rows, and is left out. A column
that is filled in later predicts at old cut-offs and looks different at the log's end, which stops
the run.
"""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ..examples.coverage import Coverage
from ..examples.definitions import MAIN, TableColumns
from ..examples.events import Categories, Events, Timeline, keep, sort_events
from ..examples.kinds import example_kind
from ..examples.labels import Spans
from ..examples.period import DAY
from ..examples.tables import TableScan
from ..formatting import format_time
from ..io.column_types.cells import Cells, as_numbers
from ..io.column_types.type_inference import Column
from ..io.hashing import hash_rows
from ..spec import Spec
from ..spec.history import Attributes
from .findings import Problem
from .log_values import find_vanishing, one_row_per_visit

_MIN_USERS = 40
_MAX_USERS = 5000
_MAX_EXAMPLES = 20_000
_MAX_NUMBER_COLUMNS = 6
_MAX_LABELS = 8
#: A table may be older than the log, so it is compared with these shares of the log's rows.
_SNAPSHOT_SHARES = (1.0, 0.85, 0.7, 0.55)
#: The rows from this share of a snapshot's on are the "later" ones. They add little to what is
#: known of a lasting trait, such as how often a user buys, and much to what is known of a total.
_EARLIER_SHARE = 0.75
_MIN_GAIN_OF_MIRROR = 0.4
_MIN_GAIN_OF_COPY = 0.6
_MIN_FIT_OF_COPY = 0.8
_MIN_RISE_OF_FIT = 0.2
_MIN_SQUARES_OF_COPY = 8  # A flag on which only a user or two differ proves nothing.
#: A mark that predicts better needs less evidence that it is rarer at the end. Each tier has the
#: gain in prediction, and the mark's largest share of its usual rate and smallest deviance.
_SUSPICIOUS = [(0.05, 0.4, 20), (0.08, 0.4, 12), (0.3, 0.4, 8), (0.2, 0.7, 20)]
_SUSPICIOUS_IN_OWN_ROW = [(0.5, 0.4, 20)]
_MIN_USERS_WITH_VALUE = 10
_LONGEST_DELAY = 200 * DAY
_MIN_F_STATISTIC = 5
_MAX_SHARE_OF_FUTURE_DATES = 0.01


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
            name: _testable_columns(spec, scans[name].sample, keys[name]) for name in scans
        }
        self._varying = {
            name: [column for column in tested if _varies_within_users(training_rows[name], column)]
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
            _LogSummaries(self._rows[name], self._varying[name], self._scans[name].coverage)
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
            mirrors = _joined_mirrors(spec, rows, keys, columns, coverage)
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


def find_joined_leaks(
    spec: Spec, rows: Events, columns: Mapping[str, Column], coverage: Coverage
) -> Iterator[Problem]:
    """Tests the joined columns of a table whose rows are the examples."""
    keys = TableColumns(user=spec.data.user, time=spec.data.time)
    findings = dict.fromkeys(
        _joined_mirrors(spec, rows, keys, columns, coverage),
        "mirrors rows that came after the examples, as a total or a status of today does",
    )
    for column in _testable_columns(spec, rows, keys) if coverage.has_dates else []:
        if columns[column].joined_on and pa.types.is_timestamp(rows.table[column].type):
            share = np.mean(rows.numbers(column) > rows.timeline.times)
            if share > _MAX_SHARE_OF_FUTURE_DATES:
                findings[column] = f"has a date after the row's own time in {share:.0%} of the rows"
    for column, finding in findings.items():
        if column not in spec.target_columns:
            yield Problem(
                "leakage",
                f"The joined column {column!r} {finding}, so it would leak the label.",
                column,
                declaration=f"features.known_in_advance: [{column}]",
                advice=f"If it is written later, set features.exclude: [{column}].",
            )


def _joined_mirrors(
    spec: Spec, rows: Events, keys: TableColumns, columns: Mapping[str, Column], coverage: Coverage
) -> Iterator[str]:
    """Tests each joined column as an attribute of its key, against the rows with that key."""
    tested = _testable_columns(spec, rows, keys)
    keys_by_column = {name: tuple(columns[name].joined_on) for name in tested}
    for key in dict.fromkeys(filter(None, keys_by_column.values())):
        names = [name for name in key if name in rows.table.schema.names]
        if not names or not len(rows):
            continue
        groups = pd.factorize(hash_rows(rows.table, names))[0]
        by_key = sort_events(rows.table, groups, rows.timeline.times)
        varying = [name for name in tested if _varies_within_users(by_key, name)]
        summaries = _LogSummaries(by_key, varying, coverage)
        for name in tested:
            is_tested = keys_by_column[name] == key and name not in varying
            if is_tested and summaries.are_mirrored_by(by_key, name):
                yield name


def _testable_columns(spec: Spec, rows: Events, keys: TableColumns) -> list[str]:
    skipped = {keys.user, keys.time, *spec.features.known_in_advance}
    fields = [field for field in rows.table.schema if field.name not in skipped]
    return [field.name for field in fields if not pa.types.is_nested(field.type)]


def _example_labels(spec: Spec, examples: Events, log: Events, coverage: Coverage) -> np.ndarray:
    columns = []
    for target in spec.targets:
        if target.label:
            cells = Spans(target.label, log, examples.timeline, coverage).aggregate()
        else:
            cells = examples.table[target.column]
        columns.append(_as_columns(cells, with_missing=False))
    return np.hstack(columns)


def _has_future_dates(attributes: Events, column: str, examples: Events) -> bool:
    if not pa.types.is_timestamp(attributes.table[column].type) or not len(attributes):
        return False
    users, times = examples.timeline.groups, examples.timeline.times
    rows = attributes.timeline.rows_before(users, times) - 1
    is_own = (rows >= 0) & (attributes.timeline.groups[rows] == users)
    return bool(
        np.mean(is_own & (attributes.numbers(column)[rows] > times)) > _MAX_SHARE_OF_FUTURE_DATES
    )


class _Gain(NamedTuple):
    """Says how much of the variance that was left unexplained some more features explain."""

    share: np.ndarray
    is_significant: np.ndarray

    def reaches(self, share: float) -> np.ndarray:
        return (self.share >= share) & self.is_significant


def _gain(y: np.ndarray, known: np.ndarray, added: np.ndarray) -> _Gain:
    """Compares two least-squares fits for each column of `y`, by partial R² and an F-test."""

    def fit(features: np.ndarray) -> tuple[np.ndarray, int]:
        features = np.c_[np.ones(len(y)), features]
        weights, _, rank, _ = np.linalg.lstsq(features, y, rcond=1e-8)
        return ((y - features @ weights) ** 2).sum(0), max(len(y) - int(rank), 1)

    (before, df_before), (after, df_after) = fit(known), fit(np.c_[known, added])
    floor = 1e-3 * y.var(0) * len(y) + 1e-12  # What is explained already cannot be a leak.
    share = 1 - ((after + floor) / df_after) / ((before + floor) / df_before)
    f_statistic = (before - after) / max(df_before - df_after, 1) / ((after + floor) / df_after)
    return _Gain(share, (f_statistic >= _MIN_F_STATISTIC) & (df_after >= _MIN_USERS / 2))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Returns each column's percentiles, with the middle one for a missing value."""
    return pd.DataFrame(values).rank(pct=True).fillna(0.5).to_numpy()


def _with_steps(ranks: np.ndarray) -> np.ndarray:
    """Adds a step at each fifth, so that a linear fit can follow a threshold."""
    return np.hstack([ranks, *(ranks > level for level in (0.2, 0.4, 0.6, 0.8))])


def _frequent_codes(categories: Categories) -> np.ndarray:
    counts = np.bincount(categories.codes)
    codes = np.argsort(-counts, kind="stable")[:_MAX_LABELS]
    return codes[counts[codes] > 0]


def _as_columns(cells: Cells, with_missing: bool = True) -> np.ndarray:
    """Returns ranks or one-hot labels, for a linear fit."""
    if pa.types.is_string(cells.type):
        categories = Categories(cells, np.zeros(len(cells)), is_flag=False, match_case=False)
        codes = [code for code in _frequent_codes(categories) if code or with_missing]
        columns = (categories.codes[:, None] == codes).astype(np.float64)
    else:
        numbers = as_numbers(cells).astype(np.float64)
        columns = np.c_[_ranks(numbers), np.isnan(numbers)] if with_missing else _ranks(numbers)
    # Any fit can single out a user or two.
    return columns[:, (columns != np.median(columns, axis=0)).sum(0) >= _MIN_USERS_WITH_VALUE]


def _varies_within_users(table: Events, column: str) -> bool:
    groups, codes = table.timeline.groups, table.categories(column).codes
    is_same_user = groups[1:] == groups[:-1]
    changing_users = np.unique(groups[1:][is_same_user & (codes[1:] != codes[:-1])])
    return len(changing_users) > 0.02 * len(np.unique(groups[1:][is_same_user]))


def _value_of_each_user(
    table: Events, column: str, users: np.ndarray, time: float
) -> tuple[Cells, np.ndarray]:
    """Returns the values that an example at the time sees, and a mask of the users they are for.

    In a dated table, having no row yet is itself a fact of that time, and so is not tested.
    """
    first = table.timeline.rows_before(users, -np.inf)
    has_row = table.timeline.rows_before(users, np.nextafter(time, np.inf)) > first
    is_tested = has_row | (len(table) > 0 and table.timeline.times[0] == -np.inf)
    return table.table[column].take(pa.array(first, mask=~has_row)).filter(is_tested), is_tested


class _LogSummaries:
    """Sums up each user's rows as a customers table would have, at several times."""

    def __init__(self, log: Events, columns: list[str], coverage: Coverage) -> None:
        log = keep(log, log.timeline.times <= coverage.end)
        self._users = np.unique(log.timeline.groups)[:_MAX_USERS]
        self._log = log = log.of_users(0, self._users[-1]) if len(log) else log
        numbers = [name for name in columns if not pa.types.is_string(log.table[name].type)]
        values = [log.numbers(name) for name in numbers[:_MAX_NUMBER_COLUMNS]]
        labels = [name for name in columns if name not in numbers]
        is_new_time = np.zeros(len(log), bool)
        is_new_time[log.timeline.first_tied_row(np.arange(len(log)))] = True
        summaries = [(log.timeline.times, ["max", "size", "min"]), (is_new_time, ["sum"])]
        summaries += [(column, ["sum", "mean", "last", "max"]) for column in values]
        for one, other in combinations(values[:3], 2):  # such as quantity times price
            summaries.append((one * other, ["sum"]))
        for name in labels[:_MAX_NUMBER_COLUMNS]:
            summaries.append((log.categories(name).codes, ["last"]))
        self._rows = pd.DataFrame(dict(enumerate(column for column, _ in summaries)), copy=False)
        self._aggregates = dict(enumerate(names for _, names in summaries))
        self._cache: dict[float, pd.DataFrame] = {}

    def _up_to(self, share: float) -> pd.DataFrame:
        """Returns a row for each user who has one among this share of the log's oldest rows."""
        if share not in self._cache:
            times, groups = self._log.timeline.times, self._log.timeline.groups
            is_past = times <= np.quantile(times, share)
            by_user = self._rows.loc[is_past].groupby(groups[is_past])
            self._cache[share] = pd.DataFrame(by_user.agg(self._aggregates))
        return self._cache[share]

    def are_mirrored_by(self, table: Events, column: str) -> bool:
        """Says whether later rows explain a lasting value that the earlier rows do not."""
        if len(self._users) < _MIN_USERS:
            return False
        for share in _SNAPSHOT_SHARES:
            earlier, later = self._up_to(share * _EARLIER_SHARE), self._up_to(share)
            users, time = earlier.index.to_numpy(), float(earlier.to_numpy()[:, 0].max())
            cells, is_tested = _value_of_each_user(table, column, users, time)
            if len(cells) < _MIN_USERS:
                continue
            before, after = earlier.to_numpy()[is_tested], later.loc[users].to_numpy()[is_tested]
            # Later rows say much about a newcomer's lasting traits too, so newcomers are left out.
            settled_by = max(time - (after[:, 0].max() - time), np.median(before[:, 2]))
            is_settled = before[:, 2] <= settled_by
            y, before, after = (
                _as_columns(cells.filter(is_settled)),
                before[is_settled],
                after[is_settled],
            )
            if _is_copy(y, _ranks(before), _ranks(after)) or _is_mirror(y, before, after):
                return True
        return False


def _is_copy(y: np.ndarray, before: np.ndarray, after: np.ndarray) -> bool:
    """Says whether a value is nearly a function of one summary, but only of the later one."""

    def unexplained(ranks: np.ndarray) -> np.ndarray:
        # Users who are neighbours in a summary have equal values of any function of it, be it a
        # total or a tier. Otherwise they differ as much as any two users do.
        steps = [np.diff(y[np.argsort(column, kind="stable")], axis=0) for column in ranks.T]
        return np.min([(step**2).mean(0) for step in steps], axis=0) / (2 * y.var(0))

    then, now = unexplained(before), unexplained(after)
    is_clear = (then - now) * 2 * y.var(0) * len(y) >= _MIN_SQUARES_OF_COPY * np.ptp(y, axis=0) ** 2
    is_copy = (now <= 1 - _MIN_FIT_OF_COPY) & (now <= (1 - _MIN_GAIN_OF_COPY) * then)
    return bool((is_copy & is_clear & (then - now >= _MIN_RISE_OF_FIT)).any())


def _is_mirror(y: np.ndarray, before: np.ndarray, after: np.ndarray) -> bool:
    """Takes summaries that start with the last time, the rows and the first time."""
    now, length = before[:, 0].max(), after[:, 0].max() - before[:, 0].max()
    rate = before[:, 1] / (now - before[:, 2] + length / 10 + 1e-9)
    known = np.c_[_with_steps(_ranks(np.c_[before[:, :2], rate])), _ranks(before[:, 2:]), rate]
    has_come_back = after[:, 1] > before[:, 1]
    added = np.c_[_with_steps(_ranks(after[:, :2])), _ranks(after[:, 3:]), has_come_back]
    return bool(_gain(y, known, added).reaches(_MIN_GAIN_OF_MIRROR).any())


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
        self._timing = _with_steps(_ranks(np.column_stack([*timing, now])))

    def find_problem(self, column: str, with_extremes: bool) -> Problem | None:
        if len(self._labels) < 2 * _MIN_USERS:
            return None
        timeline, end = self._log.timeline[self._visits], self._coverage.end
        users, times = timeline.groups, timeline.times
        longest_delay = _LONGEST_DELAY if self._coverage.has_dates else (end - times[0]) / 2
        for is_marked in self._marks(column, with_extremes):
            is_marked_visit = is_marked[self._visits]
            for gain, share, deviance in self._tiers:
                row = find_vanishing(is_marked_visit, times, share, deviance)
                if row is None or len(np.unique(users[row:])) < _MIN_USERS / 2:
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
        if is_text or categories.count <= _MAX_LABELS:
            yield from (categories.codes == code for code in _frequent_codes(categories))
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
        return bool(_gain(self._labels, self._timing, np.transpose(features)).reaches(gain).any())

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
