"""Scores with the live model, and publishes the scores unless a data check stops them."""

import time

from ...core.errors import Failure
from ...core.io.databases.fetching import fetch_sources, with_stored_extracts
from ...core.progress import emit, is_local_run
from ...core.registry.score_sets import why_not_scored_after_retraining
from ...core.report.scoring_page import render_scoring_report
from ...core.runs.bulk_work import begin_bulk_work
from ...core.runs.result import ScoringResult, summarise_run
from ...core.runs.run import Run, ScoringRun
from ...core.runs.run_form import model_name, resolve_scoring_spec
from ...core.runs.steps import STEPS, Artifact, write_artifact
from ...core.runs.task import running_task
from ...core.scoring.publishing import score_with_live_model
from ...core.spec import Spec
from ...core.spec.durations import NEWEST


def run(
    spec: str,
    store: str,
    run_id: str,
    report: Artifact | None = None,
    data_path: str = "",
    as_of: str = "",
    overrides: str = "",
    after_retraining: bool = False,
) -> ScoringResult | None:
    """Runs the score step. `after_retraining` takes the spec from the run with the same id."""
    with running_task("score", is_first=not after_retraining) as task:
        this_run = ScoringRun.prepare(store, model_name(spec), run_id)
        retraining = Run(this_run.store, this_run.name, run_id)
        if after_retraining:
            job = retraining.snapshot.spec
            if reason := why_not_scored_after_retraining(job, this_run.store):
                _show_skipped(reason, report)
                return None
            task.join(this_run)
        else:
            task.join(this_run)
            job = resolve_scoring_spec(spec, data_path, overrides)
        begin_bulk_work(this_run, job)
        job, warnings = _fetch(job, this_run, after_retraining)
        result = score_with_live_model(
            job, this_run, None if as_of.strip() in ("", NEWEST) else as_of
        )
        result.warnings += warnings

        page = render_scoring_report(job.name, result, this_run.summary()).encode()
        this_run.store.write(this_run.report_path, page)
        if report is not None:
            write_artifact(report, page)
        this_run.write_scoring_result(result)
        for warning in result.warnings:
            emit("warning", warning)
        how = f"{time.perf_counter() - task.started:.1f} s"
        emit("outcome", f"{result.outcome}. {result.reason}")
        emit("done", f"score ({how})", step="score", how=how)
        if not is_local_run():  # for `userfold submit --wait`
            whole_result = summarise_run(retraining, STEPS) if after_retraining else result
            emit("result", whole_result.model_dump_json())
    return result


def _show_skipped(reason: str, report: Artifact | None) -> None:
    text = f"Nothing was scored, because {reason}."
    emit("note", text)
    emit("done", "score (skipped)", step="score", how="skipped")
    if report is not None:
        write_artifact(report, text.encode())


def _fetch(spec: Spec, this_run: ScoringRun, after_retraining: bool) -> tuple[Spec, list[str]]:
    """Fetches the databases' rows, and returns the spec that points at them, with any warnings."""
    store = this_run.store
    if after_retraining:  # that run has just fetched the others
        return fetch_sources(spec, store, ["scoring"]), []
    spec = fetch_sources(spec, store, spec.sources().keys() - {"data"})
    try:
        return fetch_sources(spec, store, ["data"]), []
    except Failure as error:
        if not spec.scoring.path:  # otherwise `data` is needed only for labels
            raise
        return with_stored_extracts(spec, store), [f"No new labels were fetched. {error}"]
