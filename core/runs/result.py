"""Summarises a run from its records in the store, and fails it if `fail_on` lists its outcome."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel

from ..documents import Document
from ..errors import UnwantedOutcome
from ..evaluation.performance import Performance
from ..evaluation.results import CheckFinding, Estimate, VerdictKind, is_earlier_version
from ..io.stats import STATS_FILE
from ..spec import Spec
from ..tasks import TASKS, headline_metrics

if TYPE_CHECKING:  # they import pyarrow, which `submit` does not need
    from .outputs.step_output import StepOutput
    from .records import RunOutcome
    from .run import Run


class StepResult(BaseModel):
    seconds: float
    cached: bool


class ScoringResult(Document):
    """The result of a scoring run. As JSON, this is what `userfold score --json` prints."""

    FORMAT = 2

    format: int = 2
    run: str
    pipeline: Literal["score"] = "score"
    outcome: Literal["scored", "stopped"]
    reason: str
    version: int
    rows: int = 0
    as_of: str | None = None  # only with cut-offs
    artifacts: dict[str, str] = {}
    findings: list[CheckFinding] = []
    #: The real metrics of every earlier set of scores whose labels have come in.
    performance: list[Performance] = []
    decay: list[str] = []  # a sentence for each target on which the live version has decayed
    warnings: list[str] = []


class RunResult(BaseModel):
    """The result of a run. As JSON, this is what `userfold run --json` prints."""

    run: str
    outcome: Literal["promoted", "rejected", "unchanged", "stopped"] = "stopped"
    reason: str = ""
    #: What the gate found, if the run got that far.
    verdict: VerdictKind | None = None
    blocking_targets: list[str] = []  # those on which the gate rejected the candidate
    rejections_in_a_row: int = 0
    version: int | None = None
    steps: dict[str, StepResult] = {}
    artifacts: dict[str, str] = {}
    metrics: dict[str, dict[str, Estimate]] = {}
    #: The baselines' metrics: by target, then `constant` or `live`, then metric.
    baselines: dict[str, dict[str, dict[str, float]]] = {}
    #: The kept weights' metrics on validation users: `loss`, and each `TARGET/METRIC`.
    validation: dict[str, float] = {}
    #: How long training held GPUs, and the share of that time in which they were busy.
    gpu_seconds: float = 0.0
    gpu_busy: float | None = None
    #: By target and feature: the relative rise of the loss when the feature is shuffled.
    importance: dict[str, dict[str, float]] = {}
    importance_intervals: dict[str, dict[str, Estimate]] = {}
    warnings: list[str] = []
    scoring: ScoringResult | None = None  # with `scoring.after_retraining`

    def headline_metrics(self, column: str) -> list[str]:
        """Names the few metrics of a target that a short summary shows."""
        return headline_metrics(self.metrics[column])

    def headline_validation(self) -> dict[str, float]:
        shown = {"loss", *(task.HEADLINE_METRICS[0] for task in TASKS.values())}
        return {
            key: value for key, value in self.validation.items() if key.rpartition("/")[2] in shown
        }

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        yield from (("run", self.run), ("outcome", self.outcome), ("version", self.version))
        for column, metrics in self.metrics.items():
            for name in self.headline_metrics(column)[:1]:
                yield f"{column}_{name}", float(f"{metrics[name].value:.4g}")


def summarise_run(run: "Run", steps: Sequence[str]) -> RunResult:
    """Reads a run's result from the store. With `--until`, `steps` are only the first few."""
    result = RunResult(run=run.id)
    outcome = run.outcome()
    paths = {"spec": run.spec_path} if run.has_snapshot() else {}
    for step in steps:
        record = run.last_record(step)
        if record is None:
            continue
        result.steps[step] = StepResult(seconds=record.seconds, cached=record.cached)
        if record.output:
            result.warnings += record.output.warnings
            paths |= _output_paths(run, record.output, outcome)
            if step == "train":
                result.validation = record.output.summary.best_validation()
            if step == "train" and not record.cached:
                result.gpu_seconds = record.output.summary.total_gpu_seconds()
                result.gpu_busy = record.output.summary.gpu_busy()
        result.warnings += record.notes.warnings
    if "compute-stats" in result.steps:
        paths["report"] = run.report_path
    evaluation = run.evaluation() if "evaluate" in steps else None
    if evaluation:
        paths["evaluation"] = run.evaluation_path
        result.verdict = evaluation.verdict.kind
        result.blocking_targets = evaluation.verdict.blocking_targets
        for column, target in evaluation.targets.items():
            result.metrics[column] = target.metrics
            if target.importance:
                result.importance_intervals[column] = target.importance
                result.importance[column] = {
                    feature: rise.value for feature, rise in target.importance.items()
                }
            result.baselines[column] = {
                name: metrics
                for name, metrics in target.baselines.items()
                if not is_earlier_version(name)
            }
    if outcome:
        result.reason = outcome.reason
        result.rejections_in_a_row = outcome.rejections_in_a_row
    if outcome and "export" in steps:  # a run that `--until` cuts short counts as stopped
        result.outcome = outcome.kind
        result.version = outcome.version
        if outcome.bundle:
            paths["bundle"] = outcome.bundle
    result.artifacts = {label: run.store.uri(path) for label, path in paths.items()}
    result.scoring = run.scoring_result()
    if result.scoring and "scores" in result.scoring.artifacts:
        result.artifacts["scores"] = result.scoring.artifacts["scores"]
    return result


def _output_paths(run: "Run", output: "StepOutput", outcome: "RunOutcome | None") -> dict[str, str]:
    from .outputs.model import ModelOutput
    from .outputs.splits import SplitsOutput
    from .outputs.stats import StatsOutput

    if isinstance(output, ModelOutput):
        return {"checkpoints": output.summary.checkpoints}
    # An unchanged run names the previous run's outputs, which may have been removed since.
    if outcome and outcome.kind == "unchanged" and not output.is_complete(run.store):
        if isinstance(output, StatsOutput) and outcome.bundle:
            return {"stats": f"{outcome.bundle}/{STATS_FILE}"}
        return {}
    if isinstance(output, SplitsOutput):
        # A program that read a folder with only some of the parts would silently miss rows.
        if output.parts_elsewhere(run.store):
            return {"manifest": output.manifest_path}
        return {"splits": output.folder}
    if isinstance(output, StatsOutput):
        return {"stats": output.stats_path}
    return {}


def check_outcome(spec: Spec, result: RunResult | ScoringResult) -> None:
    outcomes = [result.outcome]
    if isinstance(result, RunResult):
        if result.outcome == "stopped" and result.metrics:  # it passed, but was not to be promoted
            outcomes = []
        if result.scoring:
            outcomes.append(result.scoring.outcome)
    for outcome in outcomes:
        if outcome in spec.fail_on:
            error = UnwantedOutcome(f"The run counts as failed, because fail_on lists {outcome}.")
            error.run = result.run
            raise error
