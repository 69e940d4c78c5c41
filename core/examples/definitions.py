"""Defines what is derived from the logs. It is fitted on training users and kept in the bundle."""

from collections.abc import Mapping
from functools import cached_property
from typing import Literal, Self, get_args

from pydantic import model_validator

from ..documents import Document, Record, left_out_if_empty
from ..features.parse_options import ColumnOptions
from ..io.shaping.definition import Shaping
from ..spec.durations import parse_duration
from ..spec.history import Label
from .period import Periods
from .views import EVENTS, EVENTS_TITLE

DERIVATION_FILE = "history.json"
#: Among the tables that features come from, this name stands for the one at `data.path`.
MAIN = ""

_OfTimes = Literal["count", "recency", "tenure", "active_days", "gap_mean", "gap_max", "gap_last"]
_OfNumbers = Literal["sum", "mean", "min", "max", "std", "first", "last", "trend"]
_OfCategories = Literal["distinct", "share"]
#: These take a cell of the newest row: as it is, or as the time that has passed since a date.
_OfNewestRow = Literal["newest", "age"]
Aggregate = Literal[_OfTimes, _OfNumbers, _OfCategories, _OfNewestRow]
OF_NUMBERS, OF_CATEGORIES, OF_NEWEST_ROW = map(get_args, (_OfNumbers, _OfCategories, _OfNewestRow))
_GROWING = (*get_args(_OfTimes), "sum", "distinct", "age")
_OF_TYPICAL_VALUES = ("mean", "first", "last", "newest")
_NEED_TWO_ROWS = ("gap_mean", "gap_max", "gap_last", "std", "trend")


def previous_label_column(target: str) -> str:
    """Names the column of the splits that has the label of the span before the cut-off."""
    return f"{target}_previous"


class Span(Record):
    """A span is the last part of an example's past. Without a limit, it is all of the past."""

    duration: float | str | None = None
    rows: int | None = None

    @property
    def length(self) -> float:
        return parse_duration(self.duration) if self.duration else float("inf")

    @property
    def name(self) -> str:
        """Is such as `30d` or `last10`, and is empty for the whole past."""
        if self.rows:
            return f"last{self.rows}"
        if isinstance(self.duration, int | float):
            return f"{self.duration:g}"
        return self.duration or ""


class DerivedFeature(Record):
    """A derived feature is one aggregate of some of the user's rows from before the example."""

    name: str
    table: str = MAIN
    aggregate: Aggregate
    column: str | None = None  # rows in which it is missing are left out
    span: Span = Span()
    category: str | None = None  # the one whose share is taken
    #: Only rows with this value in this column count.
    where: tuple[str, str] | None = None
    #: Only rows that have the example's own value in this column count.
    same: str | None = None
    #: Rows count only after this long, because they hold a label that takes time to settle.
    delay: float = 0
    #: Whether labels that differ only in case are different categories.
    match_case: bool = False
    #: Whether a date after the example's time is missing, as it may not have been known then.
    hides_future: bool = False

    def reads(self, table: str, column: str) -> bool:
        columns = (self.column, self.same, self.where[0] if self.where else None)
        return table == self.table and column in columns

    def is_past_total_of(self, label: Label) -> bool:
        """Says whether the feature adds up in the past what the label adds up in the future."""
        if self.table != MAIN or self.aggregate not in ("sum", "count"):
            return False
        if (self.aggregate, self.column) != (label.aggregate, label.of):
            return False
        if self.where is None:
            return not label.where
        column, value = self.where
        return value.casefold() in map(str.casefold, label.where.get(column, []))

    def named_labels(self) -> list[tuple[str, str]]:
        """Returns the categories that the feature looks for, each with its column."""
        labels = [self.where] if self.where else []
        return [*labels, (self.column, self.category)] if self.column and self.category else labels


class EventSteps(Record):
    """Says which steps of one log an example gets."""

    table: str = MAIN
    length: int  # the newest this many steps are kept
    bucket: float | str | None = None  # the time that a step covers; without it, a step is a row


class EventSequence(EventSteps):
    """Also says what is computed from each step's rows."""

    fields: list[DerivedFeature]  # the first is the time from the step to the example
    #: The oldest time of the log in training. A field of `tenure` counts from there.
    start: float | None = left_out_if_empty(None)
    #: Whether a bucket without a row is a step too, once the user has had a row.
    keeps_empty: bool = left_out_if_empty(False)
    #: Whether a long history loses its oldest steps a block at a time, and not one by one.
    drops_blocks: bool = left_out_if_empty(False)
    #: Whether training leaves the events out of the model, unless they help.
    is_optional: bool = left_out_if_empty(False)

    @property
    def cells(self) -> int:
        return self.length * len(self.fields)

    @property
    def description(self) -> str:
        steps = f"buckets of {_in_words(Span(duration=self.bucket))}" if self.bucket else "rows"
        return f"the newest {self.length} {steps} of {self.table or 'the log'}, in their order"


class TableColumns(Record):
    """Names the columns that place a table's rows."""

    user: str
    time: str | None


class Derivation(Document):
    """The content of `history.json`."""

    FORMAT = 3

    format: int = 3
    tables: dict[str, TableColumns]
    features: list[DerivedFeature]
    events: EventSequence | None = None
    #: Whether times are dates. Lengths of time are then given in days, and else in their own unit.
    has_dates: dict[str, bool]
    #: What each column that the features read was read as in training, by table.
    readings: dict[str, dict[str, ColumnOptions]] = {}
    #: Whether rows with the same time count in the order of their lines, as they did in format 1.
    uses_line_order: bool = False
    #: The periods whose rows are lost. Features are computed as if that time had not passed.
    lost: Periods = []
    #: The number of users of `data.path`, and where it ended, when the features were fitted.
    log_users: int | None = None
    log_end: float | None = None
    #: How the rows of other logs are joined, derived and filtered, by table.
    shapings: dict[str, Shaping] = left_out_if_empty({})

    @model_validator(mode="after")
    def _upgrade(self) -> Self:
        """Format 1 told all spellings apart. That stays wherever its model has learned from it."""
        if self.format == 1:
            self.format, self.uses_line_order = self.FORMAT, True
            named = {(f.table, *label) for f in self.features for label in f.named_labels()}
            folded = [(table, column, label.casefold()) for table, column, label in named]
            for feature in self.features:
                has_twin = any(
                    folded.count((feature.table, column, label.casefold())) > 1
                    for column, label in feature.named_labels()
                )
                feature.match_case = (
                    has_twin or feature.aggregate == "distinct" or feature.same is not None
                )
        return self

    @cached_property
    def feature_names(self) -> set[str]:
        return {feature.name for feature in self.features} | self._event_columns()

    def _event_columns(self) -> set[str]:
        return {EVENTS} if self.events else set()

    @property
    def readers(self) -> list[DerivedFeature]:
        """Lists all that reads the tables: the features, and the fields of the events."""
        return [*self.features, *(self.events.fields if self.events else [])]

    def growing_features(self) -> set[str]:
        """Returns the features whose range grows with time, however sound the data is."""
        return {
            feature.name
            for feature in self.features
            if feature.aggregate in _GROWING and not feature.span.name
        }

    def unbounded_features(self) -> set[str]:
        """Returns the features that a busy season or an older log takes out of their range."""
        return {
            feature.name
            for feature in self.features
            if feature.aggregate not in _OF_TYPICAL_VALUES or feature.span.duration
        }

    def history_features(self) -> set[str]:
        """Returns the features that aggregate a log, as opposed to being attributes."""
        aggregates = {f.name for f in self.features if f.aggregate not in OF_NEWEST_ROW}
        return aggregates | self._event_columns()

    def ages(self) -> set[str]:
        return {feature.name for feature in self.features if feature.aggregate == "age"}

    def leaks_through(self, leaking_columns: Mapping[str, list[str]]) -> str | None:
        """Returns one of those columns whose later values a feature can see."""
        for table, columns in leaking_columns.items():
            for column in columns:
                if any(f.reads(table, column) and not f.hides_future for f in self.readers):
                    return column
        return None

    def activity_features(self) -> set[str]:
        """Returns the features that are missing when a user has too few rows of some kind."""
        return {
            feature.name
            for feature in self.features
            if feature.span.duration
            or feature.same
            or feature.where
            or feature.aggregate in _NEED_TWO_ROWS
        }

    def recency_feature(self) -> str | None:
        """Names the feature that has the time since the user's last row in the main table."""
        for feature in self.features:
            is_of_all_rows = feature.table == MAIN and not feature.where and not feature.same
            if feature.aggregate == "recency" and is_of_all_rows:
                return feature.name
        return None

    def restricted_to(self, names: list[str]) -> "Derivation":
        features = [feature for feature in self.features if feature.name in names]
        fields = {name: getattr(self, name) for name in Derivation.model_fields}
        events = self.events if EVENTS in names else None
        return Derivation.model_validate(fields | {"features": features, "events": events})

    def with_events(self, events: EventSequence | None) -> "Derivation":
        fields = {name: getattr(self, name) for name in Derivation.model_fields}
        return Derivation.model_validate(fields | {"events": events})

    def without_column(self, table: str, column: str) -> "Derivation":
        """Leaves out the features, and the fields of the events, that read a column."""
        names = [feature.name for feature in self.features if not feature.reads(table, column)]
        events = self.events
        if events:
            fields = [field for field in events.fields if not field.reads(table, column)]
            events = events.model_copy(update={"fields": fields})
        return self.restricted_to(names).with_events(events)

    def columns_of(self, table: str) -> list[str]:
        """Returns the columns of a table that the features read."""
        names: list[str | None] = [self.tables[table].user, self.tables[table].time]
        for feature in self.readers:
            if feature.table == table:
                names += [feature.column, feature.same, feature.where[0] if feature.where else None]
            elif table == MAIN:
                names.append(feature.same)
        return [name for name in dict.fromkeys(names) if name]


_PHRASES = {
    "count": "the number of rows",
    "recency": "{unit} since the last row",
    "tenure": "{unit} since the first row",
    "active_days": "the number of different {unit} with a row",
    "gap_mean": "the mean gap in {unit} between active {unit}",
    "gap_max": "the longest gap in {unit} between rows",
    "gap_last": "the latest gap in {unit} between rows",
    "sum": "the sum of {column}",
    "mean": "the mean of {column}",
    "min": "the smallest {column}",
    "max": "the largest {column}",
    "std": "the standard deviation of {column}",
    "first": "the first {column}",
    "last": "the latest {column}",
    "trend": "the rise of a line fitted to {column}",
    "distinct": "the number of different values of {column}",
    "share": "the share of rows whose {column} is {category}",
    "newest": "{column}",
    "age": "days since {column}",
}


def _in_words(span: Span) -> str:
    """Writes `30d` as `30 days`."""
    number, unit = span.name[:-1], {"h": "hour", "d": "day", "w": "week"}.get(span.name[-1])
    if unit is None:
        return span.name
    return f"{number} {unit}" if number == "1" else f"{number} {unit}s"


def describe_features(derivation: Derivation) -> dict[str, str]:
    descriptions = {
        feature.name: _describe(feature, derivation.has_dates[feature.table])
        for feature in derivation.features
    }
    if derivation.events:
        descriptions[EVENTS_TITLE] = derivation.events.description
    return descriptions


def _describe(feature: DerivedFeature, has_dates: bool) -> str:
    unit = "days" if has_dates else "units of time"
    phrase = _PHRASES[feature.aggregate]
    parts = [phrase.format(unit=unit, column=feature.column, category=feature.category)]
    if feature.table != MAIN:
        parts.append(f"in {feature.table}")
    if feature.where:
        parts.append(f"where {feature.where[0]} is {feature.where[1]}")
    if feature.same:
        parts.append(f"where {feature.same} is the same as in the example")
    if feature.span.rows:
        parts.append(f"over the last {feature.span.rows} rows")
    elif feature.span.duration:
        parts.append(f"over the last {_in_words(feature.span)}")
    return " ".join(parts)
