"""Ends a run on a cluster. KFP's own status cannot be trusted here, so all comes from the store."""

import sys
import traceback
from typing import Any

from ...core.errors import Failure, InputError
from ...core.images import release_mismatch
from ...core.progress import emit
from ...core.report.kfp_metrics import log_headlines
from ...core.report.page import render_notice
from ...core.runs.result import check_outcome
from ...core.runs.run import Run
from ...core.runs.run_form import model_name, resolve_spec
from ...core.runs.steps import Artifact, write_artifact
from ...core.runs.task import running_task
from ...core.spec import Spec
from ...core.store import open_store
from ...core.store.outages import waiting_for_store
from .conclusion import Conclusion, read_conclusion
from .notifications import announce


def run(
    spec: str,
    store: str,
    run_id: str,
    report: Artifact,
    verdict: Any,
    pipeline: str = "retrain",
    overrides: str = "",
) -> None:
    """Fails if the run has failed, and never otherwise.

    Retry in Kubeflow repeats only the tasks that failed. Had this one succeeded, a retried run
    would keep the verdict `failed`, and neither people nor MLflow would hear how it really ended.
    """
    emit("start", "conclude")
    name, job = "unnamed", None
    try:
        with waiting_for_store():
            name = model_name(spec)
            job = _parse_if_valid(spec, overrides)
            if mismatch := release_mismatch():
                conclusion = Conclusion(name, run_id, "failed", mismatch, pipeline=pipeline)
            else:
                conclusion = read_conclusion(open_store(store), name, run_id, pipeline)
    except Exception as error:  # someone must hear of this run, above all if the store is down
        if not isinstance(error, Failure | OSError):
            traceback.print_exc()
        conclusion = Conclusion(
            name, run_id, "failed", f"How the run ended is not known. {error}", pipeline=pipeline
        )
    try:
        for warning in announce(conclusion.spec or job, conclusion):
            emit("warning", warning)
        _show(conclusion, report, verdict)
    except Exception:
        traceback.print_exc()
        write_artifact(report, render_notice(conclusion.title, conclusion.reason).encode())
    if conclusion.has_failed:
        reason = conclusion.alerts.get("failed", conclusion.reason)
        # Kubeflow keeps no artifact of a task that fails.
        page = f"For its report, run: userfold runs show {run_id} --report report.html"
        emit(
            "error", f"{reason}\nThis task fails with the run, so that Retry repeats it too. {page}"
        )
        sys.exit(InputError.exit_status)  # on which the Argo target does not retry by itself
    emit("done", "conclude")


def run_outcome_check(
    spec: str, store: str, run_id: str, pipeline: str = "retrain", overrides: str = ""
) -> None:
    with running_task("check-outcome"):
        conclusion = read_conclusion(open_store(store), model_name(spec), run_id, pipeline)
        assert conclusion.result, "this task runs only after all the others have succeeded"
        emit("result", conclusion.result.model_dump_json())
        check_outcome(conclusion.spec or resolve_spec(spec, overrides), conclusion.result)
        emit("done", "check-outcome")


def _parse_if_valid(spec: str, overrides: str) -> Spec | None:
    """A run that failed on its overrides is still reported as its spec says."""
    for text in (overrides, ""):
        try:
            return resolve_spec(spec, text)
        except Failure:
            continue
    return None


def _show(conclusion: Conclusion, report: Artifact, verdict: Any) -> None:
    """Puts the verdict and the report at the top level of the run in the UI."""
    run: Run | None = conclusion.run
    page = run.store.read(run.report_path) if run else None
    write_artifact(report, page or render_notice(conclusion.title, conclusion.reason).encode())
    rows = {"outcome": conclusion.kind, "reason": conclusion.reason}
    for event, text in conclusion.alerts.items():
        rows[event] = text
    log_headlines(verdict, rows, run.evaluation() if run else None)
    emit("outcome", f"{conclusion.kind}. {conclusion.reason}")
    if conclusion.result and conclusion.kind != "failed":
        emit("result", conclusion.result.model_dump_json())
