"""Summarises a run from its records in the store."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, Field

from ..evaluation.results import Estimate, VerdictKind, is_earlier_version
from ..features.stats import STATS_FILE

if TYPE_CHECKING:  # they import pyarrow, which `submit` does not need
    from ..outputs.step_output import StepOutput
    from .records import RunOutcome
    from .run import Run


class StepResult(BaseModel):
    seconds: float
    cached: bool


class RunResult(BaseModel):
    """The result of a run. As JSON, this is what `userfold run --json` prints."""

    run: str
    outcome: Literal["promoted", "rejected", "unchanged", "stopped"] = "stopped"
    reason: str = ""
    #: What the gate found, if the run got that far.
    verdict: VerdictKind | None = None
    rejections_in_a_row: int = 0
    version: int | None = None
    steps: dict[str, StepResult] = Field(default_factory=dict)
    artifacts: dict[str, str] = Field(default_factory=dict)
    metrics: dict[str, dict[str, Estimate]] = Field(default_factory=dict)
    #: The baselines' metrics: by target, then `constant` or `live`, then metric.
    baselines: dict[str, dict[str, dict[str, float]]] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)


def summarise_run(run: "Run", steps: Sequence[str]) -> RunResult:
    """`steps` are those that were asked for, which with `--until` are not all."""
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
        result.warnings += record.notes.warnings
    if "compute-stats" in result.steps:
        paths["report"] = run.report_path
    evaluation = run.evaluation() if "evaluate" in steps else None
    if evaluation:
        paths["evaluation"] = run.evaluation_path
        result.verdict = evaluation.verdict.kind
        for column, target in evaluation.targets.items():
            result.metrics[column] = target.metrics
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
    return result


def _output_paths(run: "Run", output: "StepOutput", outcome: "RunOutcome | None") -> dict[str, str]:
    from ..outputs.model import ModelOutput
    from ..outputs.splits import SplitsOutput
    from ..outputs.stats import StatsOutput

    if isinstance(output, ModelOutput):
        return {"checkpoints": output.summary.checkpoints}
    # An unchanged run names the previous run's outputs, which may have been removed since.
    if outcome and outcome.kind == "unchanged" and not output.is_complete(run.store):
        if isinstance(output, StatsOutput) and outcome.bundle:
            return {"stats": f"{outcome.bundle}/{STATS_FILE}"}
        return {}
    if isinstance(output, SplitsOutput):
        return {"splits": output.folder}
    if isinstance(output, StatsOutput):
        return {"stats": output.stats_path}
    return {}
