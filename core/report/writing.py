"""How a run ends, whichever step is its last."""

from ..progress import emit
from ..runs.records import REPORT, Run, RunOutcome
from ..runs.step_context import Artifact, StepContext, write_artifact
from . import render_report


def write_report(step: StepContext, shown_as: Artifact | None = None) -> None:
    step.record()  # the report is made from the run's records
    page = render_report(step.run).encode()
    step.store.write(step.run.path(REPORT), page)
    if shown_as is not None:
        write_artifact(shown_as, page)


def close_run(run: Run, ending: RunOutcome) -> None:
    run.end(ending)
    emit("outcome", f"{ending.outcome}. {ending.reason}")
