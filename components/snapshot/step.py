"""Freezes what a run depends on, and fails early on what can be known early."""

from ...core.documents import fingerprint
from ...core.errors import InputError
from ...core.plugins import look_in, source_version
from ...core.progress import emit
from ...core.registry.versions import Registry
from ...core.runs.checkpoint_paths import find_checkpoint
from ...core.runs.outputs import code_version
from ...core.runs.records import Run, Snapshot, now
from ...core.runs.step import Step
from ...core.spec import Spec, dump_spec
from ...core.spec.schema import is_safe_name
from ...core.store import open_store
from ...core.tables.files import SourceFile
from ...core.tables.source import Source, find_inputs
from .precedent import find_precedent


def register_run(step: Step, name: str, store: str, run_id: str) -> None:
    """Gives the run a record, before anything about its spec or data can fail."""
    if not is_safe_name(run_id):
        raise InputError(f"{run_id!r} cannot name a run. Use letters, digits and dashes.")
    step.store = open_store(store)
    step.store.prepare()
    step.announce(Run(step.store, name, run_id))


def take_snapshot(step: Step, spec: Spec, store: str, run_id: str, force: bool) -> None:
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
    step: Step,
    spec: Spec,
    run_id: str,
    force: bool,
    files: list[SourceFile],
    lookup_files: list[SourceFile],
) -> None:
    look_in(spec.code)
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
        rival=live and live.number,
        precedent=None if force else find_precedent(registry, live, job),
    )
    step.store.write(f"{step.run.folder}/spec.yaml", dump_spec(spec).encode())
    step.store.write(f"{step.run.folder}/inputs.json", step.snapshot.to_bytes())
