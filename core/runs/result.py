"""What a finished run amounts to, read back from the store."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, Field

from ..evaluation.results import EVALUATION, Estimate

if TYPE_CHECKING:
    from .records import Run


class StepResult(BaseModel):
    seconds: float
    cached: bool


class RunResult(BaseModel):
    """As JSON, this is what `userfold run --json` prints."""

    run: str
    outcome: Literal["promoted", "rejected", "unchanged", "stopped"] = "stopped"
    reason: str = ""
    version: int | None = None
    steps: dict[str, StepResult] = Field(default_factory=dict)
    artifacts: dict[str, str] = Field(default_factory=dict)
    metrics: dict[str, dict[str, Estimate]] = Field(default_factory=dict)
    #: By target, then `constant` or `live`, then metric.
    baselines: dict[str, dict[str, dict[str, float]]] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)


def summarise_run(run: "Run", steps: Sequence[str]) -> RunResult:
    result = RunResult(run=run.id)
    places = {"spec": run.path("spec.yaml")} if run.has_snapshot() else {}
    for step in steps:
        if (record := run.record(step)) is None:
            continue
        result.steps[step] = StepResult(seconds=record.seconds, cached=record.cached)
        if (output := record.output) is None:
            continue
        result.warnings += output.warnings + record.result.get("warnings", [])
        if step == "split-by-user":
            places["splits"] = output.folder
        elif step == "compute-stats":
            places |= {"stats": output.path("stats.json"), "report": run.path("report.html")}
        elif step == "train":
            places["checkpoints"] = output.summary["checkpoints"]
    if "evaluate" in steps and (evaluation := run.evaluation()):
        places["evaluation"] = run.path(EVALUATION)
        for column, found in evaluation.targets.items():
            result.metrics[column], result.baselines[column] = found.metrics, found.baselines
    ending = run.ending()
    if ending and ("export" in steps or ending.outcome == "stopped"):
        result.outcome, result.reason, result.version = (
            ending.outcome,
            ending.reason,
            ending.version,
        )
        places |= {"bundle": ending.bundle} if ending.bundle else {}
    result.artifacts = {label: run.store.uri(path) for label, path in places.items()}
    return result
