"""The training history records how far training has come. Every checkpoint stores it."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from ..documents import Record, stored_as

#: Getting a GPU node and pulling its image takes about this long, so such training needs no GPU.
SHORT_TRAINING_SECONDS = 300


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


@dataclass
class StreamPosition:
    """Locates the next batch by its pass over the data, its buffer, and its place in that."""

    data_pass: Annotated[int, stored_as("sweep")] = 0
    buffer: Annotated[int, stored_as("load")] = 0
    batch: int = 0


class Throughput(Record):
    """How training ran. Federated training has only the GPU's seconds and share."""

    precision: str | None = None
    streamed: bool | None = None
    batch_size: int | None = None
    examples_per_second: int | None = None
    cuda_graph: bool | None = None
    #: How long training held a GPU, summed over the GPUs. Members that share one share its time.
    gpu_seconds: float | None = None
    gpu_busy_share: float | None = None  # of that time, in which a kernel ran
    #: After a short training on a GPU, an estimate of what its steps would take on the CPU.
    cpu_seconds: float | None = None


class TrainingHistory(Record):
    """Holds the step counters, the position in the data, and each epoch's or round's results."""

    step: int = 0  # federated training counts rounds here
    step_in_epoch: int = 0
    position: StreamPosition = Field(default_factory=StreamPosition)
    epochs: list[EpochRecord] = []
    rounds: list[RoundRecord] = []
    #: Early stopping does not count this many first epochs against the patience.
    patience_reset_at: Annotated[int, stored_as("patient_from")] = 0
    #: After a warm start, this is the validation loss of the weights that training began with.
    initial_loss: float | None = None

    def steps_in_last_epoch(self) -> int:
        previous_end = self.epochs[-2].step if len(self.epochs) > 1 else 0
        return self.epochs[-1].step - previous_end

    def best_validation(self) -> dict[str, float]:
        """Returns the validation loss and metrics of the epoch whose weights are exported."""
        return self.best_epochs(1)[0].validation

    def best_epochs(self, count: int) -> list[EpochRecord]:
        """Returns the best epochs by the monitored metric, starting with the very best."""
        return sorted(self.epochs, key=lambda epoch: epoch.monitor_value)[:count]
