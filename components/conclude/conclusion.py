"""Works out how a run ended, from what its steps left in the store."""

from dataclasses import dataclass, field

from ...core.registry.score_sets import why_not_scored_after_retraining
from ...core.runs.records import FailureRecord, Heartbeat, now
from ...core.runs.result import RunResult, ScoringResult, summarise_run
from ...core.runs.run import Run, ScoringRun
from ...core.runs.steps import STEPS, memory_setting
from ...core.spec import Spec
from ...core.spec.operations import Event
from ...core.store import Store


@dataclass
class Conclusion:
    """Says how a run ended, even if it failed before it could store an outcome."""

    name: str  # the model's
    run_id: str
    kind: str  # the outcome, or `failed`
    reason: str
    run: Run | None = None  # is None if the store cannot be read
    spec: Spec | None = None  # as the run's snapshot has it
    result: RunResult | ScoringResult | None = None
    pipeline: str = "retrain"
    #: What else someone should know, by event.
    alerts: dict[Event, str] = field(default_factory=dict)

    @property
    def title(self) -> str:
        what = "scoring" if self.pipeline == "score" else "retraining"
        if self.kind == "promoted" and self.result:
            return f"{self.name}: version {self.result.version} is live"
        return f"{self.name}: {what} {'done' if self.kind == 'scored' else self.kind}"

    @property
    def has_failed(self) -> bool:
        """A step that fails after the outcome was decided fails the run too."""
        return self.kind == "failed" or "failed" in self.alerts

    @property
    def scoring(self) -> ScoringResult | None:
        return self.result.scoring if isinstance(self.result, RunResult) else self.result


def read_conclusion(store: Store, name: str, run_id: str, pipeline: str) -> Conclusion:
    """Reads how a run ended. Call it only once no step is running any more."""
    scoring_run = ScoringRun(store, name, run_id)
    if pipeline == "score":
        scoring = scoring_run.scoring_result()
        kind = scoring.outcome if scoring else "failed"
        reason = scoring.reason if scoring else _explain_failure(scoring_run)
        return Conclusion(
            name, run_id, kind, reason, scoring_run, result=scoring, pipeline=pipeline
        )

    run = Run(store, name, run_id)
    spec = run.snapshot.spec if run.has_snapshot() else None
    if run.outcome() is None:
        return Conclusion(name, run_id, "failed", _explain_failure(run), run, spec)
    result = summarise_run(run, STEPS)
    conclusion = Conclusion(name, run_id, result.outcome, result.reason, run, spec, result)
    failure, heartbeat = run.failure(), run.heartbeat()
    if failure and failure.step == "export" and failure.message in result.reason:
        conclusion.alerts["failed"] = "The new version could not be deployed."
    elif heartbeat and not run.task_records(heartbeat.step):  # it decided, and did not finish
        conclusion.alerts["failed"] = _explain_failure(run)
    elif result.scoring is None and scoring_run.heartbeat():
        conclusion.alerts["failed"] = _explain_failure(scoring_run)
    elif result.scoring is None and spec and not why_not_scored_after_retraining(spec, store):
        conclusion.alerts["failed"] = "score left no record. Its pod did not start, or was killed."
    elif result.scoring and result.scoring.outcome == "stopped":
        conclusion.alerts["stopped"] = f"Scoring was stopped. {result.scoring.reason}"
    return conclusion


def _explain_failure(run: Run) -> str:
    heartbeat = run.heartbeat()
    if heartbeat is None:
        return (
            "The first step left no record. Its pod did not start, or was killed at once. See the "
            "run in Kubeflow, or try `userfold doctor`."
        )
    step = heartbeat.step
    if heartbeat.is_working:
        message = (
            "It was killed, most likely because it ran out of memory. On a cluster, raise "
            f"{memory_setting(step)}."
        )
        # The step could not record this, and `runs list` would take it to be still running.
        run.write_failure(FailureRecord(step=step, message=message, status=1))
        run.write_heartbeat(Heartbeat(step=step, at=now(), is_working=False))
    failure = run.failure()
    if failure and failure.step == step and not run.task_records(step):
        return f"{step} failed: {failure.message}"
    return f"The step after {step} left no record. Its pod did not start, or was killed at once."
