"""Holds a sample of a log, and finds the periods in which its rows are missing."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa

from ..errors import first_few
from ..examples.coverage import Coverage
from ..examples.definitions import MAIN, OF_NUMBERS, Derivation
from ..examples.events import Events, Timeline, is_new_value
from ..examples.kinds import example_kind
from ..examples.labels import counted_rows
from ..examples.tables import InputTable, sample_users, scan
from ..formatting import format_time
from ..spec import Spec
from ..spec.durations import parse_duration
from ..spec.history import Attributes
from .compare import USER
from .findings import Problem
from .gaps import EMPTY_SHARE, Gap, choose_cycle, describe_gap, find_gaps

#: The column of times in a sample of a log.
TIME = " time"


def checked_tables(derivation: Derivation, spec: Spec) -> list[str]:
    """Returns the tables that have times. Labelled rows are checked as a table, not as a log."""
    if not spec.data.time:
        return []
    dated = [name for name, keys in derivation.tables.items() if keys.time]
    return [name for name in dated if name != MAIN or not example_kind(spec).one_per_row]


def sample_table(events: Events, columns: list[str]) -> pa.Table:
    """Returns the form in which the checks take a log's rows. It has numbers for the users' ids."""
    table = events.table.select(columns).append_column(USER, [events.timeline.groups])
    return table.append_column(TIME, [events.timeline.times])


def _visit_weights(timeline: Timeline, step: float) -> np.ndarray:
    """Weighs rows so that a user's day counts 1 on average, and no robot's counts much more."""
    is_new_user = is_new_value(timeline.groups)
    starts = np.flatnonzero(is_new_user | (np.diff(timeline.times // step, prepend=0) != 0))
    if not len(starts):
        return np.zeros(0)
    sizes = np.diff(starts, append=len(timeline))
    capped = np.minimum(sizes, np.quantile(sizes, 0.75))
    return np.repeat(capped / capped.mean() / sizes, sizes)


class LogSample:
    """Holds some users' rows of one log or dated attribute table, with the span that it covers."""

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
        self.title = "The log" if name == MAIN else f"The log {name!r}"
        self.name, self.spec, self._main = name, spec, coverages[MAIN]
        events = Events(rows, Timeline(rows[USER].to_numpy(), rows[TIME].to_numpy()))
        self.events, self._timeline = events, events.timeline
        features = [feature for feature in derivation.readers if feature.table == name]
        #: The columns that features read as numbers.
        self.summed_columns = {f.column or "" for f in features if f.aggregate in OF_NUMBERS}
        # A table's name changes with its path, so it is paired with its settings by position.
        others = [table for table in derivation.tables if table != MAIN]
        settings = dict(zip(others, spec.other_tables().values(), strict=False)).get(name)
        self.is_of_attributes = settings is not None and isinstance(settings[1], Attributes)

    @cached_property
    def _label_spans(self) -> list[float]:
        labels = [target.label for target in self.spec.targets if target.label]
        return [parse_duration(label.within) for label in labels]

    @cached_property
    def start(self) -> float:
        """Older rows give no label. Their faults blur old features, which does no harm."""
        data, main = self.spec.data, self._main
        if self.name != MAIN:
            return main.end - (main.end - main.start) / 4
        if not data.lookback:
            return -np.inf
        delays = [data.label_delay or 0, example_kind(self.spec).spacing]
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
        # A log that ended long before the examples did is as old in training as in scoring.
        if self.is_of_attributes or not self.cycle or self.coverage.end < self.start:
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
        gaps = find_gaps(times, rows, coverage, self.cycle, self.spec.checks)
        return [gap for gap in gaps if gap.before > self.start and gap.after < self._until]

    def _returns(self, timeline: Timeline) -> tuple[np.ndarray, np.ndarray]:
        """Counts rows by time, without first visits: the end of an intake is no loss of rows."""
        step = self.cycle / 7
        returns = timeline[timeline.times > timeline.first_of_group(timeline.times) + step / 2]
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
                    f"{self.title} has few rows of known users from {self.format(gap.after)} to "
                    f"{self.format(gap.before)}, and as many more of new ones. The ids seem to "
                    "have changed."
                )
                problems.append(Problem("ids", text, USER))
        return problems

    def _describe_gap(self, gap: Gap) -> Problem:
        problem = describe_gap(gap, self.title, self.coverage.has_dates)
        share_after = np.mean(self._timeline.times >= gap.before)
        if 0 < share_after < 0.05 and gap.before - gap.after > 8 * self.cycle:
            hint = " Hardly any rows come after it, so they may be misdated."
            return problem._replace(text=problem.text + hint)
        return problem

    def gaps_in_labels(self) -> Iterator[Problem]:
        """A period in which a label's column is broken is a hole to that label alone."""
        for target in self.spec.targets if self.name == MAIN and self.cycle else []:
            label = target.label
            columns = [name for name in (label.of, *label.where) if name] if label else []
            if not label or not columns or not set(columns) <= set(self.events.table.schema.names):
                continue
            is_counted = counted_rows(label, self.events)
            if label.number_column:
                is_counted &= self.events.numbers(label.number_column) != 0
            for gap in self._find_gaps(*self._returns(self._timeline[is_counted])):
                # The checks of new rows see the newest, and `gaps` a hole in all the rows.
                is_closed = gap.before < self.coverage.end
                if gap.share <= EMPTY_SHARE and is_closed and not self._has_fewer_rows(gap):
                    title = f"By its {first_few(columns)}, the label {target.column!r}"
                    yield describe_gap(gap, title, self.coverage.has_dates)

    def format(self, time: float) -> str:
        is_long = self.cycle >= parse_duration("7d")
        text = format_time(time, self.coverage.has_dates)
        return text.partition(" ")[0] if is_long else text


def scan_for_gaps(table: InputTable, spec: Spec) -> LogSample:
    """Reads the main log's users and times, for those who take only labels from it."""
    keys = [name for name in (table.keys.user, table.keys.time) if name]
    sample, coverage, _ = scan(table._replace(columns=keys), sample_users([table]), spec.checks)
    no_features = Derivation(tables={MAIN: table.keys}, features=[], has_dates={})
    return LogSample(MAIN, sample_table(sample, []), {MAIN: coverage}, no_features, spec)
