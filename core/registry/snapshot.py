"""Freezes what a run depends on: its files, its code, and what earlier runs have left."""

from typing import NamedTuple

from ..documents import fingerprint
from ..errors import Failure, StoreUnreachable, did_you_mean
from ..examples.definitions import EventSteps
from ..examples.tables import find_other_files, open_other_table, without_other_tables
from ..features.schema import FeatureSchema
from ..features.selection import EarlierKind, has_kind_from_spec
from ..inference.bundle import Bundle
from ..io.files import SourceFile
from ..io.formats.delimited import DelimitedReader
from ..io.ids_in_paths import hiding_ids, without_files_of
from ..io.input_files import find_inputs
from ..io.source import Source
from ..io.stats import Stats
from ..io.users.forgotten_users import ForgottenUsers
from ..plugins import add_import_path, source_version
from ..runs.checkpoint_paths import find_checkpoint
from ..runs.outputs.stats import StatsOutput
from ..runs.records import (
    Snapshot,
    now,
)
from ..runs.run import Run
from ..runs.step_context import StepContext
from ..runs.steps import code_version
from ..runs.task import RunningTask
from ..spec import Spec
from ..spec.columns import Link
from ..spec.schema import OPERATING_SECTIONS
from ..spec.section import no_effect
from ..store import Store
from .previous_result import find_previous_result
from .versions import Registry

#: People change these settings to give a column another type, so a change starts afresh.
_TYPE_SETTINGS = {"missing", "text", "decimal", "date_order"}


class InputTables(NamedTuple):
    files: list[SourceFile]  # of `data.path`
    lookup_files: list[SourceFile]  # of `data.users` and `data.join`
    other_files: dict[str, list[SourceFile]]  # of other logs and attribute tables, by name
    warnings: list[str]


def find_tables(spec: Spec, forgotten: ForgottenUsers, store: Store) -> InputTables:
    """Lists the files of every table, and checks their headers against the spec."""
    files, lookup_files, warnings = find_inputs(spec.data, outside=store.root)
    other_files = find_other_files(spec, warnings, outside=store.root)
    files = without_files_of(forgotten, without_other_tables(files, other_files), spec.data)
    for name, table_files in other_files.items():
        table = open_other_table(spec, name, table_files)  # checks the columns that the spec names
        other_files[name] = without_files_of(forgotten, table_files, table.data)
    lookup_files = without_files_of(forgotten, lookup_files, spec.data)
    with hiding_ids(files, spec.data):
        warnings += _check_against_headers(spec, files, lookup_files)
    return InputTables(files, lookup_files, other_files, warnings)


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
    parts = source.unshaped.parts
    if not any(isinstance(part.reader, DelimitedReader) for part in parts) and not spec.data.users:
        keys = ["columns", "delimiter", "quoting"]
        warnings += no_effect(spec.data, "data", keys, "no input is a delimited text file")
    return warnings


def take_snapshot(
    task: RunningTask, this_run: Run, spec: Spec, force: bool, tables: InputTables
) -> StepContext:
    """Stores the snapshot that all later steps read, and returns the first step's context."""
    files, lookup_files, other_files, _ = tables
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
        live_links=_links(live_bundle.schema) if live_bundle else {},
        live_events=_chosen_events(live_bundle) if live_bundle and spec.may_choose_events else None,
        forgotten=forgotten.digest,
        versions_to_replace=sorted(forgotten.versions),
    )
    if not force:
        snapshot.previous_result = find_previous_result(registry, live, snapshot)
    return StepContext(task, this_run, snapshot, this_run.write_snapshot(snapshot))


def find_earlier_kinds(spec: Spec, live: Bundle | None, this_run: Run) -> dict[str, EarlierKind]:
    """Returns the features' kinds in the live model, or in the last run that inferred alike."""
    if spec.features.listed():
        return {}
    if live and _infers_alike(live.spec(), spec):
        return _kinds(spec, live.schema, live.load_stats())
    store = this_run.store
    for run in reversed(Run.all_of(store, spec.name)):
        try:
            output = run.last_output(StatsOutput) if run.has_snapshot() else None
            if output and _infers_alike(run.snapshot.spec, spec):
                return _kinds(spec, output.load_schema(store), output.load_stats(store))
        except StoreUnreachable:
            raise
        except Failure:  # `gc` has removed the run's statistics.
            continue
    return {}


def _links(schema: FeatureSchema) -> dict[str, Link]:
    return {target.column: "log" if target.link else "identity" for target in schema.targets}


def _chosen_events(live: Bundle) -> EventSteps | None:
    events = live.derivation.events if live.derivation else None
    if not events or not live.spec().may_choose_events:
        return None
    return EventSteps(table=events.table, length=events.length, bucket=events.bucket)


def _infers_alike(earlier: Spec, spec: Spec) -> bool:
    if earlier.features.listed():
        return False
    settings = spec.data.model_dump(include=_TYPE_SETTINGS)
    return earlier.data.model_dump(include=_TYPE_SETTINGS) == settings


def _kinds(spec: Spec, schema: FeatureSchema, stats: Stats) -> dict[str, EarlierKind]:
    kinds: dict[str, EarlierKind] = {}
    for feature in schema.numeric:
        kinds[feature.column] = "date" if feature.source == "timestamp" else "numeric"
    for feature in schema.binary:
        kinds[feature.column] = "binary"
    for feature in schema.categorical:
        column = stats.columns[feature.column]
        # Labels that hardly repeat may have been numbers with stray text, which was since fixed.
        if sum(column.vocabulary.values()) >= column.count / 2:
            kinds[feature.column] = "categorical"
    # A column that was empty has not shown its kind.
    return {
        name: kind
        for name, kind in kinds.items()
        if stats.columns[name].count and not has_kind_from_spec(spec, name)
    }
