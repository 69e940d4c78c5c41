"""The keys of the spec, with their defaults and a line of help each."""

import math
import re
from collections import Counter
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, PositiveInt, field_validator, model_validator

from ..errors import nearest
from .cluster import Cluster
from .model import SEQUENCE_MODELS, TABLE_MODELS, Model
from .section import ClassPath, Column, Columns, OneOrMore, Options, Section
from .train import Train
from .window import Window

Task = Literal["regression", "binary", "multiclass"]
Kind = Literal["numeric", "binary", "categorical"]
Transform = Literal["zscore", "minmax", "robust", "quantile", "signed_log", "clip", "none"]
Chain = Annotated[list[Transform], OneOrMore]


class UserLookup(Section):
    path: str = Field(min_length=1, description="A table with the key and the `data.user` column.")
    key: Column = Field(description="The column that both the records and this table have.")


class Samples(Section):
    column: Column = Field(description="The column with each row's object: a path or a URI.")
    dataset: ClassPath = Field(description="Your class that turns the objects into tensors.")
    options: Options = Field({}, description="Keyword arguments for that class.")
    root: str = Field(".", description="Where relative paths start.")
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


class ListedUsers(Section):
    train: Annotated[list[str], OneOrMore] = Field([], description="The ids of training users.")
    val: Annotated[list[str], OneOrMore] = Field([], description="The ids of validation users.")
    test: Annotated[list[str], OneOrMore] = Field([], description="The ids of test users.")


class Split(Section):
    train: float = Field(0.7, gt=0, lt=1, description="The share of users that train the model.")
    val: float = Field(0.15, gt=0, lt=1, description="The share that decides when to stop.")
    test: float = Field(0.15, gt=0, lt=1, description="The share that scores the model.")
    seed: int = Field(1312, description="Seeds the hash that places new users.")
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


class Gate(Section):
    tolerance: float = Field(
        0.02,
        ge=0,
        description="How much higher than the live model's the candidate's loss may plausibly "
        "be, as a share of it.",
    )
    if_incomparable: Literal["reject", "beat_constant"] = Field(
        "reject", description="What to do when the live model cannot score the new data."
    )


class Spec(Section):
    """One retraining job: its data, its model and how to judge it."""

    name: str = Field(description="Names the model in the store and on the cluster.")
    data: Data
    targets: Annotated[list[Target], OneOrMore] = Field(min_length=1)
    features: Features = Field(default_factory=lambda: Features.model_validate({}))
    score: dict[Column, float] = Field(
        {}, description="Weights by target. The weighted sum of their predictions is an output."
    )
    code: str | None = Field(
        None, description="A folder to import your classes from. By default, the spec's own."
    )
    window: Window | None = None
    split: Split = Field(default_factory=lambda: Split.model_validate({}))
    model: Model = Field(default_factory=lambda: Model.model_validate({}))
    train: Train = Field(default_factory=lambda: Train.model_validate({}))
    gate: Gate = Field(default_factory=lambda: Gate.model_validate({}))
    cluster: Cluster = Field(default_factory=lambda: Cluster.model_validate({}))

    @field_validator("name")
    @classmethod
    def _name_is_safe(cls, name: str) -> str:
        if not is_safe_name(name):
            raise ValueError(
                f"{name!r} cannot name a model. Use up to 63 letters, digits, '-', '_' and '.', "
                "starting with a letter or digit."
            )
        return name

    @model_validator(mode="after")
    def _each_column_has_one_role(self) -> Self:
        targets = [target.column for target in self.targets]
        features = [name for names in (self.features.listed() or {}).values() for name in names]
        targets += [self.data.veto] if self.data.veto else []  # it is a part of the labels
        if self.forecasts:
            features = [name for name in features if name not in targets]
        for name, count in Counter([self.data.user, *targets, *features]).items():
            if count == 1:
                continue
            if name == self.data.user:
                problem = "is the user, so it cannot be a feature or a target: test users are new"
            elif name in targets and name in features:
                problem = (
                    "is a target, and as a feature it would give itself away. Only a forecast "
                    "(window.horizon of 1 or more) may see its past"
                )
            else:
                problem = "is listed twice"
            raise ValueError(f"column {name!r} {problem}. List it once.")
        return self

    @model_validator(mode="after")
    def _window_fits(self) -> Self:
        window, model = self.window, self.model.name
        self.model.check_settings_apply(for_windows=window is not None)
        if window is None and model in SEQUENCE_MODELS:
            raise ValueError(f"the model {model} reads windows. Add window: {{length: 30}}.")
        if window and window.predict == "every" and model in TABLE_MODELS:
            raise ValueError(
                f"the model {model} would see later steps. For window.predict: every, use "
                f"{', '.join(SEQUENCE_MODELS)}."
            )
        if window and window.max_gap and not self.data.time:
            raise ValueError("window.max_gap needs a time column. Set data.time.")
        return self

    @model_validator(mode="after")
    def _targets_fit_together(self) -> Self:
        binary: list[str] = []
        for target in self.targets:
            if target.given and target.given not in binary:
                raise ValueError(
                    f"{target.column!r} is given {target.given!r}, which must be a binary target "
                    "listed before it."
                )
            binary += [target.column] * (target.task == "binary")
        if self.data.veto and not binary:
            raise ValueError("data.veto turns binary labels negative, and no target is binary.")
        scalars = [target.column for target in self.targets if target.task != "multiclass"]
        for name in self.score.keys() - set(scalars):
            raise ValueError(
                f"score: {name!r} is not a regression or binary target. {nearest(name, scalars)}"
            )
        if self.data.samples and (self.window or not self.model.is_custom):
            raise ValueError("data.samples needs your own class as model.name, and no window.")
        return self

    def locations(self) -> dict[str, str]:
        """Where the data is, by key."""
        users, samples = self.data.users, self.data.samples
        places = {
            "data.path": self.data.path,
            "data.users.path": users and users.path,
            "data.samples.root": samples and samples.root,
        }
        return {key: place for key, place in places.items() if place}

    def classes(self) -> list[str]:
        """The user's own, as `package.module:Class`."""
        model = self.model.name if self.model.is_custom else None
        dataset = self.data.samples and self.data.samples.dataset
        return list(filter(None, [model, dataset, *(target.loss for target in self.targets)]))

    @property
    def forecasts(self) -> bool:
        return self.window is not None and self.window.horizon > 0

    def without_ids(self) -> Self:
        split = self.split.model_copy(update={"users": ListedUsers.model_validate({})})
        return self.model_copy(update={"split": split})

    def named_columns(self) -> dict[str, str]:
        """Every column that the spec names, with the weightiest key that names it."""
        keys = {
            "data.text": self.data.text,
            "features.transforms": list(self.features.transforms),
            "features.calendar": self.features.calendar or [],
            "features.exclude": self.features.exclude,
            **{f"features.{kind}": names for kind, names in (self.features.listed() or {}).items()},
            "targets": [target.column for target in self.targets],
            "data.samples.column": [self.data.samples and self.data.samples.column],
            "data.weight": [self.data.weight],
            "data.veto": [self.data.veto],
            "data.users.key": [self.data.users and self.data.users.key],
            "data.sequence": [self.data.sequence],
            "data.time": [self.data.time],
            "data.user": [self.data.user],
        }
        return {name: key for key, names in keys.items() for name in names if name}

    def spoken_for(self) -> set[str]:
        """The columns that are not to be inferred as features."""
        mere_settings = ("data.text", "features.transforms", "features.calendar")
        return {name for name, key in self.named_columns().items() if key not in mere_settings}


def is_safe_name(name: str) -> bool:
    """Whether the name can be one part of a path in the store."""
    return re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name) is not None
