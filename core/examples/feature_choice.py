"""Chooses, from training users' rows of one log, its columns' roles, spans and features."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..io.column_names import names_codes
from ..io.column_types.type_inference import Column
from .definitions import MAIN, Aggregate, DerivedFeature, Span
from .events import Events, Timeline

_WHOLE_PAST = [Span()]
_LAST_ROWS = [Span(rows=3), Span(rows=10)]
_NEED_ORDER = ("first", "last", "trend")
_MAX_SHARES = 5  # of one column
_MIN_SHARE = 0.02
#: A label that fewer users have says little about new users, and may be a user's own name.
MIN_USERS_WITH_LABEL = 3

#: A priority, and the aggregates that have it over each of the spans.
_Group = tuple[int, list[Aggregate], list[Span]]


class ColumnRoles(NamedTuple):
    numbers: list[str]
    categories: list[str]
    unused: dict[str, str]  # with the reason


class Proposal(NamedTuple):
    priority: int  # the lowest are kept first
    feature: DerivedFeature


class LogDescription(NamedTuple):
    """Holds what the choice of one log's features depends on."""

    table: str
    sample: Events  # rows of training users
    roles: ColumnRoles
    spans: list[Span]
    has_times: bool
    measurement_column: str | None
    #: The targets of earlier rows, with how long each takes to become known.
    label_delays: dict[str, float]
    #: The columns that declared labels aggregate, and the values that they filter by.
    label_columns: list[str]
    label_filters: list[tuple[str, str]]
    #: The categories that the examples have too.
    example_categories: list[str]
    #: The columns in which, as a label has declared, case tells categories apart.
    case_sensitive: Collection[str] = ()

    def labels(self, column: str, min_share: float) -> list[str]:
        match_case = column in self.case_sensitive
        return frequent_labels(self.sample, column, min_share, MIN_USERS_WITH_LABEL, match_case)


class FeatureProposer:
    def __init__(self, log: LogDescription) -> None:
        self._log = log

    def proposals(self) -> Iterator[Proposal]:
        log = self._log
        yield from self._of_times()
        for column in log.roles.numbers:
            yield from self._of_numbers(column)
        for column in log.roles.categories:
            yield from self._of_categories(column)
        for where in log.label_filters:
            yield from self._of_labelled_rows(where)
        if log.measurement_column:
            yield from self._of_measurements(log.measurement_column)
        for column in log.example_categories:
            yield from self._of_own_category(column)

    def _of_times(self) -> Iterator[Proposal]:
        log = self._log
        yield from self._propose(0, ["count"], _WHOLE_PAST + log.spans)
        if log.has_times:
            yield from self._propose(0, ["recency", "tenure", "gap_mean"], _WHOLE_PAST)
            yield from self._propose(0, ["active_days"], _WHOLE_PAST + log.spans)
            yield from self._propose(1, ["gap_last", "gap_max"], _WHOLE_PAST)

    def _of_numbers(self, column: str) -> Iterator[Proposal]:
        log = self._log
        is_about_label = column in log.label_delays or column in log.label_columns
        # In a long log, these mix different measurements.
        shift = -2 if is_about_label else 3 if log.measurement_column else 0
        groups: list[_Group] = [
            (1, ["mean", "sum", "last"], _WHOLE_PAST),
            (1, ["mean"], _LAST_ROWS),
            (2, ["min", "max", "std", "first", "trend"], _WHOLE_PAST),
            (2, ["mean", "sum"], log.spans),
            (4, ["min", "max", "std", "trend"], log.spans[1::2]),
        ]
        for priority, aggregates, spans in groups:
            yield from self._propose(priority + shift, aggregates, spans, column=column)

    def _of_categories(self, column: str) -> Iterator[Proposal]:
        log = self._log
        shift = -2 if column in log.label_delays else 0
        yield from self._propose(2, ["distinct"], _WHOLE_PAST, column=column)
        yield from self._propose(3, ["distinct"], log.spans, column=column)
        if column == log.measurement_column:
            return
        for label in log.labels(column, _MIN_SHARE)[:_MAX_SHARES]:
            share = {"column": column, "category": label}
            yield from self._propose(2 + shift, ["share"], _WHOLE_PAST, **share)
            yield from self._propose(4 + shift, ["share"], log.spans + _LAST_ROWS[1:], **share)
            if log.has_times:
                yield from self._propose(3, ["recency"], _WHOLE_PAST, where=(column, label))

    def _of_labelled_rows(self, where: tuple[str, str]) -> Iterator[Proposal]:
        """The rows that would have made a label in the past say most about the next label."""
        spans = _WHOLE_PAST + self._log.spans
        yield from self._propose(0, ["recency", "gap_mean"], _WHOLE_PAST, where=where)
        yield from self._propose(0, ["count"], spans, where=where)
        for column in self._log.label_columns:
            yield from self._propose(0, ["sum"], spans, column=column, where=where)

    def _of_measurements(self, by: str) -> Iterator[Proposal]:
        log = self._log
        groups: list[_Group] = [
            (1, ["mean", "last", "min", "max"], _WHOLE_PAST),
            (2, ["first", "std", "trend"], _WHOLE_PAST),
            (2, ["mean"], log.spans[-1:]),
            (4, ["mean"], log.spans[:-1]),
        ]
        for label in log.labels(by, min_share=0):
            where = (by, label)
            yield from self._propose(1, ["count"], _WHOLE_PAST, where=where)
            if log.has_times:
                yield from self._propose(3, ["recency"], _WHOLE_PAST, where=where)
            for column in log.roles.numbers:
                for priority, aggregates, spans in groups:
                    yield from self._propose(
                        priority, aggregates, spans, column=column, where=where
                    )

    def _of_own_category(self, same: str) -> Iterator[Proposal]:
        log = self._log
        yield from self._propose(1, ["count", "recency"], _WHOLE_PAST, same=same)
        for column in log.roles.numbers:
            priority = 0 if column in log.label_delays else 3
            yield from self._propose(
                priority, ["mean", "last"], _WHOLE_PAST, column=column, same=same
            )
        for column in log.roles.categories:
            if column in log.label_delays:
                for label in log.labels(column, _MIN_SHARE)[:_MAX_SHARES]:
                    share = {"column": column, "category": label, "same": same}
                    yield from self._propose(0, ["share"], _WHOLE_PAST, **share)

    def _propose(
        self, priority: int, aggregates: Iterable[Aggregate], spans: list[Span], **fields: Any
    ) -> Iterator[Proposal]:
        log = self._log
        where = fields.get("where")
        columns_read = [fields.get("column"), where[0] if where else None]
        delay = max(log.label_delays.get(column or "", 0) for column in columns_read)
        if not set(log.case_sensitive).isdisjoint(columns_read):
            fields["match_case"] = True
        for aggregate in aggregates:
            for span in spans:
                if not log.has_times and (span.rows or aggregate in _NEED_ORDER):
                    continue
                feature = DerivedFeature(
                    name="", table=log.table, aggregate=aggregate, span=span, delay=delay, **fields
                )
                feature.name = _name_of(feature, log.measurement_column)
                yield Proposal(priority, feature)


def _name_of(feature: DerivedFeature, measurement_column: str | None) -> str:
    """Returns a name such as `amount_sum_30d`, `labs_HR_max` or `rating_mean_same_genre`."""
    parts = [] if feature.table == MAIN else [feature.table]
    column = feature.column
    if feature.where and feature.where[0] == measurement_column:
        parts.append(feature.where[1])
        if column and column.lower() == "value":
            column = None
    elif feature.where:
        parts += feature.where
    parts += [column, feature.category, feature.aggregate, feature.span.name]
    if feature.same:
        parts += ["same", feature.same]
    return "_".join(part for part in parts if part)


_NUMBER_TYPES = ("integer", "number", "flag", "boolean")
_MAX_DISTINCT_SHARE = 0.9  # a category that hardly ever repeats only names its row
_MIN_SERIALS = 50
_MAX_MEASUREMENTS = 200
_MIN_VARIANCE_EXPLAINED = 0.7


def find_roles(
    sample: Events, columns: list[Column], categories: set[str | None], numbers: set[str | None]
) -> ColumnRoles:
    """The spec has already said that the columns in `categories` and `numbers` are such."""
    roles = ColumnRoles([], [], {})
    for column in columns:
        name = column.name
        is_id = column.type == "integer" and (names_codes(name) or _is_serial(sample, name))
        if name in categories:
            roles.categories.append(name)
        elif name in numbers and column.type in _NUMBER_TYPES:
            roles.numbers.append(name)
        elif column.type == "timestamp":
            roles.unused[name] = "a date may have been filled in after its row was logged"
        elif column.type in _NUMBER_TYPES and not is_id:
            roles.numbers.append(name)
        elif column.type not in ("text", "integer"):
            roles.unused[name] = f"it is {column.type}"
        elif sample.categories(name).count > _MAX_DISTINCT_SHARE * len(sample):
            roles.unused[name] = "nearly every row has a value of its own"
        else:
            roles.categories.append(name)
    return roles


def _is_serial(sample: Events, column: str) -> bool:
    """An invoice number rises with time, whatever its column is called."""
    values = sample.numbers(column)
    if (values < 1000).any():
        return False
    steps = np.diff(pd.Series(values).groupby(sample.timeline.times).min().dropna())
    return int((steps > 0).sum()) > max(_MIN_SERIALS, 20 * int((steps < 0).sum()))


def frequent_labels(
    sample: Events, column: str, min_share: float, min_users: int, match_case: bool = False
) -> list[str]:
    """Returns the labels that enough rows and users have, the most frequent first."""
    categories = sample.categories(column, match_case)
    slots = categories.count + 1
    rows = np.bincount(categories.codes, minlength=slots)[1:]
    pairs = pd.unique(sample.timeline.groups.astype(np.int64) * slots + categories.codes)
    users = np.bincount(pairs % slots, minlength=slots)[1:]
    codes = np.flatnonzero((rows >= min_share * len(sample)) & (users >= min_users))
    counts = dict(zip(categories.labels.take(codes).to_pylist(), rows[codes], strict=True))
    return sorted(counts, key=lambda label: (-counts[label], label))


def find_measurement_column(sample: Events, roles: ColumnRoles) -> str | None:
    """Returns the column that says what each row measures, if the log is in long form.

    Such a log has one column of numbers, which is called `value` or whose scale the kind decides.
    """
    named_value = [name for name in roles.numbers if name.lower() == "value"]
    value_columns = named_value or roles.numbers
    if len(value_columns) != 1:
        return None
    explained = {
        name: _variance_explained(sample, name, value_columns[0])
        for name in roles.categories
        if 1 < sample.categories(name).count <= _MAX_MEASUREMENTS
    }
    if not explained:
        return None
    best = max(explained, key=explained.__getitem__)
    return best if named_value or explained[best] > _MIN_VARIANCE_EXPLAINED else None


def _variance_explained(sample: Events, category: str, number: str) -> float:
    """Returns the share of the variance of the numbers' ranks that lies between categories."""
    values = sample.numbers(number)
    has_value = np.isfinite(values)
    values, codes = values[has_value], sample.categories(category).codes[has_value]
    order = np.argsort(values)
    ranks = np.empty_like(order)
    ranks[order] = np.searchsorted(values[order], values[order])  # Searches in order are quick.
    if not ranks.any():
        return 0.0
    means = np.bincount(codes, ranks)[codes] / np.bincount(codes)[codes]
    return float(means.var() / ranks.var())


#: Spans come from a fixed ladder, so that the features keep their names as the log grows.
_DATE_LADDER = [
    "1min",
    "10min",
    "1h",
    "6h",
    "1d",
    "7d",
    "30d",
    "90d",
    "180d",
    "365d",
    "730d",
    "1825d",
]
_NUMBER_LADDER = [float(f"{digit}e{power}") for power in range(-3, 16) for digit in (1, 3)]
_MAX_SPANS = 4
_MAX_RATIO = 100  # of the longest pasts to the shortest span


def span_ladder(has_dates: bool) -> list[Span]:
    return [Span(duration=duration) for duration in (_DATE_LADDER if has_dates else _NUMBER_LADDER)]


def choose_spans(log: Timeline, examples: Timeline, has_dates: bool) -> list[Span]:
    """Returns spans that are neither empty for nearly all examples, nor all of their past."""
    start = log.rows_before(examples.groups, -np.inf)
    stop = log.rows_before(examples.groups, examples.times)
    has_past = stop > start
    if not has_past.any():
        return []
    now = examples.times[has_past]
    longest = np.quantile(now - log.times[start[has_past]], 0.9)
    shortest = max(np.quantile(now - log.times[stop[has_past] - 1], 0.05), longest / _MAX_RATIO)
    spans = [span for span in span_ladder(has_dates) if shortest <= span.length < longest]
    if len(spans) <= _MAX_SPANS:
        return spans
    return [spans[round(position)] for position in np.linspace(0, len(spans) - 1, _MAX_SPANS)]
