"""Freezes what a run depends on, and ends the run if all of that has been judged before."""

from typing import Any, NamedTuple

from ...core.documents import fingerprint
from ...core.errors import did_you_mean
from ...core.examples.tables import find_other_files, open_other_table, without_other_tables
from ...core.io.databases.fetching import fetch_for_training
from ...core.io.files import SourceFile
from ...core.io.formats.delimited import DelimitedReader
from ...core.io.ids_in_paths import hiding_ids, without_files_of
from ...core.io.source import Source, find_inputs
from ...core.io.users.forgotten_users import ForgottenUsers
from ...core.plugins import add_import_path, source_version
from ...core.registry.previous_result import find_previous_result
from ...core.registry.versions import Registry
from ...core.report.writing import end_unchanged_run, write_report
from ...core.runs.checkpoint_paths import find_checkpoint
from ...core.runs.earlier_kinds import find_earlier_kinds
from ...core.runs.records import Snapshot, now
from ...core.runs.run import Run, RunOutputs
from ...core.runs.run_form import gpu_count, model_name, resolve_spec
from ...core.runs.step_context import StepContext
from ...core.runs.steps import Artifact, code_version
from ...core.runs.task import RunningTask, running_task
from ...core.serving.deployment import finish_deployment, warn_if_unfinished
from ...core.spec import Spec
from ...core.spec.feasibility import require_compilers, require_gpus_are_used
from ...core.spec.schema import OPERATING_SECTIONS
from ...core.spec.unused import no_effect, unused_settings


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
    epochs: int = 0,
    learning_rate: float = 0.0,
    overrides: str = "",
    gpus: str = "0",
    force: bool = False,
    end_if_unchanged: bool = False,
) -> SnapshotResult:
    with running_task("snapshot", is_first=True) as task:
        this_run = register_run(task, model_name(spec), store, run_id)
        job = resolve_spec(spec, data_path, epochs, learning_rate, overrides)
        node_selector, tolerations = job.cluster.placement(gpu_count(gpus))
        require_gpus_are_used(job.train, gpu_count(gpus))
        if job.train.compile and job.train.trains_centrally and not job.cluster.cpu_image:
            require_compilers(on_gpu=gpu_count(gpus) > 0)  # the train step has this same image
        forgotten = ForgottenUsers.load(this_run.store, job.name)
        job = fetch_for_training(forgotten.hide_in(job), this_run.store, force)
        files, lookup_files, warnings = find_inputs(job.data, outside=this_run.store.root)
        other_files = find_other_files(job, warnings, outside=this_run.store.root)
        files = without_files_of(forgotten, without_other_tables(files, other_files), job.data)
        for name, table_files in other_files.items():
            open_other_table(job, name, table_files)  # checks the columns that the spec names
        with hiding_ids(files, job.data):
            warnings += _check_against_headers(job, files, lookup_files)
        step = take_snapshot(task, this_run, job, force, files, lookup_files, other_files)
        for warning in warnings:
            step.warn(warning)
        goes_on = begin_run(step, report, end_if_unchanged)
        step.finish(None, inputs)
    return SnapshotResult(node_selector, tolerations, goes_on)


def register_run(task: RunningTask, name: str, location: str, run_id: str) -> Run:
    """Gives the run a record, before anything about its spec or data can fail."""
    this_run = Run.prepare(location, name, run_id)
    task.join(this_run)
    return this_run


def _check_against_headers(
    spec: Spec, files: list[SourceFile], lookup_files: list[SourceFile]
) -> list[str]:
    """Requires the columns that the spec uses, and warns of settings that fit none of the data."""
    wanted = [*spec.input_columns(), *spec.checks.ignore]
    source = Source(files, spec.data, spec.named_columns(), lookup_files, enough_names=wanted)
    source.require_all(spec.input_columns())
    warnings = [
        f"checks.ignore names {column!r}, which is not a column. "
        f"{did_you_mean(column, source.names)}"
        for column in spec.checks.ignore
        if column not in source.names and not spec.derives_examples
    ]
    has_delimited_file = any(isinstance(part.reader, DelimitedReader) for part in source.parts)
    if not has_delimited_file and not lookup_files:
        keys = ["columns", "delimiter", "quoting"]
        warnings += no_effect(spec.data, "data", keys, "no input is a delimited text file")
    return warnings


def take_snapshot(
    task: RunningTask,
    this_run: Run,
    spec: Spec,
    force: bool,
    files: list[SourceFile],
    lookup_files: list[SourceFile],
    other_files: dict[str, list[SourceFile]],
) -> StepContext:
    add_import_path(spec.code)
    plugins = {path: source_version(path) for path in spec.classes()}
    resume = None
    if spec.train.resume:
        resume = find_checkpoint(this_run.store, spec.name, spec.train.resume)
    settings = spec.model_dump(mode="json", exclude=OPERATING_SECTIONS)  # where 60 is 60.0
    forgotten = ForgottenUsers.load(this_run.store, spec.name)
    all_files = [files, lookup_files, other_files, resume]
    job_fingerprint = fingerprint(
        settings, all_files, code_version(), plugins, forgotten.digest, sorted(forgotten.versions)
    )
    registry = Registry(this_run.store, spec.name)
    live = registry.live()
    # The gate will need the bundle, so damage stops the run before any work is done.
    live_bundle = registry.bundle(live.number) if live else None
    snapshot = Snapshot(
        run=this_run.id,
        started=now(),
        spec=spec,
        files=files,
        lookup_files=lookup_files,
        other_files=other_files,
        resume=resume,
        force=force,
        code=code_version(),
        plugins=plugins,
        fingerprint=job_fingerprint,
        live_version=live.number if live else None,
        previous_result=None,
        earlier_kinds=find_earlier_kinds(spec, live_bundle, this_run),
        forgotten=forgotten.digest,
        versions_to_replace=sorted(forgotten.versions),
    )
    if not force:
        snapshot.previous_result = find_previous_result(registry, live, snapshot)
    return StepContext(task, this_run, snapshot, this_run.write_snapshot(snapshot))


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
