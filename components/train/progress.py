"""How far training has come. With the learner's tensors, this is all of a checkpoint."""

from pydantic import Field

from ...core.documents import Record
from .feed import Position


class Epoch(Record):
    number: int
    step: int
    rate: float
    train_loss: float
    validation: dict[str, float]
    badness: float  # the monitored value, signed so that lower is better
    ended: float  # seconds since 1970


class Round(Record):
    number: int
    chosen: int
    reported: int
    loss: float | None  # in the clients' training
    seconds: float  # virtual, in a simulation
    bytes: int  # of weights, both ways
    ended: float


class Progress(Record):
    step: int = 0  # or round
    step_in_epoch: int = 0
    position: Position = Field(default_factory=Position)
    epochs: list[Epoch] = []
    rounds: list[Round] = []
    patient_from: int = 0  # epochs up to this one do not count against patience

    def best(self, count: int = 1) -> list[Epoch]:
        return sorted(self.epochs, key=lambda epoch: epoch.badness)[:count]

    def epochs_without_progress(self, tolerance: float) -> int:
        mark, since = float("inf"), 0
        for epoch in self.epochs:
            mark, since = (
                (epoch.badness, 0) if epoch.badness < mark - tolerance else (mark, since + 1)
            )
        return min(since, len(self.epochs) - self.patient_from)
