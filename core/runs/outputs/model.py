"""The output of train: the best weights, their feature schema, and how training went."""

from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Literal

from ...documents import Record, stored_as
from ...spec.model import Model
from ...store import Store
from .step_output import StepOutput

if TYPE_CHECKING:
    from ...nn.fold_ensemble import FoldEnsemble
    from ...nn.predictor import Predictor

#: A run keeps its records of the folds' models under this name.
FOLD_RECORDS = "train-fold"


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
    #: With folds, the summary of each. The fields above are then the first fold's.
    folds: list["TrainingSummary"] = []

    def best_validation(self) -> dict[str, float]:
        """Returns the validation metrics of the kept weights, or their means over the folds."""
        by_fold = [epoch.validation for epoch in self._best_epochs()]
        names = [name for name in by_fold[0] if all(name in metrics for metrics in by_fold)]
        return {name: fmean(metrics[name] for metrics in by_fold) for name in names}

    def best_monitor_value(self) -> float:
        return fmean(epoch.monitor_value for epoch in self._best_epochs())

    def _best_epochs(self) -> list[EpochRecord]:
        return [
            next(epoch for epoch in summary.history if epoch.number == summary.best_epoch)
            for summary in self.folds or [self]
        ]


class ModelOutput(StepOutput):
    STEP = "train"

    summary: TrainingSummary

    def load_predictor(self, store: Store) -> "Predictor | FoldEnsemble":
        from ...nn.fold_ensemble import load_trained  # a reused step must not import torch

        return load_trained(store, self.folder)
