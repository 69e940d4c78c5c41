"""The kind of example that is a user at a cut-off, with a label computed from the log."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..formatting import format_time
from ..io.column_types.cells import TICKS_PER_SECOND
from ..io.column_types.number_dates import date_of_number
from ..io.column_types.type_inference import Column
from ..io.users.user_column import WRITTEN_ID
from ..spec import Spec
from ..spec.durations import parse_duration, parse_time
from ..spec.history import Cutoffs
from .coverage import Coverage
from .definitions import TableColumns
from .events import Events, Timeline, concatenated_ranges
from .labels import with_label
from .period import DAY, period_up_to, selects_by_time
from .rows import ExampleTimes, RowsWithHistory

_MAX_CUTOFFS = 5000


class UsersAtCutoffs(RowsWithHistory):
    """`data.path` is a log, and each active user gives an example at each cut-off."""

    one_per_row = False

    def __init__(self, spec: Spec, cutoffs: Cutoffs) -> None:
        super().__init__(spec)
        self._cutoffs = cutoffs
        self.spacing = parse_duration(cutoffs.every)
        self.judged_times = cutoffs.newest
        if cutoffs.active:
            self.eligibility = f"within {cutoffs.active} before"
        self._keys = TableColumns(user=spec.data.user, time=spec.data.time)
        self._labels = {target.column: target.label for target in spec.targets if target.label}
        self._censored = [target.column for target in spec.targets if target.task_class.IS_CENSORED]

    def settings(self) -> list[Any]:
        return [*super().settings(), self._cutoffs.model_dump(exclude={"newest"})]

    def own_columns(self, columns: Iterable[str]) -> list[str]:
        return [name for name in (self._keys.user, self._keys.time) if name]

    def computed_labels(self) -> dict[str, Column]:
        columns = {}
        for target in self.spec.targets:
            if target.label:
                own_type = "number" if target.label.of else "integer"
                own_type = "text" if target.label.lists_items else own_type
                columns[target.column] = Column(name=target.column, type=own_type)
                for name in target.task_class.other_columns(target):
                    columns[name] = Column(name=name, type="number")
        return columns

    def declared_end(self, coverage: Coverage) -> float | None:
        until = self._cutoffs.until
        return time_like_log(until, "cutoffs.until", coverage.has_dates) if until else None

    def place(self, coverage: Coverage) -> ExampleTimes:
        if (end := self.declared_end(coverage)) is not None:
            coverage = coverage.until(end)
        coverage = super().place(coverage).coverage
        spans = [parse_duration(label.within) for label in self._labels.values()]
        cutoffs = _place_cutoffs(self.spec, self.spacing, spans, coverage)
        period = period_up_to(cutoffs[-1], self.spec) if selects_by_time(self.spec) else None
        if self._censored and not self.spec.split.holdout:  # which would keep them from training
            newer = cutoff_times(self.spacing, cutoffs[-1], coverage.end)
            is_covered = coverage.covers(newer, np.full(len(newer), coverage.end))
            cutoffs += newer[is_covered & (newer < coverage.end)].tolist()
            if period:
                period.end = cutoffs[-1]
        return ExampleTimes(
            coverage=coverage,
            period=period,
            cutoffs=cutoffs,
            label_spans=spans,
            has_censored_labels=bool(self._censored),
        )

    def unfinished_span(self, column: str) -> float:
        return parse_duration(self._labels[column].within) if column in self._censored else 0.0

    def for_training(self, log: Events, times: ExampleTimes) -> Events:
        cutoffs = np.array(times.cutoffs)
        return cutoff_examples(self._keys, log, cutoffs, self._cutoffs.active_length)

    def for_scoring(self, log: Events, time: float) -> Events:
        return cutoff_examples(self._keys, log, np.array([time]), self._cutoffs.active_length)

    def add_labels(
        self, examples: Events, log: Events, times: ExampleTimes, hidden_from: float = np.inf
    ) -> pa.Table:
        table, timeline = examples.table, examples.timeline
        log = log.of_users(*timeline.groups[[0, -1]])
        for target in self.spec.targets:
            if target.label:
                table = with_label(table, target, log, timeline, times.coverage, hidden_from)
        return table


def _place_cutoffs(spec: Spec, every: float, spans: list[float], coverage: Coverage) -> list[float]:
    """Returns the cut-offs that have a row before them and a finished label after them."""
    oldest, log_end, has_dates = coverage.start, coverage.end, coverage.has_dates
    last_possible = log_end - min(spans)
    after = oldest
    if spec.data.lookback:
        after = max(after, last_possible // every * every - parse_duration(spec.data.lookback))
    if (last_possible - after) / every > _MAX_CUTOFFS:
        raise InputError(
            f"The log would have {(last_possible - after) / every:,.0f} cut-offs, and the limit is "
            f"{_MAX_CUTOFFS:,}. Lengthen cutoffs.every, or set data.lookback."
        )
    cutoffs = cutoff_times(every, after, last_possible)
    cutoffs = cutoffs[coverage.covers(cutoffs, cutoffs + min(spans))]
    if not coverage.covers(cutoffs, cutoffs + max(spans)).any():
        outside_lost = ", outside checks.lost" if coverage.lost else ""
        raise InputError(
            f"The log runs from {format_time(oldest, has_dates)} to "
            f"{format_time(log_end, has_dates)}, which leaves no cut-off with a row before it and "
            f"a whole label after it{outside_lost}. Shorten the label's `within`, cutoffs.every or "
            "data.label_delay, or add more of the log."
        )
    return cutoffs.tolist()


def cutoff_examples(
    columns: TableColumns, log: Events, cutoffs: np.ndarray, active: float = np.inf
) -> Events:
    """Returns a row for each eligible user at each cut-off, with only the user and the time."""
    assert columns.time
    timeline = examples_at(cutoffs, log.timeline, active)
    id_columns = [name for name in (columns.user, WRITTEN_ID) if name in log.table.schema.names]
    first_rows = log.timeline.rows_before(timeline.groups, -np.inf)
    table = log.table.select(id_columns).take(first_rows)
    times = _as_time_cells(timeline.times, cutoffs, log.table.schema.field(columns.time).type)
    return Events(table.append_column(columns.time, times), timeline)


def _as_time_cells(times: np.ndarray, cutoffs: np.ndarray, log_type: pa.DataType) -> pa.Array:
    """Returns the times in the type of the log's time column, if that can hold the cut-offs."""
    if pa.types.is_timestamp(log_type):
        microseconds = np.round(times * TICKS_PER_SECOND["us"]).astype(np.int64)
        return pa.array(microseconds, pa.timestamp("us", log_type.tz))
    if pa.types.is_integer(log_type) and (cutoffs % 1 == 0).all():
        return pa.array(times.astype(np.int64))
    return pa.array(times)


def cutoff_times(every: float, after: float, up_to: float) -> np.ndarray:
    """Returns the multiples of `every` with `after < time <= up_to`."""
    times = np.arange(math.floor(after / every), math.floor(up_to / every) + 2) * every
    return times[(times > after) & (times <= up_to)]


def examples_at(cutoffs: np.ndarray, log: Timeline, active: float) -> Timeline:
    """Returns each user at each cut-off that comes at most `active` after one of their rows."""
    first_rows = log.group_starts
    last_rows = np.append(first_rows, len(log))[1:] - 1
    first_cutoffs = np.searchsorted(cutoffs, log.times[first_rows], side="right")
    ends = np.searchsorted(cutoffs - active, log.times[last_rows], side="right")
    counts = np.maximum(ends - first_cutoffs, 0)
    positions = concatenated_ranges(first_cutoffs, ends)
    users, times = np.repeat(log.groups[first_rows], counts), cutoffs[positions]
    is_active = log.rows_before(users, times) > log.rows_before(users, times - active)
    return Timeline(users, times, at_cutoffs=True)[is_active]


def time_like_log(text: str, setting: str, has_dates: bool) -> float:
    """Reads a time that the user gave, which must be of the same kind as the log's."""
    try:
        time = parse_time(text)
    except ValueError as error:
        raise InputError(f"{setting}: {error}") from None
    if has_dates and not time.is_date and (date := date_of_number(time.value)) is not None:
        return date
    if time.is_date != has_dates:
        held, example = ("dates", "a date such as 2025-03-01") if has_dates else ("numbers", "one")
        raise InputError(f"{setting} is {text}, but the log's times are {held}. Give {example}.")
    return time.value


def just_after(newest: float, has_dates: bool) -> float:
    """Returns the next day, second or whole number, so that recency counts as at a cut-off."""
    if has_dates and newest % DAY == 0:
        return newest + DAY
    if has_dates or newest % 1 == 0:
        return math.floor(newest) + 1
    return math.nextafter(newest, math.inf)
