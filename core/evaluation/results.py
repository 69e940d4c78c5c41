"""Defines the stored results of the evaluate step, of the data checks and of a backtest."""

from typing import Annotated, Literal

from pydantic import BaseModel

from ..documents import Document, Record, stored_as
from ..formatting import format_number
from ..metrics.metric import Curves
from ..tasks import Task, task_named

EVALUATION = "evaluation.json"
CHECKS = "checks.json"

CheckName = str
VerdictKind = Literal[
    "better",
    "no_worse",
    "worse",
    "too_few_users",
    "no_better_than_constant",
    "biased",
    "below_floor",
    "incomparable",
]


def misleading_metrics(has_cutoffs: bool) -> set[str]:
    """Names the metrics that are stored, but not shown to people."""
    # A user's label changes between cut-offs when they come back, which also lowers their next
    # score. So even a good model ranks one user's own cut-offs the wrong way round.
    return {"inverse_ndcg", "user_auc"} if has_cutoffs else {"inverse_ndcg"}


def earlier_version_name(number: int) -> str:
    """Returns the name under which a version that was live before counts as a baseline."""
    return f"version {number}"


def is_earlier_version(baseline: str) -> bool:
    return baseline.startswith("version ")


def is_version(baseline: str) -> bool:
    """Tells the live model and earlier versions from the constant and the other simple rules."""
    return baseline == "live" or is_earlier_version(baseline)


class Estimate(Record):
    """An estimate is a value with its 95% confidence interval."""

    value: float
    low: float
    high: float

    def describe(self) -> str:
        low, high = format_number(self.low), format_number(self.high)
        return f"{format_number(self.value)} ({low} to {high})"


class LossSums(Record):
    """Holds sums over users of each user's total loss, under the candidate and under a baseline.

    They give the standard error of the relative loss, and federated sites can add them up.
    """

    candidate: float
    baseline: float
    candidate_squared: float
    baseline_squared: float
    product: float


class Scores(Record):
    """Holds the candidate's and the baselines' metrics on one set of rows."""

    users: int
    rows: int
    metrics: dict[str, Estimate]
    #: The metrics of each baseline: `constant`, `live` if there is a live model, for
    #: forecasts `last_value`, `user_mean`, `seasonal` and `moving_average`, and with cut-offs
    #: `recency` and `last_span`. An earlier version has only its loss.
    baselines: dict[str, dict[str, float]]
    #: `candidate's loss / baseline's loss - 1` for each baseline.
    relative_loss: Annotated[dict[str, Estimate], stored_as("excess")]
    loss_sums: dict[str, LossSums] = {}  # by baseline; format 1 has none here
    #: For a version that has trained on some of these users: on how many others it was compared.
    users_compared: dict[str, int] = {}


class Evidence(Record):
    """Says how much the test users can show about one target."""

    usual_class: str  # the most frequent class of the test rows, or "" without classes
    users_with_other_labels: int  # than the most frequent one
    #: Whether the predictions clearly rise and fall with the labels, within or between users.
    follows_labels: bool


class JudgedPeriod(Record):
    """Says when the test rows lie, so that a later run sees whether its own lie further back."""

    start: float  # of all but the oldest 1%, which may be stray dates
    recent: float  # the start of the newest sixteenth
    end: float


#: In an effect, these stand for a label that the model has no name for.
RARE_LABEL, MISSING_LABEL = "a rare value", "a missing value"


class Effect(Record):
    """Says how a feature moves the prediction, when all other features stay as they are."""

    quantity: str  # such as "the chance of “churned”"
    #: `raises` and `lowers` are about higher values, and `missing_…` about the lack of a value.
    kind: Literal["raises", "lowers", "mixed", "missing_raises", "missing_lowers", "by_label"]
    highest: str = ""  # with `by_label`, the labels that give the highest and the lowest quantity
    lowest: str = ""


class TargetEvaluation(Scores):
    """Holds all results for one target. In the inherited scores, every test row has weight 1."""

    task: str
    link: str | None = None
    unlabelled_rows: int
    undefined: dict[str, str]  # metrics left out, with the reason
    #: The scores under other weightings or on other rows. There is always `per_user`. Row weights
    #: add `weighted` and `weighted_per_user`, and a held-out period adds `known_users_later` and
    #: `new_users_later`. A time column adds those of `newest_rows`.
    views: dict[str, Scores] = {}
    slices: dict[str, dict[str, Scores]] = {}  # by column and value
    curves: dict[str, Curves] = {}  # for `candidate` and `live`
    #: With cut-offs, all scores but the view `all_cutoffs` are from these, which are the newest.
    cutoffs: list[float] = []
    period: JudgedPeriod | None = None  # with a time column
    classes: list[str] = []
    confusion: list[list[int]] = []
    evidence: Evidence | None = None  # is absent from evaluations of release 0.1.0
    #: The relative rise of the loss on validation users when a feature is shuffled, largest first.
    importance: dict[str, Estimate] = {}
    effects: dict[str, Effect] = {}  # by feature, where there is a quantity to raise or lower

    @property
    def task_class(self) -> type[Task]:
        return task_named(self.task, self.link)

    @property
    def gate_scores(self) -> Scores:
        """The gate uses the weighted scores if the rows have weights."""
        return self.views.get("weighted", self)

    @property
    def hidden_metrics(self) -> set[str]:
        return misleading_metrics(bool(self.cutoffs))


class Verdict(Record):
    """Says whether the candidate passed the gate, and why."""

    passed: bool
    reason: str
    kind: VerdictKind | None = None  # is absent from evaluations of release 0.1.0
    test_users_needed: int | None = None  # roughly, if there are too few to tell
    blocking_targets: list[str] = []  # those that break a rule


class Evaluation(Document):
    """Holds the results on the test users, and is stored as `evaluation.json`."""

    FORMAT = 2

    format: int = 2
    targets: dict[str, TargetEvaluation]
    verdict: Verdict
    live_version: Annotated[int | None, stored_as("rival")]


class CheckFinding(Record):
    """Describes a problem that a data check found, and what the spec says to do about it."""

    check: CheckName
    action: Literal["warn", "stop"]
    text: str


class ColumnChange(Record):
    """Measures how one column changed between the live model's training rows and this run's."""

    drift: float | None
    missing_before: float
    missing_now: float

    @property
    def size(self) -> float:
        """The size of a change is the larger of the drift and the change in the missing share."""
        return max(self.drift or 0, abs(self.missing_now - self.missing_before))


class DataChecks(Document):
    """Holds the results of the data checks, and is stored as `checks.json`."""

    FORMAT = 3

    format: int = 3
    #: None if only the new rows were checked, because no model is live.
    live_version: Annotated[int | None, stored_as("rival")]
    rows_before: int
    rows_now: int
    changes: dict[str, ColumnChange]
    findings: list[CheckFinding]


class BacktestDate(BaseModel):
    """Holds what the model that could have been trained at one cut-off scored there."""

    as_of: str
    training_rows: int
    users: int  # all who were eligible, whether or not they were trained on at earlier cut-offs
    metrics: dict[str, dict[str, Estimate]]  # by target and metric
    baselines: dict[str, dict[str, dict[str, float]]]  # by target, baseline and metric


class BacktestResult(BaseModel):
    name: str
    dates: list[BacktestDate] = []
    skipped: dict[str, str] = {}  # the dates at which no model could be trained, with the reason
    artifacts: dict[str, str] = {}
