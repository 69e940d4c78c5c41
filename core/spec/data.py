"""The `data` and `split` sections: which rows there are, and where they go."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from .durations import Duration
from .section import ClassPath, Column, Columns, OneOrMore, Options, Section


class UserLookup(Section):
    path: str = Field(min_length=1, description="A table with the key and the `data.user` column.")
    key: Column = Field(description="The column that both the records and this table have.")


class Samples(Section):
    column: Column = Field(description="The column with each row's object: a path or a URI.")
    dataset: ClassPath = Field(description="Your class that turns the objects into tensors.")
    options: Options = Field({}, description="Keyword arguments for that class.")
    root: str = Field(".", description="The folder that holds all samples.")
    workers: int = Field(2, ge=0, description="The processes that load samples.")


class Data(Section):
    path: str = Field(
        min_length=1,
        description="A file, folder, glob or `s3://` URI. A relative path starts at the spec file.",
    )
    user: Column = Field(description="The column that says whose row it is.")
    time: Column | None = Field(None, description="A number or date that orders a user's rows.")
    sequence: Column | None = Field(None, description="Tells apart several series of one user.")
    users: UserLookup | None = Field(None, description="For records that carry only a key.")
    samples: Samples | None = Field(None, description="For images, arrays and other objects.")
    weight: Column | None = Field(None, description="Each row's weight in the loss.")
    veto: Column | None = Field(None, description="Where it is true, binary labels are negative.")
    lookback: Duration | None = Field(
        None, description="Use only this long a stretch of the newest mature rows, as in `90d`."
    )
    label_delay: Duration | None = Field(
        None, description="Leave out rows this close to the newest: their labels are not final."
    )
    limit: int | None = Field(
        None, ge=3, description="Use a repeatable sample of this many users. Never promotes."
    )
    missing_user: Literal["error", "drop"] = Field(
        "error", description="What to do with rows that have no user. Dropped rows are counted."
    )
    missing: Annotated[list[str], OneOrMore] = Field(
        [], description="More spellings of a missing value, in any column."
    )
    text: Columns = Field([], description="Columns to keep as written, whatever they look like.")
    columns: Columns | None = Field(None, description="Names for files that have no header.")
    delimiter: Literal[",", ";", "|", "tab", "whitespace"] | None = Field(
        None, description="What separates cells. Detected."
    )
    encoding: str | None = Field(
        None, description="For text that is not UTF-8, UTF-16 or Windows-1252, such as `cp1251`."
    )
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark. Detected.")
    date_order: Literal["dmy", "mdy"] | None = Field(
        None, description="Whether 03/04/2025 has the day or the month first. Detected."
    )


class ListedUsers(Section):
    train: Annotated[list[str], OneOrMore] = Field([], description="The ids of training users.")
    val: Annotated[list[str], OneOrMore] = Field([], description="The ids of validation users.")
    test: Annotated[list[str], OneOrMore] = Field([], description="The ids of test users.")


class Split(Section):
    train: float = Field(0.7, gt=0, lt=1, description="The share of users that train the model.")
    val: float = Field(0.15, gt=0, lt=1, description="The share that decides when to stop.")
    test: float = Field(0.15, gt=0, lt=1, description="The share that scores the model.")
    seed: int = Field(1312, description="Seeds the hash that places new users.")
    holdout: Duration | None = Field(
        None, description="Keep this last stretch out of training, and score known users on it."
    )
    users: ListedUsers = Field(
        default_factory=lambda: ListedUsers.model_validate({}),
        description="A split given outright. Unlisted users share the splits that have no list, "
        "or are left out if all have one.",
    )

    def open_shares(self) -> dict[int, float]:
        """By position, the shares of the splits that have no list of users."""
        names = enumerate(("train", "val", "test"))
        return {i: getattr(self, name) for i, name in names if not getattr(self.users, name)}

    @model_validator(mode="after")
    def _shares_sum_to_one(self) -> Self:
        total = self.train + self.val + self.test
        if not math.isclose(total, 1, abs_tol=1e-6):
            raise ValueError(
                f"train {self.train:g}, val {self.val:g} and test {self.test:g} sum to "
                f"{total:g}. Make them sum to 1."
            )
        return self
