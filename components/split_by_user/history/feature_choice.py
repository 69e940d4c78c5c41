"""Lists the features to derive from one log, each with a priority for when there are too many."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from ....core.examples.definitions import MAIN, Aggregate, DerivedFeature, Span
from ....core.examples.events import Events
from .column_roles import ColumnRoles, frequent_labels

_WHOLE_PAST = [Span()]
_LAST_ROWS = [Span(rows=3), Span(rows=10)]
_NEED_ORDER = ("first", "last", "trend")
_MAX_SHARES = 5  # of one column
_MIN_SHARE = 0.02
#: A label that fewer users have says little about new users, and may be a user's own name.
_MIN_USERS_WITH_LABEL = 3

#: A priority, and the aggregates that have it over each of the spans.
_Group = tuple[int, list[Aggregate], list[Span]]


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
        for label in self._labels(column, _MIN_SHARE)[:_MAX_SHARES]:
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
        for label in self._labels(by, min_share=0):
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
                for label in self._labels(column, _MIN_SHARE)[:_MAX_SHARES]:
                    share = {"column": column, "category": label, "same": same}
                    yield from self._propose(0, ["share"], _WHOLE_PAST, **share)

    def _labels(self, column: str, min_share: float) -> list[str]:
        match_case = column in self._log.case_sensitive
        return frequent_labels(
            self._log.sample, column, min_share, _MIN_USERS_WITH_LABEL, match_case
        )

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
