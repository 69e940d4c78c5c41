"""The `train.federated` section."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from .section import ClassPath, Column, Options, Section


class Partition(Section):
    by: Literal["iid", "dirichlet", "classes", "sizes"] = Field(
        description="How rows are dealt: evenly, in skewed shares of each class, a few classes "
        "each, or in skewed amounts."
    )
    clients: PositiveInt = Field(10, description="How many clients to make.")
    alpha: PositiveFloat = Field(0.5, description="For `dirichlet` and `sizes`: lower skews more.")
    classes: PositiveInt = Field(2, description="For `classes`: how many each client has.")


class Clock(Section):
    rows_per_second: PositiveFloat = Field(10_000, description="A typical client's speed.")
    spread: float = Field(0.0, ge=0, description="The standard deviation of the speeds' logarithm.")
    drop_rate: float = Field(0.0, ge=0, lt=1, description="A client's chance to miss a round.")


class Federated(Section):
    site: Column | None = Field(None, description="Each value is a client. By default, each user.")
    partition: Partition | None = Field(None, description="Made-up clients, for experiments.")
    rounds: PositiveInt = Field(50, description="The most rounds.")
    clients_per_round: PositiveInt | None = Field(None, description="By default, all.")
    selection: Literal["random", "first"] = Field("random", description="Which clients those are.")
    local_epochs: PositiveInt = Field(1, description="A client's passes over its rows in a round.")
    weighting: Literal["size", "equal"] = Field("size", description="Of clients, in the average.")
    proximal: float = Field(0.0, ge=0, description="FedProx's mu. With 0, this is FedAvg.")
    momentum: float = Field(
        0.0, ge=0, lt=1, description="Nesterov momentum on the server. Try 0.9 with unlike sites."
    )
    test_every: PositiveInt = Field(1, description="The rounds between tests on validation users.")
    test_on: Literal["server", "clients"] = Field(
        "server", description="On pooled rows, or as a mean over clients. Real sites always test."
    )
    deadline: PositiveFloat | None = Field(
        None, description="Seconds that a round waits. By default, 600 for real sites."
    )
    clock: Clock = Field(
        default_factory=lambda: Clock.model_validate({}), description="Simulated clients' timing."
    )
    update: ClassPath | None = Field(None, description="Your own client update.")
    update_options: Options = Field({}, description="Keyword arguments for that class.")
    aggregation: ClassPath | None = Field(None, description="Your own aggregation.")
    aggregation_options: Options = Field({}, description="Keyword arguments for that class.")

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if self.site and self.partition:
            raise ValueError("`site` and `partition` both say who the clients are. Remove one.")
        if self.update and self.proximal:
            raise ValueError("`proximal` is part of the built-in update. Use update_options.")
        if self.aggregation and self.momentum:
            raise ValueError("`momentum` is part of the built-in average. Use aggregation_options.")
        return self
