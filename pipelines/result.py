"""What a finished run amounts to, read back from the store."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field

from ..core.evaluation import EVALUATION, Estimate, Evaluation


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


def read_result(location: str, name: str, run: str, steps: Sequence[str]) -> RunResult:
    # These import pyarrow, which compiling does not need.
    from ..core.runs import StepRecord, run_folder
    from ..core.store import open_store

    store, folder = open_store(location), run_folder(name, run)
    result = RunResult(run=run, artifacts={"spec": store.uri(f"{folder}/spec.yaml")})
    for step in steps:
        record = store.load(f"{folder}/{step}.json", StepRecord)
        result.steps[step] = StepResult(seconds=record.seconds, cached=record.cached)
        if (output := record.output) is None:
            continue
        result.warnings += output.warnings
        if step == "split-by-user":
            result.artifacts["splits"] = store.uri(output.folder)
        elif step == "compute-stats":
            result.artifacts["stats"] = store.uri(output.path("stats.json"))
        elif step == "train":
            result.artifacts["checkpoints"] = store.uri(output.summary["checkpoints"])
        elif step == "evaluate":
            result.artifacts["report"] = store.uri(output.path(EVALUATION))
            for column, found in store.load(output.path(EVALUATION), Evaluation).targets.items():
                result.metrics[column], result.baselines[column] = found.metrics, found.baselines
        elif step == "export":
            result.artifacts["bundle"] = record.result["bundle"]
            result.outcome, result.reason = record.result["outcome"], record.result["reason"]
            result.version = record.result["version"]
    return result
