"""The `data` and `split` sections say which rows to read and how to split their users."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from .durations import Duration
from .section import ClassPath, Column, Columns, OneOrMore, Options, Section
from .shaping import Derive, Filter, Joins
from .source import OptionalSource, PathUnlessSource

TimeFormat = Literal[
    "compact",
    "epoch_seconds",
    "epoch_milliseconds",
    "epoch_microseconds",
    "epoch_nanoseconds",
    "number",
]


class UserLookup(Section):
    """A lookup table gives the user of records that hold only a key, such as a session id."""

    source: OptionalSource = None
    path: PathUnlessSource = Field(
        "",
        description="The path of the lookup table, which has the `key` column and the `data.user` "
        "column.",
    )
    key: Column = Field(
        description="The column on which the records are joined to the lookup table."
    )


class Samples(Section):
    """Samples are objects such as images, which the rows refer to and a custom class loads."""

    column: Column = Field(
        description="The column that holds the path or URI of each row's sample."
    )
    dataset: ClassPath = Field(
        description="Your class that loads samples as tensors, as `package.module:Class`."
    )
    options: Options = Field({}, description="Keyword arguments for the `dataset` class.")
    root: str = Field(".", description="The folder that contains all the samples.")
    workers: int = Field(2, ge=0, description="The number of worker processes that load samples.")


class Data(Section):
    """These settings say where the data is, what its special columns are and how to parse it."""

    source: OptionalSource = None
    path: PathUnlessSource = Field(
        "",
        description="The data, as a file, folder, glob or `s3://` URI. A relative path is "
        "relative to the spec file.",
    )
    user: Column = Field(description="The column that holds each row's user id.")
    time: Column | None = Field(
        None, description="The column of numbers or dates that orders each user's rows."
    )
    time_format: TimeFormat | None = Field(
        None,
        description="What numbers in the time column mean: `compact` dates such as 20230131 or "
        "20230131143000, times since 1970 in an `epoch_` unit, or a plain `number`. By default it "
        "is detected.",
    )
    sequence: Column | None = Field(
        None, description="The column that identifies the series, if a user has several."
    )
    users: UserLookup | None = Field(
        None,
        description="A lookup table that gives each record's user, if the records hold only a key.",
    )
    join: Joins = []
    derive: Derive = {}
    filter: Filter = None
    samples: Samples | None = Field(
        None, description="How to load images, arrays or other objects that the rows refer to."
    )
    weight: Column | None = Field(
        None, description="The column that holds each row's weight in the loss."
    )
    veto: Column | None = Field(
        None,
        description="A column that overrides the labels: in rows where it is true, every binary "
        "target is negative.",
    )
    lookback: Duration | None = Field(
        None,
        description="Use only the rows from this last length of time, such as `90d`. It counts "
        "back from the point where `label_delay` begins.",
    )
    label_delay: Duration | None = Field(
        None,
        description="Leave out the rows within this length of time of the newest row, because "
        "their labels are not final yet.",
    )
    limit: int | None = Field(
        None,
        ge=3,
        description="Use only a repeatable sample of this many users. Such a run never promotes "
        "its model.",
    )
    missing_user: Literal["error", "drop"] = Field(
        "error", description="Whether rows without a user are an error, or are dropped and counted."
    )
    missing: Annotated[list[str], OneOrMore] = Field(
        [], description="Extra values to read as missing, in any column."
    )
    text: Columns = Field(
        [], description="The columns to read as text, even if they look like numbers or dates."
    )
    columns: Columns | None = Field(
        None, description="The column names, for files that have no header row."
    )
    delimiter: Literal[",", ";", "|", "tab", "whitespace"] | None = Field(
        None, description="The delimiter between cells in text files. By default it is detected."
    )
    quoting: Literal["standard", "backslash", "none"] | None = Field(
        None,
        description="How text files write a quote inside a cell: doubled as in RFC 4180 "
        "(`standard`), after a `backslash`, or as it is, with no cell quoted (`none`). By default "
        "it is detected.",
    )
    encoding: str | None = Field(
        None,
        description="The encoding of all text files, such as `cp1252`. UTF-8, UTF-16 and UTF-32 "
        "need no setting.",
    )
    decimal: Literal[".", ","] | None = Field(
        None, description="The decimal mark in numbers. By default it is detected."
    )
    date_order: Literal["dmy", "mdy"] | None = Field(
        None,
        description="Whether a date such as 03/04/2025 has the day or the month first. By default "
        "it is detected.",
    )

    def unshaped(self) -> Self:
        return self.model_copy(update={"join": [], "derive": {}, "filter": None})


class ListedUsers(Section):
    """These lists assign users to splits explicitly."""

    train: Annotated[list[str], OneOrMore] = Field(
        [], description="The ids of the users to train on."
    )
    val: Annotated[list[str], OneOrMore] = Field(
        [], description="The ids of the users to validate on."
    )
    test: Annotated[list[str], OneOrMore] = Field(
        [], description="The ids of the users to test on."
    )


class Split(Section):
    """These settings divide the users into training, validation and test splits."""

    train: float = Field(
        0.7, gt=0, lt=1, description="The share of users that the model is trained on."
    )
    val: float = Field(
        0.15,
        gt=0,
        lt=1,
        description="The share of users that are used for validation and early stopping.",
    )
    test: float = Field(
        0.15, gt=0, lt=1, description="The share of users that the trained model is evaluated on."
    )
    seed: int = Field(1312, description="The seed of the hash that assigns new users to splits.")
    folds: int | None = Field(
        None,
        ge=2,
        le=20,
        description="Cross-validate in this many folds by user. Every user is tested once, and the "
        "exported model is the average of the folds' models. `val` is then the share of the "
        "users outside a fold that its model validates on.",
    )
    holdout: Duration | None = Field(
        None,
        description="Keep the rows from this last length of time, such as `14d`, out of training "
        "and validation. The training users are also scored on that period.",
    )
    users: ListedUsers = Field(
        default_factory=lambda: ListedUsers.model_validate({}),
        description="Explicit lists of the users in each split. Unlisted users are divided among "
        "the splits that have no list, or are left out if every split has one.",
    )

    def open_shares(self) -> dict[int, float]:
        """Returns the share of each split that has no list of users, by the split's index."""
        return {
            index: getattr(self, name)
            for index, name in enumerate(("train", "val", "test"))
            if not getattr(self.users, name)
        }

    @model_validator(mode="after")
    def _check_shares_sum_to_one(self) -> Self:
        total = self.train + self.val + self.test
        if not math.isclose(total, 1, abs_tol=1e-6):
            raise ValueError(
                f"train {self.train:g}, val {self.val:g} and test {self.test:g} sum to "
                f"{total:g}. Make them sum to 1."
            )
        return self
