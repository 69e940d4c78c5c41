"""How far training has come. With the learner's tensors, this is all of a checkpoint."""

from pydantic import Field

from ...core.documents import Record
from ...core.outputs.model import EpochRecord, RoundRecord
from .batches import StreamPosition


class TrainingHistory(Record):
    step: int = 0  # or round
    step_in_epoch: int = 0
    position: StreamPosition = Field(default_factory=StreamPosition)
    epochs: list[EpochRecord] = []
    rounds: list[RoundRecord] = []
    patient_from: int = 0  # epochs up to this one do not count against patience

    def best(self, count: int = 1) -> list[EpochRecord]:
        return sorted(self.epochs, key=lambda epoch: epoch.monitor_value)[:count]

    def epochs_without_progress(self, tolerance: float) -> int:
        mark, since = float("inf"), 0
        for epoch in self.epochs:
            mark, since = (
                (epoch.monitor_value, 0)
                if epoch.monitor_value < mark - tolerance
                else (mark, since + 1)
            )
        return min(since, len(self.epochs) - self.patient_from)
