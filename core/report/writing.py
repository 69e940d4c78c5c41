"""Stores a run's report, and shows it in the Kubeflow UI."""

from contextlib import suppress

from ..documents import DamagedFile
from ..evaluation.results import Evaluation
from ..inference.bundle import Bundle
from ..registry.score_sets import ScoreSets
from ..registry.track_record import end_run
from ..runs.records import PreviousResult, RunOutcome
from ..runs.run import Run, RunOutputs
from ..runs.step_context import StepContext
from ..runs.steps import Artifact, write_artifact
from .page import ReportContents, render_failure, render_report


def write_report(
    step: StepContext,
    artifact: Artifact | None,
    outputs: RunOutputs,
    outcome: RunOutcome | None,
    evaluation: Evaluation | None = None,
) -> None:
    """Reports on the outputs that this very task was given or has made."""
    contents = ReportContents(
        step.snapshot,
        outputs,
        outcome,
        evaluation,
        step.run.data_checks(),
        step.snapshot_warnings(),
        ScoreSets(step.store, step.spec.name).performance(),
    )
    page = render_report(contents).encode()
    step.store.write(step.run.report_path, page)
    if artifact is not None:
        write_artifact(artifact, page)


def render_failed_run(run: Run, reason: str) -> str:
    """Returns the report of a run that failed or died, with whatever its steps had finished."""
    with suppress(DamagedFile):  # which may be why it failed
        if run.has_snapshot():
            contents = ReportContents(
                run.snapshot, run.last_outputs(), None, None, run.data_checks(), failure=reason
            )
            return render_report(contents)
    return render_failure(run, reason)


def end_unchanged_run(
    step: StepContext, previous: PreviousResult, artifact: Artifact | None
) -> None:
    """Ends the run with the evaluation and the outputs of the run that did the same job."""
    evaluation = None
    if previous.bundle:
        evaluation = Bundle(step.store, previous.bundle).load_evaluation()
        step.run.write_evaluation(evaluation)
    outcome = previous.as_outcome()
    end_run(step, outcome)
    write_report(step, artifact, step.run.last_outputs(), outcome, evaluation)
