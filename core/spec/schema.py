"""The whole spec, and the rules that span its sections."""

import re
from collections import Counter
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from ..errors import did_you_mean
from .cluster import Cluster
from .columns import Features, Target
from .data import Data, ListedUsers, Split
from .evaluation import Checks, Evaluate, Gate, Task, metric_names
from .model import SEQUENCE_MODELS, TABLE_MODELS, Model
from .section import Column, OneOrMore, Section
from .serving import Serving
from .train import Train
from .window import Window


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
    checks: Checks = Field(default_factory=lambda: Checks.model_validate({}))
    evaluate: Evaluate = Field(default_factory=lambda: Evaluate.model_validate({}))
    gate: Gate = Field(default_factory=lambda: Gate.model_validate({}))
    serving: Serving = Field(default_factory=lambda: Serving.model_validate({}))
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
        return self

    @model_validator(mode="after")
    def _can_be_judged(self) -> Self:
        for key in self.spans() if not self.data.time else ():
            raise ValueError(f"{key} needs a time column. Set data.time.")
        if self.train.federated and (self.cluster.nodes > 1 or self.cluster.gpus > 1):
            raise ValueError("train.federated uses one process. Ask for one node and one GPU.")
        if self.data.user in self.evaluate.slices:
            raise ValueError("evaluate.slices: reports hold no user ids. Slice by another column.")
        if self.gate.slice_tolerance is not None and not self.evaluate.slices:
            raise ValueError("gate.slice_tolerance has no slices to guard. Set evaluate.slices.")
        known = metric_names(self.tasks)
        for name in self.gate.floors.keys() - known.keys():
            raise ValueError(
                f"gate.floors: there is no metric {name!r}. {did_you_mean(name, known)}"
            )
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
                f"score: {name!r} is not a regression or binary target. {did_you_mean(name, scalars)}"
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
        federated = self.train.federated
        rules = [federated.update, federated.aggregation] if federated else []
        return list(filter(None, [model, dataset, *rules, *(t.loss for t in self.targets)]))

    def spans(self) -> dict[str, float | str]:
        """The lengths of time that are set, by key."""
        spans = {
            "window.max_gap": self.window and self.window.max_gap,
            "data.lookback": self.data.lookback,
            "data.label_delay": self.data.label_delay,
            "split.holdout": self.split.holdout,
        }
        return {key: span for key, span in spans.items() if span}

    @property
    def tasks(self) -> dict[str, Task]:
        return {target.column: target.task for target in self.targets}

    @property
    def forecasts(self) -> bool:
        return self.window is not None and self.window.horizon > 0

    def without_ids(self) -> Self:
        split = self.split.model_copy(update={"users": ListedUsers.model_validate({})})
        return self.model_copy(update={"split": split})

    def named_columns(self) -> dict[str, str]:
        """Every column that the spec names, with the weightiest key that names it."""
        keys = {
            "evaluate.slices": self.evaluate.slices,
            "train.federated.site": [self.train.federated and self.train.federated.site],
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
        mere_settings = (
            "evaluate.slices",
            "train.federated.site",
            "data.text",
            "features.transforms",
            "features.calendar",
        )
        return {name for name, key in self.named_columns().items() if key not in mere_settings}


def is_safe_name(name: str) -> bool:
    """Whether the name can be one part of a path in the store."""
    return re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name) is not None
