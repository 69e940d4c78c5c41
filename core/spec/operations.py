"""Defines the sections for what follows a run: scoring, serving, notifications and MLflow."""

from typing import Annotated, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from .cluster import Name
from .durations import Duration
from .section import OneOrMore, Section, matching
from .source import OptionalSource, UrlVariable, require_one_sql_database

Event = Literal[
    "failed", "stopped", "rejected", "promoted", "stale", "rejections", "decayed", "forgotten"
]
FailOn = Literal["rejected", "stopped", "unchanged"]

NOTIFY_URL = "USERFOLD_NOTIFY_URL"
NOTIFY_URL_FILE = "USERFOLD_NOTIFY_URL_FILE"


def _require_unit(duration: float | str) -> float | str:
    if not isinstance(duration, str):
        raise ValueError(f"{duration:g} needs a unit. Write it as {duration:g}d.")
    return duration


def _check_tracking_uri(uri: str) -> str:
    if "@" in urlsplit(uri).netloc:
        raise ValueError(
            "a spec must not hold a password. Remove it from the address, and set "
            "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
        )
    return uri


class Destination(Section):
    """Each set of scores that passes its checks replaces this table's rows, in one transaction."""

    kind: Literal["sql"] = Field(description="The kind of database.")
    url_variable: UrlVariable = None
    path: str | None = Field(None, min_length=1, description="The SQLite file.")
    table: Annotated[str, AfterValidator(matching(r"[^\x00]+", "a table's name"))] = Field(
        description="The table, which userfold creates. In PostgreSQL, a schema may come before "
        "the first dot, as in `crm.scores`."
    )

    @model_validator(mode="after")
    def _check_database(self) -> Self:
        require_one_sql_database(self.url_variable, self.path)
        if "://" in (self.path or ""):  # The text may hold a password.
            raise ValueError(
                "`path` must be a local SQLite file, because one in a bucket has no transactions. "
                "For PostgreSQL, put the address in a variable, and name that in `url_variable`."
            )
        return self

    def describe(self) -> str:
        return f"the table {self.table!r} of {self.path or self.url_variable}"


class Scoring(Section):
    """These settings are for the scoring pipeline, which scores with the live model."""

    source: OptionalSource = None
    path: str | None = Field(
        None,
        min_length=1,
        description="The rows to score or, with `cutoffs`, the log. By default, it is `data.path`.",
    )
    after_retraining: bool = Field(
        False, description="Whether each retraining run ends by scoring, even after a rejection."
    )
    embedding: bool = Field(
        False,
        description="Whether the scores get the column `embedding`, with the vector that each "
        "prediction is computed from.",
    )
    write: Destination | None = Field(
        None,
        exclude_if=lambda destination: destination is None,
        description="A database table whose rows each new set of scores replaces.",
    )


class Notify(Section):
    """Messages go to the addresses in `USERFOLD_NOTIFY_URL`, which never appear in a spec."""

    events: Annotated[list[Event], OneOrMore] = Field(
        list(get_args(Event)), description="The events that send a message."
    )
    max_data_age: Annotated[Duration, AfterValidator(_require_unit)] | None = Field(
        None,
        description="The data is `stale` if its newest row is older than this, such as `8d`. "
        "Without dates in `data.time`, the time since its files last changed counts.",
    )
    max_rejections: PositiveInt = Field(
        3, description="The number of rejected runs in a row that sends the event `rejections`."
    )


class Mlflow(Section):
    """With a tracking URI, runs and the live version are mirrored to MLflow."""

    uri: Annotated[str, AfterValidator(_check_tracking_uri)] | None = Field(
        None, description="The tracking server's address. By default, `MLFLOW_TRACKING_URI`."
    )
    enabled: bool = Field(True, description="Set this to false to leave MLflow alone.")
    experiment: str | None = Field(
        None, description="The experiment that runs are logged to. By default, the model's name."
    )
    alias: Annotated[str, AfterValidator(matching(r"[\w-]+", "one word"))] = Field(
        "live", description="The alias that follows the live version in MLflow's registry."
    )


class Serving(Section):
    """These settings connect the model to KServe."""

    service: Name | None = Field(
        None,
        description="The name of a running KServe InferenceService. It is updated to serve each "
        "version that goes live.",
    )
    namespace: Name | None = Field(
        None,
        description="The namespace of the InferenceService. By default, it is the run's namespace.",
    )
    service_account: Name = Field(
        "userfold-serving",
        description="The service account with which KServe reads the store. It is named in the "
        "published InferenceService manifest.",
    )
