"""The output of evaluate: the metrics on test users, and the gate's verdict."""

from ...evaluation.results import EVALUATION, Evaluation
from ...store import Store
from .stats import NoSummary
from .step_output import PendingOutput, StepOutput


class EvaluationOutput(StepOutput):
    STEP = "evaluate"

    summary: NoSummary

    @staticmethod
    def write(pending: PendingOutput, evaluation: Evaluation) -> NoSummary:
        pending.write(EVALUATION, evaluation.to_bytes())
        return NoSummary()

    def load(self, store: Store) -> Evaluation:
        return store.load(self.path(EVALUATION), Evaluation)
