"""The outputs of train, evaluate and export: a model's weights, its test scores and its bundle."""

from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Literal

from ...documents import Record, stored_as
from ...evaluation.results import EVALUATION, Evaluation
from ...spec.model import Model
from ...store import Store
from ...training.history import EpochRecord, RoundRecord, Throughput
from .stats import NoSummary
from .step_output import PendingOutput, StepOutput

if TYPE_CHECKING:
    from ...nn.fold_ensemble import FoldEnsemble
    from ...nn.predictor import Predictor

#: A run keeps its records of the folds' models under this name.
FOLD_RECORDS = "train-fold"


class TrainingSummary(Throughput):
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


class EvaluationOutput(StepOutput):
    STEP = "evaluate"

    summary: NoSummary

    @staticmethod
    def write(pending: PendingOutput, evaluation: Evaluation) -> NoSummary:
        pending.write(EVALUATION, evaluation.to_bytes())
        return NoSummary()

    def load(self, store: Store) -> Evaluation:
        return store.load(self.path(EVALUATION), Evaluation)


class ParityCheck(Record):
    """How closely the ONNX graph matches the torch model on test rows."""

    rows_checked: int
    largest_difference: float


class BundleOutput(StepOutput):
    """Export writes a bundle whether or not it is promoted."""

    STEP = "export"

    summary: ParityCheck
