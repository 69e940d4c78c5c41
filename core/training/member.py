"""A member is one model to fit: a mask of users, its preprocessing, a seed and hyperparameters.

A run has one member, or one for each fold. A tuning trial is a member with other hyperparameters.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from torch import Tensor

from ..documents import Record, stored_as
from ..features.folds import Fold
from ..features.schema import FeatureSchema
from ..io.stats import Stats
from ..nn.predictor import Predictor
from ..spec import Spec
from ..spec.model import Model
from .history import TrainingHistory
from .pruning import Pruner


class TrainingState(Record):
    """Holds everything in a checkpoint that is not a tensor."""

    model: Model
    #: This is set only after a warm start, and has the parent model's preprocessing.
    feature_schema: Annotated[FeatureSchema | None, stored_as("layout")] = None
    optimizer: str
    monitor: str
    #: This identifies the data and settings that the position in the batch stream refers to.
    stream_fingerprint: Annotated[str, stored_as("key")]
    history: Annotated[TrainingHistory, stored_as("progress")]


class Checkpoint(NamedTuple):
    state: TrainingState
    tensors: dict[str, Tensor]  # their keys are grouped by prefixes such as `model/`


def add_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {f"{prefix}/{key}": value for key, value in tensors.items()}


def select_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Returns the tensors under a prefix, with the prefix removed from their keys."""
    start = f"{prefix}/"
    return {
        key.removeprefix(start): value for key, value in tensors.items() if key.startswith(start)
    }


class Checkpoints:
    """Where a member's checkpoints go. This class keeps none, and the train step's stores them."""

    def open(self, cold: bool) -> Checkpoint | None:
        """Turns to the member's own checkpoints, or to those of the cold start that its warm
        start is compared with. Returns the one to resume from, if any."""
        return None

    def is_due(self) -> bool:
        """Says whether to save in the middle of an epoch."""
        return False

    def save(self, checkpoint: Checkpoint, ends_epoch: bool) -> None:
        """Must copy what it needs, because training goes on to change the checkpoint."""

    def close(self, history: TrainingHistory) -> None:
        """Returns once everything is saved."""

    def keep(self, cold: bool) -> None:
        """Is told which of the two starts was the better, if both were trained."""


class Parent(NamedTuple):
    """The model that a warm start takes its weights from."""

    name: str  # for messages
    settings: Model  # as its spec gave them, without the defaults
    load: Callable[[], Predictor]


@dataclass(frozen=True)
class Member:
    spec: Spec  # with the hyperparameters, in `model` and `train`
    schema: FeatureSchema  # the preprocessing, fitted to the member's own training users
    stats: Stats  # of the same users
    fold: Fold | None = None  # the mask of users; without one, the dataset's own splits apply
    parent: Parent | None = None
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    pruner: Pruner | None = None  # if the member is a tuning trial

    @property
    def seed(self) -> int:
        """Each fold starts from other weights, which makes a better average."""
        return self.spec.train.seed + (self.fold.number if self.fold else 0)
