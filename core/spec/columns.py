"""The `features` and `targets` sections say which columns the model reads and predicts."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Literal, Self, get_args

from pydantic import Field, PositiveInt, field_validator, model_validator

from .durations import Duration
from .history import Label
from .section import ClassPath, Column, Columns, OneOrMore, Options, Section

if TYPE_CHECKING:
    from ..tasks import Task

Kind = Literal["numeric", "binary", "categorical"]
Link = Literal["identity", "log"]
Transform = Literal["zscore", "minmax", "robust", "quantile", "signed_log", "clip", "none"]
Chain = Annotated[list[Transform], OneOrMore]


class Features(Section):
    """These settings choose the input columns and how they are preprocessed."""

    numeric: Columns | None = Field(
        None,
        description="The columns to use as numeric features, including dates. If any of "
        "`numeric`, `binary` and `categorical` is set, only the listed columns are "
        "used. Otherwise the features are inferred.",
    )
    binary: Columns | None = Field(
        None, description="The columns to use as binary features. Each has two values."
    )
    categorical: Columns | None = Field(
        None, description="The columns to use as categorical features."
    )
    exclude: Columns = Field([], description="The columns that are never used as features.")
    known_in_advance: Columns = Field(
        [],
        description="The columns whose values really were known at their rows' times. They are "
        "not checked for leaks, and their dates may lie ahead.",
    )
    transform: Chain = Field(
        ["zscore"],
        description="The transform to apply to numeric features, or a list of transforms to apply "
        "in order.",
    )
    transforms: dict[Column, Chain] = Field(
        {},
        description="The transforms of single columns, by column name. They replace `transform` "
        "for those columns.",
    )
    calendar: Columns | None = Field(
        None,
        description="The numeric features from which calendar features are also derived. By "
        "default, these are all the date columns.",
    )
    min_count: PositiveInt = Field(
        3,
        description="A category that appears in fewer training rows than this is treated as "
        "unknown. A category also needs three training users. Two are enough if this is below 3, "
        "or with under 30 training users.",
    )
    max_categories: PositiveInt = Field(
        10_000,
        description="The largest vocabulary of a categorical feature. The most frequent "
        "categories are kept.",
    )

    def listed(self) -> dict[Kind, list[str]] | None:
        """Returns the listed columns by kind, or None if the features are to be inferred."""
        columns_by_kind = {kind: getattr(self, kind) or [] for kind in get_args(Kind)}
        return columns_by_kind if any(columns_by_kind.values()) else None


class Target(Section):
    """A target is a column that the model predicts."""

    column: Column = Field(description="The column to predict.")
    task: str = Field(
        description="The kind of prediction to make: `regression`, `binary`, `multiclass`, "
        "`time_to_event` or `items`."
    )
    label: Label | None = Field(
        None,
        description="How to compute the label from the log at each of the `cutoffs`. `column` is "
        "then the name that the label gets.",
    )
    positive: str | None = Field(
        None,
        description="The positive label of a binary target. Set it if that label is not 1, true "
        "or yes.",
    )
    observed: Column | None = Field(
        None,
        description="The column that is true where the event of a `time_to_event` target happened "
        "at that time, and false where the time is censored.",
    )
    times: Annotated[list[Duration], OneOrMore] | None = Field(
        None,
        description="The times by which `predict` gives the probability of the event, such as "
        "`[30d, 90d]`. By default there are three. In a table, the last one is also the horizon.",
    )
    k: int | None = Field(
        None,
        ge=1,
        le=1000,
        description="How many items an `items` target lists, and is judged on. The default is 10.",
    )
    given: Column | None = Field(
        None,
        description="A binary target, listed earlier, that this one is conditional on. This "
        "target is trained on the rows where that one is positive, and the two "
        "probabilities are multiplied.",
    )
    interval: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Also predict a range that holds this share of a regression target's labels, "
        "such as 0.9. `predict` then adds `TARGET_low` and `TARGET_high`.",
    )
    link: Link | None = Field(
        None,
        description="With `log`, a regression model learns the logarithm of the mean, which suits "
        "spend and counts. By default, a skewed target with few or no negative values gets `log`, "
        "unless the model or the loss is a class of your own.",
    )
    weight: float = Field(1.0, gt=0, description="The weight of this target in the training loss.")
    loss: ClassPath | None = Field(
        None, description="Your own loss class for this target, as `package.module:Class`."
    )
    loss_options: Options = Field({}, description="Keyword arguments for the `loss` class.")

    @property
    def task_class(self) -> type["Task"]:
        return _tasks()[self.task]

    @property
    def columns(self) -> list[str]:
        """The label is read from these columns."""
        return [self.column, *self.task_class.other_columns(self)]

    def is_among(self, targets: "list[Target]") -> bool:
        """Says whether one of them has this name and label, however it is learned."""
        labels = [target.label for target in targets if target.column == self.column]
        if self.label is None:
            return None in labels
        return any(label and label.means_the_same(self.label) for label in labels)

    @field_validator("task")
    @classmethod
    def _check_task(cls, task: str) -> str:
        if task not in _tasks():
            raise ValueError(f"there is no task {task!r}. Use one of {', '.join(_tasks())}.")
        return task

    @model_validator(mode="after")
    def _check_settings_suit_task(self) -> Self:
        for key in type(self).model_fields:
            tasks = tasks_with_setting(key)
            if tasks and self.task not in tasks and getattr(self, key) is not None:
                raise ValueError(f"`{key}` applies only to task: {' or '.join(tasks)}. Remove it.")
        if self.link == "log" and self.loss:
            raise ValueError("link: log has a loss of its own. Remove either `link` or `loss`.")
        tasks = tasks_with_setting("yes_or_no")
        if self.label and self.label.is_yes_or_no and self.task not in tasks:
            raise ValueError(
                f"aggregate: {self.label.aggregate} gives 0 or 1. Use task: {' or '.join(tasks)}."
            )
        tasks = tasks_with_setting("first")
        if self.label and self.label.aggregate == "first" and self.task not in tasks:
            raise ValueError(
                f"aggregate: first gives a censored time. Use task: {' or '.join(tasks)}."
            )
        tasks = tasks_with_setting("lists_items")
        if self.label and self.label.lists_items and self.task not in tasks:
            raise ValueError(f"aggregate: items gives a list. Use task: {' or '.join(tasks)}.")
        self.task_class.check_target(self)
        return self


def _tasks() -> Mapping[str, type["Task"]]:
    from ..tasks import TASKS  # Tasks are fitted from a `Target`, so they import this module.

    return TASKS


def tasks_with_setting(setting: str) -> list[str]:
    return [name for name, task in _tasks().items() if setting in task.SETTINGS]


def metric_names(tasks: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """Maps each name that a spec can use for a metric to its target column and metric.

    A name is `TARGET/METRIC`, or `METRIC` alone for the first target that has that metric.
    """
    names: dict[str, tuple[str, str]] = {}
    for column, task in tasks.items():
        for name, metric in _tasks()[task].METRICS.items():
            if metric.selectable:
                names.setdefault(name, (column, name))
                names[f"{column}/{name}"] = column, name
    return names


def default_monitor(tasks: Mapping[str, str]) -> str:
    """Only the loss speaks for several targets at once."""
    first, *others = tasks.values()
    return "loss" if others else _tasks()[first].MONITOR
