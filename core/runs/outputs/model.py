"""The outputs of train, evaluate and export: a model's weights, its test scores and its bundle."""

import math
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Literal

from ...documents import Record, stored_as
from ...evaluation.results import EVALUATION, Evaluation
from ...formatting import format_duration
from ...spec.model import Model
from ...store import Store
from ...training.history import SHORT_TRAINING_SECONDS, EpochRecord, RoundRecord, Throughput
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

    def total_gpu_seconds(self) -> float:
        return sum(summary.gpu_seconds or 0 for summary in self.folds or [self])

    def gpu_busy(self) -> float | None:
        """Returns the share of the GPU's seconds in which it ran a kernel, over all folds."""
        measured = [
            (summary.gpu_busy_share, summary.gpu_seconds)
            for summary in self.folds or [self]
            if summary.gpu_busy_share is not None and summary.gpu_seconds
        ]
        if not measured:
            return None
        return fmean([share for share, _ in measured], [seconds for _, seconds in measured])

    def describe_gpu_usage(self) -> str | None:
        seconds, busy = self.total_gpu_seconds(), self.gpu_busy()
        if not seconds:
            return None
        usage = f"Training took {seconds:,.0f} GPU seconds"
        return f"{usage}." if busy is None else f"{usage}, and the card was {busy:.0%} busy."

    def cpu_advice(self) -> str | None:
        """Says so if a CPU would have trained all folds in a few minutes."""
        seconds = sum(summary.cpu_seconds or math.inf for summary in self.folds or [self])
        if seconds > SHORT_TRAINING_SECONDS:
            return None
        duration = format_duration(max(seconds, 1))
        return f"A CPU would have done: these training steps take about {duration} on this one."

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
