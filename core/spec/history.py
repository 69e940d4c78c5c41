"""The `history`, `cutoffs` and `attributes` sections turn event logs into examples."""

from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from .durations import Duration, parse_duration, parse_time
from .section import Column, Columns, OneOrMore, Section
from .shaping import Derive, Filter, Joins
from .source import OptionalSource, PathUnlessSource

LabelAggregate = Literal["none", "any", "count", "sum", "mean", "min", "max", "first", "items"]
_AGGREGATES_OF_A_COLUMN = ("sum", "mean", "min", "max", "items")
_MAX_EVENTS = 4096


def _check_time(text: str) -> str:
    parse_time(text)
    return text


class Label(Section):
    """A label is computed from the user's rows from the cut-off onwards."""

    aggregate: LabelAggregate = Field(
        description="What to compute from the rows: whether there are `none` or `any`, their "
        "`count`, the time to the `first`, the `sum`, `mean`, `min` or `max` of a column, or "
        "the distinct `items` in a column."
    )
    within: Duration = Field(
        description="The length of time that the label covers, such as `90d`. It includes the "
        "cut-off, and not its own end."
    )
    of: Column | None = Field(None, description="The column to aggregate.")
    where: dict[Column, Annotated[list[str], OneOrMore]] = Field(
        {}, description="Use only the rows that have one of these values in each of these columns."
    )
    match_case: bool = Field(
        False,
        description="Whether `where` tells apart values that differ only in case, such as `a` and "
        "`A`.",
    )

    @model_validator(mode="after")
    def _check_column(self) -> Self:
        if self.aggregate in _AGGREGATES_OF_A_COLUMN and not self.of:
            raise ValueError(f"aggregate: {self.aggregate} needs a column. Name it with `of`.")
        if self.aggregate not in _AGGREGATES_OF_A_COLUMN and self.of:
            raise ValueError(f"aggregate: {self.aggregate} counts rows, so remove `of`.")
        return self

    def means_the_same(self, other: "Label") -> bool:
        def meaning(label: Label) -> tuple[object, ...]:
            filters = {column: set(values) for column, values in label.where.items()}
            return (
                label.aggregate,
                parse_duration(label.within),
                label.of,
                filters,
                label.match_case,
            )

        return meaning(self) == meaning(other)

    @property
    def lists_items(self) -> bool:
        return self.aggregate == "items"

    @property
    def number_column(self) -> str | None:
        """Names the column whose numbers are aggregated, if there is one."""
        return None if self.lists_items else self.of

    @property
    def is_yes_or_no(self) -> bool:
        return self.aggregate in ("none", "any")


class Cutoffs(Section):
    """With cut-offs, `data.path` is a log, and each user gives an example at each cut-off."""

    every: Duration = Field(
        description="The time between cut-offs, such as `30d`. They are its multiples since 1970, "
        "or since 0 for plain numbers, so they stay in place as the log grows."
    )
    active: Duration | None = Field(
        None,
        description="Make an example only for users who have a row within this length of time "
        "before the cut-off. By default, any earlier row is enough.",
    )
    newest: PositiveInt | None = Field(
        None,
        description="The number of newest cut-offs on which early stopping and the gate judge a "
        "model. By default, they are those within `split.holdout`, or else a quarter of them.",
    )
    until: Annotated[str, AfterValidator(_check_time)] | None = Field(
        None,
        description="Train as if the log ended at this time, such as `2025-03-01`. By default, it "
        "ends where its rows do.",
    )

    @property
    def active_length(self) -> float:
        return parse_duration(self.active) if self.active else float("inf")


class UserTable(Section):
    """These settings are common to all the other tables that are joined by user."""

    source: OptionalSource = None
    path: PathUnlessSource = Field(
        "", description="The table, given in the same way as `data.path`."
    )
    user: Column | None = Field(
        None, description="The column of user ids, if its name is not that of `data.user`."
    )
    columns: Columns | None = Field(
        None, description="The columns to make features from. By default, all suitable ones."
    )
    exclude: Columns = Field([], description="The columns that no feature is made from.")


class Log(UserTable):
    """A log has any number of rows for a user."""

    time: Column | None = Field(
        None, description="The column that holds each row's time. It is required with `data.time`."
    )
    name: Column | None = Field(
        None,
        description="The prefix of the names of this log's features. By default, it is the name of "
        "the file or the collection.",
    )
    by: Column | None = Field(
        None,
        description="The column that says what a row measures, so that each kind of measurement "
        "gets features of its own. By default it is detected.",
    )
    join: Joins = []
    derive: Derive = {}
    filter: Filter = None

    @property
    def prefix(self) -> str:
        if self.source:
            return self.name or self.source.collection or "log"
        names = [part for part in PurePosixPath(self.path).parts if not set(part) & set("*?[")]
        return self.name or (names[-1].partition(".")[0] if names else "") or "log"


class Attributes(UserTable):
    """An attribute table describes each user, and its columns become features."""

    time: Column | None = Field(
        None,
        description="The column that says when each row became true. An example gets the newest "
        "row before its own time. Without it, a user may have only one row.",
    )


class History(Section):
    """These settings choose the features that are computed from each example's past."""

    spans: Annotated[list[Duration], OneOrMore] | None = Field(
        None,
        description="The lengths of time to aggregate over, such as `[7d, 30d]`, besides the whole "
        "past. By default, they are chosen from the training users' rows.",
    )
    columns: Columns | None = Field(
        None,
        description="The columns of `data.path` to make features from. By default, all suitable "
        "ones.",
    )
    by: Column | None = Field(
        None,
        description="The column of `data.path` that says what a row measures, so that each kind "
        "of measurement gets features of its own. By default it is detected.",
    )
    logs: Annotated[list[Log], OneOrMore] = Field(
        [], description="Other logs to compute features from."
    )
    events: Literal["auto"] | Annotated[int, Field(ge=0, le=_MAX_EVENTS)] = Field(
        "auto",
        description="How many of each user's newest events the model reads, beside the aggregates, "
        "or 0 for the aggregates alone. With `auto`, it reads them where they help.",
    )
    bucket: Duration | None = Field(
        None,
        description="Merge the rows within each such length of time, such as `7d`, into one of "
        "the `events`. By default, each row is an event.",
    )
    max_features: PositiveInt = Field(
        400, description="The largest number of features that are computed from history."
    )
