"""Defines the whole spec, and the validation rules that involve several of its sections."""

import re
from collections import Counter
from typing import Annotated, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from ..errors import did_you_mean
from .cluster import Cluster
from .columns import Features, Kind, Target, metric_names, tasks_with_setting
from .combinations import check_combinations
from .data import Data, ListedUsers, Split, UserLookup
from .evaluation import Checks, Evaluate, Gate
from .history import Attributes, Cutoffs, History, Log
from .model import Model
from .operations import FailOn, Mlflow, Notify, Scoring, Serving
from .section import Column, OneOrMore, Section
from .shaping import Join
from .source import EXTRACT_SUFFIX, DataSource
from .train import Train
from .window import Window

# These keys configure a column without giving it a role, so it can still be a feature.
_KEYS_WITHOUT_A_ROLE = (
    "evaluate.slices",
    "train.federated.site",
    "data.text",
    "history.columns",
    "history.by",
    "targets.label",
    "features.transforms",
    "features.calendar",
    "window.known",
)
#: These say where a job runs and what follows it, and change neither its model nor its verdict.
OPERATING_SECTIONS = {"fail_on", "scoring", "notify", "mlflow", "serving", "cluster"}
_KEYS_THAT_MAY_NAME_DERIVED_COLUMNS = ("features.", "evaluate.slices", "data.text")


class Spec(Section):
    """A spec describes one retraining job: its data, its model and how to evaluate it."""

    name: str = Field(description="The model's name in the store and on the cluster.")
    data: Data
    targets: Annotated[list[Target], OneOrMore] = Field(min_length=1)
    features: Features = Field(default_factory=lambda: Features.model_validate({}))
    score: dict[Column, float] = Field(
        {},
        description="A weight for each target to include in a combined score. The weighted sum of "
        "their predictions becomes an extra output of the model. With a list of horizons, name "
        "a target at a horizon, such as `sales_7`.",
    )
    code: str | None = Field(
        None,
        description="The folder that your own classes are imported from. By default, it is the "
        "spec file's folder.",
    )
    window: Window | None = None
    history: History | None = None
    cutoffs: Cutoffs | None = None
    attributes: Annotated[list[Attributes], OneOrMore] = []
    split: Split = Field(default_factory=lambda: Split.model_validate({}))
    model: Model = Field(default_factory=lambda: Model.model_validate({}))
    train: Train = Field(default_factory=lambda: Train.model_validate({}), validate_default=True)
    checks: Checks = Field(default_factory=lambda: Checks.model_validate({}))
    evaluate: Evaluate = Field(default_factory=lambda: Evaluate.model_validate({}))
    gate: Gate = Field(default_factory=lambda: Gate.model_validate({}))
    fail_on: Annotated[list[FailOn], OneOrMore] = Field(
        [],
        description="The outcomes that make a run fail, with exit status 3. Its report is still "
        "stored.",
    )
    scoring: Scoring = Field(default_factory=lambda: Scoring.model_validate({}))
    notify: Notify = Field(default_factory=lambda: Notify.model_validate({}))
    mlflow: Mlflow = Field(default_factory=lambda: Mlflow.model_validate({}))
    serving: Serving = Field(default_factory=lambda: Serving.model_validate({}))
    cluster: Cluster = Field(default_factory=lambda: Cluster.model_validate({}))

    @field_validator("train")
    @classmethod
    def _fit_training_to_cutoffs(cls, train: Train, info: ValidationInfo) -> Train:
        return train.with_defaults_for_cutoffs() if info.data.get("cutoffs") else train

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not is_safe_name(name):
            raise ValueError(
                f"{name!r} cannot name a model. Use up to 63 letters, digits, '-', '_' and '.', "
                "starting with a letter or digit."
            )
        return name

    @model_validator(mode="after")
    def _check_column_roles(self) -> Self:
        label_columns = self.target_columns
        if self.data.veto:
            label_columns.append(self.data.veto)
        features: list[str] = []
        for names in (self.features.listed() or {}).values():
            features += names
        if self.forecasts:  # a forecast may use the past values of its targets
            features = [name for name in features if name not in label_columns]

        for name, count in Counter([self.data.user, *label_columns, *features]).items():
            if count == 1:
                continue
            if name == self.data.user:
                raise ValueError(
                    f"column {name!r} is the user id, so it cannot be a feature or a target: the "
                    "model is tested on users that it has not seen. List it only as data.user."
                )
            if name in label_columns and name in features:
                raise ValueError(
                    f"column {name!r} is a target, so using it as a feature would leak the label. "
                    "Remove it from the features. Only a forecast (window.horizon of 1 or more) "
                    "may use a target's past values."
                )
            raise ValueError(f"column {name!r} is listed twice. List it once.")
        return self

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        check_combinations(self)
        return self

    @model_validator(mode="after")
    def _window_fits(self) -> Self:
        self.model.check_usable_with(self.window)
        return self

    @model_validator(mode="after")
    def _check_durations_have_a_time_column(self) -> Self:
        duration_keys = list(self.spans())
        if duration_keys and not self.data.time:
            raise ValueError(f"{duration_keys[0]} needs a time column. Set data.time.")
        return self

    @model_validator(mode="after")
    def _check_federated_resources(self) -> Self:
        if self.train.federated and (self.cluster.nodes > 1 or self.cluster.gpus > 1):
            raise ValueError(
                "train.federated runs in one process. Set cluster.nodes and cluster.gpus to at "
                "most 1."
            )
        return self

    @model_validator(mode="after")
    def _check_slices_and_floors(self) -> Self:
        if self.data.user in self.evaluate.slices:
            raise ValueError(
                "evaluate.slices cannot include the user column, because reports must not contain "
                "user ids. Slice by another column."
            )
        if self.gate.slice_tolerance is not None and not self.evaluate.slices:
            raise ValueError(
                "gate.slice_tolerance is set, but there are no slices. Set evaluate.slices."
            )
        metrics = metric_names(self.output_tasks)
        for name in self.gate.floors:
            if name not in metrics:
                raise ValueError(
                    f"gate.floors: there is no metric {name!r}. {did_you_mean(name, metrics)}"
                )
        return self

    @model_validator(mode="after")
    def _check_references_to_targets(self) -> Self:
        binary_targets: list[str] = []
        for target in self.targets:
            if target.given and target.given not in binary_targets:
                raise ValueError(
                    f"the target {target.column!r} has `given: {target.given}`, but `given` must "
                    "name a binary target that is listed before it."
                )
            if "given" in target.task_class.SETTINGS:
                binary_targets.append(target.column)
        if self.data.veto and not self._targets_with_setting("veto"):
            raise ValueError(
                "data.veto applies only to binary targets, and there are none. Remove it."
            )
        scalar_targets = self._targets_with_setting("score")
        outputs = self.output_targets.items()
        scalar_targets = [name for name, target in outputs if target.column in scalar_targets]
        for name in self.score:
            if name not in scalar_targets:
                raise ValueError(
                    f"score: {name!r} is not a {' or '.join(tasks_with_setting('score'))} target. "
                    f"{did_you_mean(name, scalar_targets)}"
                )
        return self

    @model_validator(mode="after")
    def _check_samples_have_a_custom_model(self) -> Self:
        if self.data.samples and not self.model.is_custom:
            raise ValueError(
                "data.samples needs your own class as model.name. No built-in model reads samples."
            )
        return self

    def tables(self) -> dict[str, Data | UserLookup | Scoring | Log | Attributes | Join]:
        """Returns each section that may have a `path` or a `source`, by its key."""
        tables = {"data": self.data, "scoring": self.scoring, **dict(self.other_tables().values())}
        if self.data.users:
            tables["data.users"] = self.data.users
        for key, table in self.shaped_tables().items():
            tables |= {f"{key}.join.{index}": join for index, join in enumerate(table.join)}
        return tables

    def shaped_tables(self) -> dict[str, Data | Log]:
        """Returns each section that may have `join`, `derive` and `filter`, by its key."""
        logs = enumerate(self.history.logs if self.history else [])
        return {"data": self.data, **{f"history.logs.{index}": log for index, log in logs}}

    def sources(self) -> dict[str, DataSource]:
        """Returns the sources to fetch, by their sections' keys. A path overrides a source."""
        return {
            key: table.source
            for key, table in self.tables().items()
            if table.source and (not table.path or table.path.endswith(EXTRACT_SUFFIX))
        }

    def url_variables(self, with_destination: bool = True) -> list[str]:
        """Returns the environment variables that hold the databases' addresses."""
        databases = [*self.sources().values(), self.scoring.write if with_destination else None]
        return sorted({each.url_variable for each in databases if each and each.url_variable})

    def locations(self) -> dict[str, str]:
        """Returns the paths and URIs that data is read from, by spec key."""
        paths = {f"{key}.path": table.path for key, table in self.tables().items()}
        paths |= {f"{key}.source.path": source.path for key, source in self.sources().items()}
        if self.data.samples:
            paths["data.samples.root"] = self.data.samples.root
        return {key: path for key, path in paths.items() if path}

    def paths(self) -> dict[str, str]:
        """Returns the `locations`, and the file that scores are written to."""
        file = self.scoring.write.path if self.scoring.write else None
        return self.locations() | ({"scoring.write.path": file} if file else {})

    @property
    def is_trial(self) -> bool:
        """A trial changes nothing that is live, and tells nobody."""
        return bool(self.data.limit) or not self.gate.promote

    @property
    def derives_examples(self) -> bool:
        """Is true if the model's inputs are made from logs or joined tables."""
        return bool(self.history or self.cutoffs or self.attributes)

    @property
    def history_settings(self) -> History | None:
        """With cut-offs, history is on by default."""
        return self.history or (History.model_validate({}) if self.cutoffs else None)

    @property
    def hides_own_columns(self) -> bool:
        """Is true if the other columns of an example's own row are features only when listed."""
        return any(t.task_class.IS_SUBJECT_OF_ROW and not t.label for t in self.targets)

    @property
    def may_choose_events(self) -> bool:
        """Says whether the data decides if the model reads events. A class of the user's own, a
        linear model and a list of features each say that the user wants no more inputs."""
        history = self.history_settings
        if not history or history.events != "auto" or self.window or self.event_columns():
            return False
        return not (self.model.is_custom or self.model.name == "linear" or self.features.listed())

    def event_columns(self) -> list[str]:
        """Returns the columns of `data.path` whose values the targets' tasks read as events."""
        columns = [target.task_class.event_column(target) for target in self.targets]
        return [column for column in dict.fromkeys(columns) if column]

    def other_tables(self) -> dict[str, tuple[str, Log | Attributes]]:
        """Returns each other log and attribute table by its name, with its key in the spec."""
        tables: dict[str, tuple[str, Log | Attributes]] = {}
        for index, attributes in enumerate(self.attributes):
            name = f"attributes.{index}" if index else "attributes"
            key = f"attributes.{index}" if len(self.attributes) > 1 else name
            tables[name] = (key, attributes)
        for index, log in enumerate(self.history.logs if self.history else []):
            if log.prefix in tables:
                raise ValueError(f"two tables are called {log.prefix!r}. Give the log a `name`.")
            tables[log.prefix] = (f"history.logs.{index}", log)
        return tables

    def label_inputs(self) -> list[str]:
        """Returns the columns of the log that declared labels are computed from."""
        columns = []
        for target in self.targets:
            if target.label:
                columns += [target.label.of, *target.label.where]
        return [column for column in columns if column]

    def classes(self) -> list[str]:
        """Returns every custom class that the spec names, as `package.module:Class`."""
        class_paths: list[str | None] = []
        if self.model.is_custom:
            class_paths.append(self.model.name)
        if self.data.samples:
            class_paths.append(self.data.samples.dataset)
        if self.train.federated:
            class_paths += [self.train.federated.update, self.train.federated.aggregation]
        class_paths += [target.loss for target in self.targets]
        class_paths += [source.decoder for source in self.sources().values()]
        return [path for path in class_paths if path]

    def spans(self) -> dict[str, float | str]:
        """Returns the durations that are set, by spec key."""
        durations = {
            "window.max_gap": self.window.max_gap if self.window else None,
            "data.lookback": self.data.lookback,
            "data.label_delay": self.data.label_delay,
            "split.holdout": self.split.holdout,
            "cutoffs.every": self.cutoffs.every if self.cutoffs else None,
            "cutoffs.active": self.cutoffs.active if self.cutoffs else None,
        }
        for index, target in enumerate(self.targets):
            durations[f"targets.{index}.label.within"] = target.label and target.label.within
        if self.history and self.data.time:
            for index, span in enumerate(self.history.spans or []):
                durations[f"history.spans.{index}"] = span
        return {key: duration for key, duration in durations.items() if duration}

    @property
    def tasks(self) -> dict[str, str]:
        """Maps each target column to its task."""
        return {target.column: target.task for target in self.targets}

    @property
    def target_kinds(self) -> dict[str, Kind]:
        """Maps each target column to the way in which it is read and summarised."""
        return {target.column: target.task_class.COLUMN_KIND for target in self.targets}

    @property
    def target_columns(self) -> list[str]:
        """Lists all the columns that the targets' labels are read from."""
        return [name for target in self.targets for name in target.columns]

    @property
    def censored_columns(self) -> list[str]:
        """Lists the columns of a table that hold censored times, or say which ones are."""
        return [name for target in self.targets if target.observed for name in target.columns]

    def _targets_with_setting(self, setting: str) -> list[str]:
        return [target.column for target in self.targets if setting in target.task_class.SETTINGS]

    @property
    def output_targets(self) -> dict[str, Target]:
        """Maps each predicted quantity to its target. Listed horizons give `sales_1` and so on."""
        horizons = self.window.listed_horizons if self.window else []
        if not horizons:
            return {target.column: target for target in self.targets}
        return {
            f"{target.column}_{horizon}": target for target in self.targets for horizon in horizons
        }

    @property
    def output_tasks(self) -> dict[str, str]:
        return {name: target.task for name, target in self.output_targets.items()}

    @property
    def forecasts(self) -> bool:
        """Is true if the model predicts the targets of later rows."""
        return self.window is not None and self.window.longest_horizon > 0

    def without_ids(self) -> Self:
        """Returns a copy without the user ids that `split.users` lists."""
        split = self.split.model_copy(update={"users": ListedUsers.model_validate({})})
        return self.model_copy(update={"split": split})

    def named_columns(self) -> dict[str, str]:
        """Maps every column that the spec names to the most important key that names it."""
        data, features, federated = self.data, self.features, self.train.federated
        # The keys are in rising order of importance, so later ones overwrite earlier ones.
        columns_by_key = {
            "evaluate.slices": self.evaluate.slices,
            "train.federated.site": [federated.site] if federated else [],
            "window.known": self.window.known if self.window else [],
            "data.text": data.text,
            "history.columns": self.history.columns or [] if self.history else [],
            "history.by": [self.history.by] if self.history else [],
            "targets.label": self.label_inputs(),
            "features.transforms": list(features.transforms),
            "features.calendar": features.calendar or [],
            "features.exclude": features.exclude,
            "features.numeric": features.numeric or [],
            "features.binary": features.binary or [],
            "features.categorical": features.categorical or [],
            "targets": self.target_columns,
            "data.samples.column": [data.samples.column] if data.samples else [],
            "data.weight": [data.weight],
            "data.veto": [data.veto],
            "data.users.key": [data.users.key] if data.users else [],
            "data.sequence": [data.sequence],
            "data.time": [data.time],
            "data.user": [data.user],
        }
        key_by_column = {}
        for key, columns in columns_by_key.items():
            for column in columns:
                if column:
                    key_by_column[column] = key
        return key_by_column

    def input_columns(self) -> dict[str, str]:
        """Returns those of `named_columns` that the files at `data.path` must have."""
        if not self.derives_examples:
            return self.named_columns()
        declared_labels = [
            name for target in self.targets if target.label for name in target.columns
        ]
        columns = {
            column: key
            for column, key in self.named_columns().items()
            if not key.startswith(_KEYS_THAT_MAY_NAME_DERIVED_COLUMNS)
            and column not in declared_labels
        }
        return columns | dict.fromkeys(self.label_inputs(), "targets.label")

    def reserved_columns(self) -> set[str]:
        """Returns the columns that already have a role, and so are not inferred as features."""
        return {
            column
            for column, key in self.named_columns().items()
            if key not in _KEYS_WITHOUT_A_ROLE
        }


def is_safe_name(name: str) -> bool:
    """Returns whether the name can be used as one part of a path in the store."""
    return re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name) is not None
