"""What evaluate found: `evaluation.json`."""

from .documents import Document, Record
from .spec.schema import Task

EVALUATION = "evaluation.json"


class Estimate(Record):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


class TargetEvaluation(Record):
    task: Task
    users: int
    rows: int
    unlabelled_rows: int
    metrics: dict[str, Estimate]
    #: The same metrics for `constant`, and for `live` when there is a live model.
    baselines: dict[str, dict[str, float]]
    undefined: dict[str, str]  # metrics left out, with the reason
    classes: list[str] = []
    confusion: list[list[int]] = []
    roc: list[tuple[float, float, float]] = []  # false and true positive rates, threshold


class Verdict(Record):
    passed: bool
    reason: str


class Evaluation(Document):
    targets: dict[str, TargetEvaluation]
    verdict: Verdict
