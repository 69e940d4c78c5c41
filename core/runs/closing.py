"""How a run ends, whichever step is its last."""

from ..progress import emit
from ..report import render_report
from .records import REPORT, Ending, Run
from .step import Artifact, Step, write_artifact


def write_report(step: Step, shown_as: Artifact | None = None) -> None:
    step.record()  # the report is made from the run's records
    page = render_report(step.run).encode()
    step.store.write(step.run.path(REPORT), page)
    if shown_as is not None:
        write_artifact(shown_as, page)


def close_run(run: Run, ending: Ending) -> None:
    run.end(ending)
    emit("outcome", f"{ending.outcome}. {ending.reason}")
