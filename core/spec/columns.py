"""The `features` and `targets` sections."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, PositiveInt, model_validator

from .evaluation import Task
from .section import ClassPath, Column, Columns, OneOrMore, Options, Section

Kind = Literal["numeric", "binary", "categorical"]
Transform = Literal["zscore", "minmax", "robust", "quantile", "signed_log", "clip", "none"]
Chain = Annotated[list[Transform], OneOrMore]


class Features(Section):
    numeric: Columns | None = Field(
        None, description="Numbers and dates. Once any list is given, only listed columns are used."
    )
    binary: Columns | None = Field(None, description="Columns with two values.")
    categorical: Columns | None = Field(None, description="Columns whose values are labels.")
    exclude: Columns = Field([], description="Columns to leave out.")
    transform: Chain = Field(["zscore"], description="For numeric features: one, or a chain.")
    transforms: dict[Column, Chain] = Field({}, description="By column, instead of `transform`.")
    calendar: Columns | None = Field(
        None, description="Features that also give calendar parts. By default, all dates."
    )
    min_count: PositiveInt = Field(
        3, description="A category in fewer training rows than this shares the unknown slot."
    )
    max_categories: PositiveInt = Field(
        10_000, description="The most categories kept for a column, commonest first."
    )

    def listed(self) -> dict[Kind, list[str]] | None:
        """The columns by kind, or None when they are to be inferred."""
        lists = {kind: getattr(self, kind) or [] for kind in get_args(Kind)}
        return lists if any(lists.values()) else None


class Target(Section):
    column: Column = Field(description="The column to predict.")
    task: Task = Field(description="The kind of prediction.")
    positive: str | None = Field(
        None, description="The positive label of a binary target, if not 1, true or yes."
    )

    given: Column | None = Field(
        None,
        description="An earlier binary target. This one is trained where that is positive, and "
        "their chances are multiplied.",
    )
    weight: float = Field(1.0, gt=0, description="This target's weight in the loss.")
    loss: ClassPath | None = Field(None, description="Your own loss, as `package.module:Class`.")
    loss_options: Options = Field({}, description="Keyword arguments for that class.")

    @model_validator(mode="after")
    def _settings_suit_the_task(self) -> Self:
        for key in ("positive", "given"):
            if getattr(self, key) is not None and self.task != "binary":
                raise ValueError(f"`{key}` applies only to task: binary. Remove it.")
        return self
