"""Summarises the training users' rows, fits the features to them, and checks them for drift."""

from functools import partial
from typing import Any

from ...core.checks.leakage import leakage_warnings, sample_training_rows
from ...core.checks.trainability import require_trainable_data
from ...core.examples.definitions import Derivation
from ...core.examples.event_fitting import fit_events
from ...core.examples.windows import Windows, fit_time_step
from ...core.features.schema import FeatureSchema
from ...core.features.schema_fitting import (
    fit_features,
    fit_fold,
    kinds_to_keep,
    label_totals,
    links_to_keep,
    measure_samples,
    with_links,
)
from ...core.features.selection import default_kind, select_features
from ...core.io.column_types.type_inference import Column
from ...core.io.stats import Stats
from ...core.runs.checkpoint_paths import require_resumable
from ...core.runs.outputs.split_reader import Splits
from ...core.runs.outputs.splits import SplitsOutput
from ...core.runs.outputs.stats import NoSummary, StatsOutput
from ...core.runs.outputs.step_output import OutputWriter, PendingOutput
from ...core.runs.step_context import StepContext, running_step
from ...core.runs.steps import Artifact
from ...core.spec import Spec
from ...core.spec.columns import Kind, Link
from .preflight import run_preflight
from .stored_summaries import summarise_new_files


def spec_settings(spec: Spec) -> list[Any]:
    """Returns the parts of the spec that belong in the step's cache key."""
    data = spec.data.model_dump(include={"samples", "weight", "veto"})
    labels = [
        target.model_dump(exclude={"weight", "loss", "loss_options"}) for target in spec.targets
    ]
    return [spec.features, labels, spec.score, Windows.from_spec(spec), data]


def run(inputs: Artifact, splits: Artifact, stats: Artifact, report: Artifact | None) -> bool:
    """Fits or reuses the feature schema, runs the data checks, and returns whether to train."""
    with running_step(StatsOutput.STEP, inputs) as step:
        rows = _receive_rows(step, splits)
        output = _fit_with_earlier_kinds(step, rows)
        should_train = run_preflight(step, rows.output, output, report)
        if should_train:
            _require_trainable(step, rows, output)
        step.finish(output, stats)
    return should_train


def _require_trainable(step: StepContext, rows: Splits, stats: StatsOutput) -> None:
    """Refuses a job that is sure to fail, before a GPU is requested."""
    spec, schema = step.spec, stats.load_schema(step.store)
    if step.snapshot.resume:
        require_resumable(step.snapshot.resume, spec, schema)
    folds = rows.output.summary.folds
    require_trainable_data(spec, schema, stats.load_stats(step.store), rows, folds)
    if spec.classes():
        from ...core.training.fit import try_own_classes  # it imports torch

        try_own_classes(spec, schema, rows)


def _receive_rows(step: StepContext, splits: Artifact) -> Splits:
    output = step.receive(splits, SplitsOutput)
    return Splits(step.store, output.with_all_users_in_train() if output.summary.folds else output)


def reuse_or_compute(step: StepContext, splits: SplitsOutput, write: OutputWriter) -> StatsOutput:
    return step.reuse_or_make(StatsOutput, _cache_key(step, splits, {}), write)


def _fit_with_earlier_kinds(step: StepContext, rows: Splits) -> StatsOutput:
    """Fits the features, and fits them again if a kind or a target's link changed needlessly.

    Only the kinds that differ from the inferred ones are in the cache key. Otherwise a second run
    could not reuse the output of the first, which had no earlier kinds.
    """

    def fit(kept_kinds: dict[str, Kind], kept_links: dict[str, Link]) -> StatsOutput:
        cache_key = [*_cache_key(step, rows.output, kept_kinds), *kept_links.items()]
        compute = partial(_compute, step, rows, kept_kinds, kept_links)
        return step.reuse_or_make(StatsOutput, cache_key, compute)

    _, kept_kinds = _select(step, rows.columns())
    output = fit(kept_kinds, {})
    earlier_kinds, live_links = step.snapshot.earlier_kinds, step.snapshot.live_links
    if not earlier_kinds and not live_links:
        return output
    stats = output.load_stats(step.store)
    changed = kinds_to_keep(earlier_kinds, output.load_schema(step.store), stats)
    kept_links = links_to_keep(step.spec, live_links, stats.columns)
    return fit(kept_kinds | changed, kept_links) if changed or kept_links else output


def _select(
    step: StepContext, columns: dict[str, Column]
) -> tuple[dict[str, Kind], dict[str, Kind]]:
    """Returns the kind of each feature, and those of them that only earlier runs explain."""
    earlier_kinds = step.snapshot.earlier_kinds
    kinds, _ = select_features(step.spec, columns, earlier_kinds)
    kept_kinds: dict[str, Kind] = {
        name: kind
        for name, kind in kinds.items()
        if name in earlier_kinds and kind != default_kind(columns[name])
    }
    return kinds, kept_kinds


def _cache_key(step: StepContext, splits: SplitsOutput, kept_kinds: dict[str, Kind]) -> list[Any]:
    samples = step.spec.data.samples
    dataset_source = step.snapshot.plugins.get(samples.dataset) if samples else None
    return [splits.digest, dataset_source, spec_settings(step.spec), kept_kinds]


def _compute(
    step: StepContext,
    splits: Splits,
    kept_kinds: dict[str, Kind],
    kept_links: dict[str, Link],
    pending: PendingOutput,
) -> NoSummary:
    spec = with_links(step.spec, kept_links)
    columns = splits.columns()
    kinds, pending.warnings = select_features(spec, columns, step.snapshot.earlier_kinds)
    for name, kind in kept_kinds.items():
        pending.warnings.append(
            f"Column {name!r} stays {kind}, as in earlier runs, although this data alone would "
            "give it another kind. To change that, list the features by kind in the spec."
        )
    stats = summarise_new_files(step, kinds, splits, pending)
    train_size = splits.output.summary.splits["train"]
    schema = fit_features(
        spec,
        kinds,
        columns,
        stats,
        (train_size.users, train_size.rows),
        lambda schema: label_totals(schema, splits.as_stored()),
        pending.warnings,
        kept_kinds,
        splits,
    )
    if spec.data.samples:
        schema.samples = measure_samples(spec.data.samples, splits)
    sample = sample_training_rows(splits, [spec.data.user, *schema.columns])
    derivation = splits.output.load_derivation(step.store)
    if derivation:
        _find_past_totals(spec, derivation, schema)
    sequence = derivation.events if derivation else None
    if sequence:
        schema.events = fit_events(spec, sequence, schema, splits)
        schema.update_format()
    # The past of a log may well predict. Whether it was written later is tested when it is split.
    trusted = [name for name, column in columns.items() if column.derived_by == "history"]
    trusted += spec.features.known_in_advance
    pending.warnings += leakage_warnings(schema, stats, sample, spec.data.user, trusted)
    windows = schema.windows
    if windows and windows.horizons and windows.time:
        rows = next(splits.tables("train", windows.columns))
        windows.step = fit_time_step(windows, rows, splits.columns()[windows.time].time_zone)
    for fold in splits.output.summary.folds:
        fold_stats, fold_schema = fit_fold(spec, kinds, schema, splits, fold)
        if sequence:
            fold_rows = splits.for_fold(fold)
            fold_schema.events = fit_events(spec, sequence, fold_schema, fold_rows, schema.events)
            fold_schema.update_format()
        StatsOutput.write(pending, fold_stats, fold_schema, fold)
    return StatsOutput.write(pending, Stats(rows=train_size.rows, columns=stats), schema)


def _find_past_totals(spec: Spec, derivation: Derivation, schema: FeatureSchema) -> None:
    labels = {target.column: target.label for target in spec.targets}
    for target in schema.targets:
        if target.HAS_LINEAR_PATH and (label := labels[target.column]):
            target.past_totals = [
                feature.name for feature in derivation.features if feature.is_past_total_of(label)
            ]
