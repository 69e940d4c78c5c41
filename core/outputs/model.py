"""The output of train: the best weights, their feature schema, and how training went."""

from typing import TYPE_CHECKING, Annotated, Literal

from ..documents import Record, stored_as
from ..spec.model import Model
from ..store import Store
from .step_output import StepOutput

if TYPE_CHECKING:
    from ..models.predictor import Predictor


class EpochRecord(Record):
    """One validation, after an epoch or a federated round."""

    number: int
    step: int
    learning_rate: Annotated[float, stored_as("rate")]
    train_loss: float
    validation: dict[str, float]
    #: The metric of `train.monitor`, signed so that lower is better.
    monitor_value: Annotated[float, stored_as("badness")]
    ended: float  # seconds since 1970


class RoundRecord(Record):
    """One round of federated training."""

    number: int
    chosen: int  # clients that were asked
    reported: int  # clients that answered in time
    loss: float | None  # in the clients' training
    seconds: float  # virtual, in a simulation
    bytes: int  # of weights, in both directions
    ended: float  # seconds since 1970


class TrainingSummary(Record):
    model: Model
    weights_hash: Annotated[str, stored_as("weights")]
    device: str
    processes: int
    warm_started: bool
    unit: Literal["epoch", "round"]
    epochs: int
    best_epoch: int
    history: list[EpochRecord]
    rounds: list[RoundRecord]
    checkpoints: str  # a folder of the store
    # Federated training has none of these four.
    precision: str | None = None
    streamed: bool | None = None
    batch_size: int | None = None
    examples_per_second: int | None = None


class ModelOutput(StepOutput):
    STEP = "train"

    summary: TrainingSummary

    def load_predictor(self, store: Store) -> "Predictor":
        from ..models.predictor import Predictor  # a reused step must not import torch

        return Predictor.load(store, self.folder)
