"""What evaluate and the data checks found."""

from typing import Annotated, Literal

from ..documents import Document, Record, stored_as
from ..spec.evaluation import Task

EVALUATION = "evaluation.json"
CHECKS = "checks.json"

Points = list[tuple[float, float]]


class Estimate(Record):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


class Scores(Record):
    """The metrics on some rows."""

    users: int
    rows: int
    metrics: dict[str, Estimate]
    #: The same metrics for `constant`, and for `live` when there is a live model.
    baselines: dict[str, dict[str, float]]
    #: For those two: the candidate's loss over theirs, less one, on the same draws of users.
    relative_loss: Annotated[dict[str, Estimate], stored_as("excess")]


class Curves(Record):
    roc: list[tuple[float, float, float]] = []  # false and true positive rates, threshold
    precision: Points = []  # by recall
    calibration: Points = []  # the actual mean, by the predicted
    residuals: list[
        tuple[float, float, float, float]
    ] = []  # predicted; 10th, 50th, 90th percentile


class TargetEvaluation(Scores):
    """Its own scores count each test row once."""

    task: Task
    unlabelled_rows: int
    undefined: dict[str, str]  # metrics left out, with the reason
    #: `per_user`; with row weights, `weighted` and `weighted_per_user`; with a held-out period,
    #: `known_users_later` and `new_users_later`.
    views: dict[str, Scores] = {}
    slices: dict[str, dict[str, Scores]] = {}  # by column and value
    curves: dict[str, Curves] = {}  # of `candidate` and `live`
    classes: list[str] = []
    confusion: list[list[int]] = []

    @property
    def gate_scores(self) -> Scores:
        """What the gate goes by."""
        return self.views.get("weighted", self)


class Verdict(Record):
    passed: bool
    reason: str


class Evaluation(Document):
    targets: dict[str, TargetEvaluation]
    verdict: Verdict
    live_version: Annotated[int | None, stored_as("rival")]


class CheckFinding(Record):
    check: Literal["columns", "volume", "missing", "drift"]
    action: Literal["warn", "stop"]
    text: str


class ColumnChange(Record):
    """Of one column, from the live model's training rows to these."""

    drift: float | None
    missing_before: float
    missing_now: float

    @property
    def size(self) -> float:
        return max(self.drift or 0, abs(self.missing_now - self.missing_before))


class DataChecks(Document):
    live_version: Annotated[int, stored_as("rival")]
    rows_before: int
    rows_now: int
    changes: dict[str, ColumnChange]
    findings: list[CheckFinding]
