"""Checks the values in a log, whose faults the derived features would only show months later."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa

from ..examples.definitions import MAIN
from ..examples.events import Events, Timeline, is_new_value
from ..examples.period import is_within
from ..io.column_types.cells import as_numbers
from ..io.hashing import hash_rows
from ..spec.durations import parse_duration
from .compare import MIN_ROWS, UNIT_FACTOR, USER, Sample, compare
from .findings import Problem
from .logs import TIME, LogSample

_MAX_CYCLES_APART = 12  # of a batch, that are also checked one by one
_MIN_USERS_IN_OTHER_UNITS = 10
_VANISHED_SHARE = 0.4
_MIN_DEVIANCE_OF_VANISHING = 20


class LogValues:
    """Judges one row of each visit, within the span that the model uses."""

    def __init__(self, log: LogSample) -> None:
        self._log, self._spec = log, log.spec
        table, timeline, coverage = log.events.table, log.events.timeline, log.coverage
        rows = one_row_per_visit(timeline)
        times = timeline.times[rows]
        is_used = (times >= max(log.start, coverage.start)) & (times <= coverage.end)
        self._visit_rows = rows[is_used & ~is_within(times, coverage.lost)]
        self._visits = Events(table.take(self._visit_rows), timeline[self._visit_rows])
        self._times = self._visits.timeline.times
        # A date in a log gives no features, and one such as `valid_to` is empty in all new rows.
        fields = [field for field in table.schema if not pa.types.is_timestamp(field.type)]
        self._columns = [field.name for field in fields if field.name not in (USER, TIME)]
        floats = {field.name for field in fields if pa.types.is_floating(field.type)}
        self._numeric = floats | log.summed_columns

    def doubled_rows(self) -> Iterator[Problem]:
        """Finds a period in which every row is there twice. Single repeated rows are normal."""
        if self._log.is_of_attributes or not len(self._times):
            return
        hashes = hash_rows(self._log.events.table, self._log.events.table.column_names)
        _, positions, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        is_doubled = (counts[positions] > 1)[self._visit_rows]
        start, stop = _longest_run(is_doubled)
        usual_share = (is_doubled.sum() - (stop - start) + 1) / (
            len(is_doubled) - (stop - start) + 1
        )
        users = len(np.unique(self._visits.timeline.groups[start:stop]))
        if users >= MIN_ROWS and usual_share**users < 1e-15:
            first, last = map(self._log.format, self._times[[start, stop - 1]])
            text = (
                f"{self._log.title} has every row from {first} to {last} twice, as if loaded again."
            )
            yield Problem("repeats", text, declaration="checks.repeats: off")

    def other_units(
        self, rescaled: Mapping[str, float], new_after: float = -np.inf
    ) -> list[Problem]:
        """`rescaled` says when a column's units last changed. Earlier values are no reference."""
        problems = []
        for column in self._columns:
            if column in self._numeric:
                since = rescaled.get(column, -np.inf)
                problems += self._stretch_in_other_units(column, since, new_after)
        return problems

    def new_rows(self, ends: list[float], rescaled: Mapping[str, float]) -> list[Problem]:
        """Compares the batches between `ends` with the rows up to the first, which have passed."""
        if self._log.is_of_attributes or not len(self._times):
            return []
        first_end = ends[0] if ends else self._log.coverage.end - self._log.cycle
        bounds = np.searchsorted(self._times, [first_end, *ends[1:], np.inf], "right")
        problems = []
        for column in self._columns:
            since = np.searchsorted(self._times, rescaled.get(column, -np.inf), "right")
            if bounds[0] - since >= MIN_ROWS:
                reference = self._sample(column, slice(since, bounds[0]))
                new_problems = [
                    problem
                    for rows in self._batches(bounds)
                    for problem in self._compare(column, reference, rows, "new rows")
                ]
                usual = (
                    self._usual_findings(column, reference, bounds[0]) if new_problems else set()
                )
                problems += [problem for problem in new_problems if problem.check not in usual]
        return problems

    def _usual_findings(self, column: str, reference: Sample, stop: int) -> set[str]:
        """Returns the checks that the weeks before would have failed too, in healthy data."""
        by_cycle = [
            {p.check for p in self._compare(column, reference, slice(first, last), "rows")}
            for first, last in self._cycles_before(stop)
            if last > first
        ]
        # What has failed, and has then passed again, comes and goes with the calendar.
        recoveries = Counter(check for one, other in pairwise(by_cycle) for check in one - other)
        usual = {check for check, count in recoveries.items() if count >= 2}
        # New rows bring new products all the time, and a month or a total always moves on.
        if column not in self._numeric or sum("drift" in checks for checks in by_cycle) >= 2:
            usual.add("drift")
        return usual

    def _cycles_before(self, stop: int) -> Iterator[tuple[int, int]]:
        """Yields the range of rows of each of the last cycles, such as weeks, up to a row."""
        edges = self._times[stop - 1] - self._log.cycle * np.arange(_MAX_CYCLES_APART + 1)[::-1]
        return pairwise(np.searchsorted(self._times, edges, "right"))

    def has_enough_rows_after(self, time: float) -> bool:
        return int(np.count_nonzero(self._times > time)) >= MIN_ROWS

    def _batches(self, bounds: np.ndarray) -> Iterator[slice]:
        """Yields each batch and, if several weeks came at once, the newest of those too."""
        for start, stop in pairwise(bounds):
            if stop - start < MIN_ROWS:
                continue
            for first, last in self._cycles_before(stop):
                if first >= start and MIN_ROWS <= last - first <= (stop - start) * 2 / 3:
                    yield slice(first, last)
            yield slice(start, stop)

    def _sample(self, column: str, rows: slice | np.ndarray, name: str = "rows") -> Sample:
        table = self._visits.table.select([column, USER])
        table = table[rows] if isinstance(rows, slice) else table.take(rows)
        return Sample.of_rows(table, self._numeric, name)

    def _compare(self, column: str, reference: Sample, rows: slice, name: str) -> list[Problem]:
        first, last = map(self._log.format, self._times[[rows.start, rows.stop - 1]])
        of_table = f" of {self._log.name!r}" if self._log.name != MAIN else ""
        sample = self._sample(column, rows, f"{name}{of_table} from {first} to {last}")
        return compare(reference, sample, self._spec.checks)

    def _stretch_in_other_units(self, column: str, since: float, new_after: float) -> list[Problem]:
        """Finds the longest stretch whose values have another size, and compares it to the rest."""
        values = np.abs(as_numbers(self._visits.table[column]).astype(np.float64))
        rows = np.flatnonzero(np.isfinite(values) & (values > 0) & (self._times > since))
        if len(rows) < 3 * MIN_ROWS:
            return []
        sizes = np.log(values[rows])
        # The more that neighbouring values differ, the more it takes to be sure of their median.
        window = max(MIN_ROWS, int((8 * np.median(np.abs(np.diff(sizes)))) ** 2))
        rolling = partial(pd.Series.rolling, window=window, center=True, min_periods=window // 2)
        usual_size, limit = np.median(sizes), np.log(UNIT_FACTOR)
        # A rolling median is slow, and can only be off where half of its window's values are.
        if rolling(pd.Series(np.abs(sizes - usual_size) >= limit)).mean().to_numpy().max() < 0.49:
            return []
        is_off = np.abs(rolling(pd.Series(sizes)).median().to_numpy() - usual_size) >= limit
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

    def vanished_labels(self) -> Iterator[Problem]:
        """A value that a label counts must be in the newest rows too, or the label is wrong."""
        spec = self._spec
        settled = self._times <= self._log.coverage.end - parse_duration(spec.data.label_delay or 0)
        for target in spec.targets if self._log.name == MAIN else []:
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
                        f"rows have nearly vanished since {self._log.format(self._times[row])}.",
                        column,
                        declaration=f"features.known_in_advance: [{column}]",
                        advice="If the value was renamed, list both names in the label's `where`. "
                        "If it is filled in later, set data.label_delay to how long that takes.",
                    )


def one_row_per_visit(timeline: Timeline) -> np.ndarray:
    """Picks one of each user's rows at each time, since the lines of an order are not independent.

    The rows are returned in time order.
    """
    is_new = is_new_value(timeline.groups)
    starts = np.flatnonzero(is_new | (np.diff(timeline.times, prepend=np.nan) != 0))
    rows = starts + np.random.default_rng(0).integers(np.diff(starts, append=len(timeline)))
    # A stable sort of fractions takes several times as long as these two sorts.
    order = np.argsort(timeline.times[rows])
    ranks = is_new_value(timeline.times[rows[order]]).cumsum()
    return np.sort(ranks * len(timeline) + rows[order]) % max(len(timeline), 1)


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


def _longest_run(mask: np.ndarray) -> tuple[int, int]:
    starts, stops = np.flatnonzero(np.diff(np.r_[0, mask, 0])).reshape(-1, 2).T
    longest = np.argmax(stops - starts) if len(starts) else None
    return (0, 0) if longest is None else (int(starts[longest]), int(stops[longest]))
