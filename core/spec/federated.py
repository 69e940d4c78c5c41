"""The `train.federated` section configures federated training."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from ..errors import InputError
from .section import ClassPath, Column, Options, Section, no_effect

_PATH = "train.federated"


class Partition(Section):
    """A partition divides the rows among synthetic clients, for experiments."""

    by: Literal["iid", "dirichlet", "classes", "sizes"] = Field(
        description="How rows are divided among clients: evenly (`iid`), with skewed shares of "
        "each class (`dirichlet`), with a few classes for each client (`classes`), or "
        "in skewed amounts (`sizes`)."
    )
    clients: PositiveInt = Field(10, description="The number of synthetic clients.")
    alpha: PositiveFloat = Field(
        0.5,
        description="The Dirichlet concentration for `dirichlet` and `sizes`. A lower value gives "
        "more skew.",
    )
    classes: PositiveInt = Field(
        2, description="The number of classes that each client has, with `by: classes`."
    )

    def require_room_for(self, class_count: int) -> None:
        if self.by == "classes" and self.clients * self.classes < class_count:
            raise InputError(
                f"{self.clients} clients with {self.classes} classes each cannot hold all "
                f"{class_count} classes. Raise train.federated.partition.classes."
            )


class Clock(Section):
    """The virtual clock decides how long simulated clients take, and which ones drop out."""

    rows_per_second: PositiveFloat = Field(
        10_000, description="The training speed of the median simulated client."
    )
    spread: float = Field(
        0.0,
        ge=0,
        description="How much the clients' speeds vary, as the standard deviation of their "
        "logarithm.",
    )
    drop_rate: float = Field(
        0.0, ge=0, lt=1, description="The probability that a client drops out of a round."
    )


class Federated(Section):
    """These settings train the model in rounds, in which each client uses only its own rows."""

    site: Column | None = Field(
        None,
        description="The column whose values are the simulated clients. By default, each user is "
        "a client.",
    )
    partition: Partition | None = Field(
        None, description="Divides the rows among synthetic clients, for experiments."
    )
    rounds: PositiveInt = Field(50, description="The maximum number of rounds.")
    clients_per_round: PositiveInt | None = Field(
        None,
        description="The number of clients that train in each round. By default, all of them do.",
    )
    selection: Literal["random", "first"] = Field(
        "random",
        description="Whether each round takes a random sample of the clients, or always the first "
        "ones.",
    )
    local_epochs: PositiveInt = Field(
        1, description="The number of passes that a client makes over its rows in each round."
    )
    weighting: Literal["size", "equal"] = Field(
        "size",
        description="Whether clients' updates are weighted by their number of examples, or "
        "equally.",
    )
    proximal: float = Field(
        0.0,
        ge=0,
        description="The weight of FedProx's proximal term (mu). With 0, training is plain FedAvg.",
    )
    momentum: float = Field(
        0.0,
        ge=0,
        lt=1,
        description="The server's Nesterov momentum. Try 0.9 if the sites' data differ a lot.",
    )
    test_every: PositiveInt = Field(
        1, description="The number of rounds between evaluations on the validation users."
    )
    test_on: Literal["server", "clients"] = Field(
        "server",
        description="Whether a simulation validates on the server, with all rows pooled, or on "
        "each client, with the results averaged. Real sites always validate on their "
        "own rows.",
    )
    deadline: PositiveFloat | None = Field(
        None,
        description="The number of seconds that a round waits for its clients. By default it is "
        "600 for real sites, and unlimited in a simulation.",
    )
    clock: Clock = Field(
        default_factory=lambda: Clock.model_validate({}),
        description="The speed and reliability of simulated clients.",
    )
    update: ClassPath | None = Field(
        None, description="Your own class for a client's local update, as `package.module:Class`."
    )
    update_options: Options = Field({}, description="Keyword arguments for the `update` class.")
    aggregation: ClassPath | None = Field(
        None,
        description="Your own class for aggregating the clients' updates, as "
        "`package.module:Class`.",
    )
    aggregation_options: Options = Field(
        {}, description="Keyword arguments for the `aggregation` class."
    )

    @model_validator(mode="after")
    def _check_conflicting_settings(self) -> Self:
        if self.site and self.partition:
            raise ValueError("`site` and `partition` both define the clients. Remove one of them.")
        if self.update and self.proximal:
            raise ValueError(
                "`proximal` applies only to the built-in client update. Remove it, and configure "
                "your own class with `update_options`."
            )
        if self.aggregation and self.momentum:
            raise ValueError(
                "`momentum` applies only to the built-in aggregation. Remove it, and configure "
                "your own class with `aggregation_options`."
            )
        return self

    def unused_settings(self) -> Iterator[str]:
        """Yields a warning for each setting that the others leave without effect."""
        if not self.clients_per_round:
            yield from no_effect(self, _PATH, ["selection"], "clients_per_round is not set")
        if not self.update:
            yield from no_effect(self, _PATH, ["update_options"], "`update` names no class")
        if not self.aggregation:
            reason = "`aggregation` names no class"
            yield from no_effect(self, _PATH, ["aggregation_options"], reason)
        if partition := self.partition:
            reason = f"the partition is by {partition.by}"
            if partition.by not in ("dirichlet", "sizes"):
                yield from no_effect(partition, f"{_PATH}.partition", ["alpha"], reason)
            if partition.by != "classes":
                yield from no_effect(partition, f"{_PATH}.partition", ["classes"], reason)

    def unused_at_real_sites(self) -> list[str]:
        reason = "it applies only to simulated clients"
        return no_effect(self, _PATH, ["site", "test_on", "clock"], reason)
