"""Stores a run's report, and shows it in the Kubeflow UI."""

from ..evaluation.results import Evaluation
from ..runs.artifacts import Artifact, write_artifact
from ..runs.records import RunOutcome
from ..runs.run import RunOutputs
from ..runs.step_context import StepContext
from .page import ReportContents, render_report


def write_report(
    step: StepContext,
    artifact: Artifact | None,
    outputs: RunOutputs,
    outcome: RunOutcome | None,
    evaluation: Evaluation | None = None,
) -> None:
    """Reports on the outputs that this very task was given or has made."""
    contents = ReportContents(step.snapshot, outputs, outcome, evaluation, step.run.data_checks())
    page = render_report(contents).encode()
    step.store.write(step.run.report_path, page)
    if artifact is not None:
        write_artifact(artifact, page)
