"""Freezes what a run depends on, and ends the run if all of that has been judged before."""

from typing import Any, NamedTuple

from ...core.io.databases.fetching import fetch_for_training
from ...core.io.users.forgotten_users import ForgottenUsers
from ...core.registry.snapshot import find_tables, take_snapshot
from ...core.registry.versions import Registry
from ...core.report.writing import end_unchanged_run, write_report
from ...core.runs.run import Run, RunOutputs
from ...core.runs.run_form import gpu_count, model_name, resolve_spec
from ...core.runs.step_context import StepContext
from ...core.runs.steps import Artifact
from ...core.runs.task import running_task
from ...core.serving.deployment import finish_deployment, warn_if_unfinished
from ...core.spec.feasibility import require_compilers, require_gpus_are_used
from ...core.spec.unused import unused_settings


class SnapshotResult(NamedTuple):
    # The train step's placement is decided here, so that 0 GPUs in the run form frees it of both.
    node_selector: dict[str, str]
    tolerations: list[dict[str, Any]]
    #: Whether the run goes on.
    Output: bool


def run(
    spec: str,
    store: str,
    run_id: str,
    inputs: Artifact,
    report: Artifact | None = None,
    data_path: str = "",
    epochs: str = "",
    learning_rate: str = "",
    overrides: str = "",
    gpus: str = "0",
    force: bool = False,
    end_if_unchanged: bool = False,
) -> SnapshotResult:
    with running_task("snapshot", is_first=True) as task:
        this_run = Run.prepare(store, model_name(spec), run_id)
        task.join(this_run)  # first, so that a fault in the spec or the data is recorded too
        job = resolve_spec(spec, overrides, data_path, epochs, learning_rate)
        node_selector, tolerations = job.cluster.placement(gpu_count(gpus))
        require_gpus_are_used(job.train, gpu_count(gpus))
        if job.train.compile and job.train.trains_centrally and not job.cluster.cpu_image:
            require_compilers(on_gpu=gpu_count(gpus) > 0)  # the train step has this same image
        forgotten = ForgottenUsers.load(this_run.store, job.name)
        job = fetch_for_training(forgotten.hide_in(job), this_run.store, force)
        tables = find_tables(job, forgotten, this_run.store)
        step = take_snapshot(task, this_run, job, force, tables)
        for warning in tables.warnings:
            step.warn(warning)
        goes_on = begin_run(step, report, end_if_unchanged)
        step.finish(None, inputs)
    return SnapshotResult(node_selector, tolerations, goes_on)


def begin_run(step: StepContext, report: Artifact | None, end_if_unchanged: bool) -> bool:
    """Writes the report so far, and returns whether the run goes on.

    `end_if_unchanged` is false with `--until`.
    """
    for warning in unused_settings(step.spec):
        step.warn(warning)
    registry = Registry(step.store, step.spec.name)
    if end_if_unchanged and not step.spec.is_trial:
        finish_deployment(registry, step.spec.serving, step.warn)
    else:  # a run that cannot promote never writes to what servers read
        warn_if_unfinished(registry, step.warn)
    previous = step.snapshot.previous_result
    if previous and end_if_unchanged:
        end_unchanged_run(step, previous, report)
        return False
    write_report(step, report, RunOutputs(), outcome=None)
    return True
