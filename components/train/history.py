"""The training history records how far training has come. Every checkpoint stores it."""

from typing import Annotated

from pydantic import Field

from ...core.documents import Record, stored_as
from ...core.runs.outputs.model import EpochRecord, RoundRecord
from .batches import StreamPosition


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
