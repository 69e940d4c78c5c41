"""Freezes what a run depends on, and fails early on what can be known early."""

from ...core.documents import fingerprint
from ...core.errors import InputError
from ...core.outputs.step_output import code_version
from ...core.plugins import add_import_path, source_version
from ...core.progress import emit
from ...core.registry.versions import Registry
from ...core.runs.checkpoint_paths import find_checkpoint
from ...core.runs.records import Run, Snapshot, now
from ...core.runs.step_context import StepContext
from ...core.spec import Spec, dump_spec
from ...core.spec.schema import is_safe_name
from ...core.store import open_store
from ...core.tables.files import SourceFile
from ...core.tables.source import Source, find_inputs
from .previous_result import find_previous_result


def register_run(step: StepContext, name: str, store: str, run_id: str) -> None:
    """Gives the run a record, before anything about its spec or data can fail."""
    if not is_safe_name(run_id):
        raise InputError(f"{run_id!r} cannot name a run. Use letters, digits and dashes.")
    step.store = open_store(store)
    step.store.prepare()
    step.announce(Run(step.store, name, run_id))


def take_snapshot(step: StepContext, spec: Spec, store: str, run_id: str, force: bool) -> None:
    register_run(step, spec.name, store, run_id)  # pipelines of release 0.1.0 call only this
    files, lookup_files, warnings = find_inputs(spec.data, outside=step.store.root)
    for warning in warnings:
        emit("warning", warning)
    named = spec.named_columns()
    source = Source(files, spec.data, named, lookup_files)
    for column, key in named.items():
        source.require(column, key)
    freeze(step, spec, run_id, force, files, lookup_files)


def freeze(
    step: StepContext,
    spec: Spec,
    run_id: str,
    force: bool,
    files: list[SourceFile],
    lookup_files: list[SourceFile],
) -> None:
    add_import_path(spec.code)
    plugins = {path: source_version(path) for path in spec.classes()}
    resume = (
        find_checkpoint(step.store, spec.name, spec.train.resume) if spec.train.resume else None
    )
    settings = spec.model_dump(exclude={"cluster", "serving"})
    job = fingerprint(settings, files, lookup_files, resume, code_version(), plugins)
    registry = Registry(step.store, spec.name)
    live = registry.live()
    step.snapshot = Snapshot(
        run=run_id,
        started=now(),
        spec=spec,
        files=files,
        lookup_files=lookup_files,
        resume=resume,
        force=force,
        code=code_version(),
        plugins=plugins,
        fingerprint=job,
        live_version=live and live.number,
        previous_result=None if force else find_previous_result(registry, live, job),
    )
    step.store.write(f"{step.run.folder}/spec.yaml", dump_spec(spec).encode())
    step.store.write(f"{step.run.folder}/inputs.json", step.snapshot.to_bytes())
