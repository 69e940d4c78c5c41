"""Summarises the training users' rows, fits the features to them, and checks them for drift."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ...core.checks.leakage import ROWS_SAMPLED, leakage_warnings
from ...core.checks.trainability import require_trainable_data
from ...core.examples.windows import Windows, fit_time_step
from ...core.features.column_fitting import apply_label_totals, label_totals
from ...core.features.samples import SampleInput
from ...core.features.schema import FeatureSchema
from ...core.features.schema_fitting import fit_schema, kinds_to_keep
from ...core.features.selection import default_kind, select_features
from ...core.features.summaries import SummaryCache, summarise, summarise_share
from ...core.io.column_types.type_inference import Column
from ...core.io.stats import ColumnStats, Stats
from ...core.parallel import Worker
from ...core.runs.outputs.split_reader import Splits
from ...core.runs.outputs.splits import SplitSize, SplitsOutput
from ...core.runs.outputs.stats import NoSummary, StatsOutput
from ...core.runs.outputs.step_output import OutputWriter, PendingOutput
from ...core.runs.step_context import StepContext, running_step
from ...core.runs.steps import Artifact
from ...core.spec import Spec
from ...core.spec.columns import Kind
from ...core.spec.data import Samples
from ...core.spec.section import no_effect
from .folds import write_fold_stats
from .preflight import run_preflight


def spec_settings(spec: Spec) -> list[Any]:
    """Returns the parts of the spec that belong in the step's cache key."""
    data = spec.data.model_dump(include={"samples", "weight", "veto"})
    labels = [
        target.model_dump(exclude={"weight", "loss", "loss_options"}) for target in spec.targets
    ]
    return [spec.features, labels, spec.score, Windows.from_spec(spec), data]


def run(inputs: Artifact, splits: Artifact, stats: Artifact, report: Artifact | None) -> bool:
    """Returns whether to train."""
    with running_step(StatsOutput.STEP, inputs) as step:
        rows = _receive_rows(step, splits)
        output = _fit_with_earlier_kinds(step, rows)
        should_train = run_preflight(step, rows.output, output, report)
        if should_train:
            require_trainable_data(step, rows, output)
        step.finish(output, stats)
    return should_train


def run_share(inputs: Artifact, splits: Artifact, share: int, shares: int) -> None:
    """Summarises one pod's share of the files, for `run` to merge."""
    with running_step(StatsOutput.STEP, inputs) as step:
        rows = _receive_rows(step, splits)
        kinds, kept_kinds = _select(step, rows.columns())
        key_folder = step.lease_key_folder(_cache_key(step, rows.output, kept_kinds))
        if step.find_reusable(key_folder, StatsOutput) is None:
            own_share = Worker(int(share), int(shares))  # KFP hands over a loop's items as floats
            summarise_share(step, kinds, rows, step.shared_output(key_folder), own_share)


def _receive_rows(step: StepContext, splits: Artifact) -> Splits:
    output = step.receive(splits, SplitsOutput)
    return Splits(step.store, output.with_all_users_in_train() if output.summary.folds else output)


def reuse_or_compute(step: StepContext, splits: SplitsOutput, write: OutputWriter) -> StatsOutput:
    return step.reuse_or_make(StatsOutput, _cache_key(step, splits, {}), write)


def _fit_with_earlier_kinds(step: StepContext, rows: Splits) -> StatsOutput:
    """Fits the features, and fits them again if one has needlessly changed its kind.

    Only the kinds that differ from the inferred ones are in the cache key. Otherwise a second run
    could not reuse the output of the first, which had no earlier kinds.
    """

    def fit(kept_kinds: dict[str, Kind]) -> StatsOutput:
        cache_key = _cache_key(step, rows.output, kept_kinds)
        return step.reuse_or_make(StatsOutput, cache_key, partial(_compute, step, rows, kept_kinds))

    _, kept_kinds = _select(step, rows.columns())
    output = fit(kept_kinds)
    earlier_kinds = step.snapshot.earlier_kinds
    if not earlier_kinds:
        return output
    changed = kinds_to_keep(
        earlier_kinds, output.load_schema(step.store), output.load_stats(step.store)
    )
    return fit(kept_kinds | changed) if changed else output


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


def fit_features(
    spec: Spec,
    kinds: dict[str, Kind],
    columns: dict[str, Column],
    stats: dict[str, ColumnStats],
    train_size: SplitSize,
    sum_labels: Callable[[FeatureSchema], np.ndarray],
    warnings: list[str],
    kept_kinds: dict[str, Kind] | None = None,
) -> FeatureSchema:
    """Fits the schema to statistics from any source. Only `sum_labels` needs the rows."""
    size = (train_size.users, train_size.rows)
    schema = fit_schema(spec, kinds, columns, stats, size, warnings, kept_kinds or {})
    warnings += _unused_feature_settings(spec, schema)
    for name in [*kinds, spec.data.time]:
        column = columns.get(name or "")
        if column and column.cell_format:
            schema.cell_formats[column.name] = column.cell_format
    if schema.has_derived_labels:
        apply_label_totals(schema, sum_labels(schema))
    return schema


def _unused_feature_settings(spec: Spec, schema: FeatureSchema) -> list[str]:
    warnings = []
    if all(feature.column in spec.features.transforms for feature in schema.numeric):
        reason = "there is no numeric feature that it would apply to"
        warnings += no_effect(spec.features, "features", ["transform"], reason)
    if not schema.categorical:
        reason = "there is no categorical feature"
        warnings += no_effect(spec.features, "features", ["min_count", "max_categories"], reason)
    return warnings


def _compute(
    step: StepContext, splits: Splits, kept_kinds: dict[str, Kind], pending: PendingOutput
) -> NoSummary:
    spec = step.spec
    columns = splits.columns()
    kinds, pending.warnings = select_features(spec, columns, step.snapshot.earlier_kinds)
    for name, kind in kept_kinds.items():
        pending.warnings.append(
            f"Column {name!r} stays {kind}, as in earlier runs, although this data alone would "
            "give it another kind. To change that, list the features by kind in the spec."
        )
    shared_output = step.shared_output(pending.key_folder)
    cache = SummaryCache(step, kinds, splits, pending)
    stats = summarise(spec, kinds, splits, shared_output, cache)
    step.store.delete(shared_output.folder)
    train_size = splits.output.summary.splits["train"]
    schema = fit_features(
        spec,
        kinds,
        columns,
        stats,
        train_size,
        lambda schema: label_totals(schema, splits),
        pending.warnings,
        kept_kinds,
    )
    if spec.data.samples:
        schema.samples = _measure_samples(spec.data.samples, splits)
    sample = _sample_training_rows(splits, [spec.data.user, *schema.columns])
    # The past of a log may well predict. Whether it was written later is tested when it is split.
    trusted = [name for name, column in columns.items() if column.derived_by == "history"]
    trusted += spec.features.known_in_advance
    pending.warnings += leakage_warnings(schema, stats, sample, spec.data.user, trusted)
    windows = schema.windows
    if windows and windows.horizons and windows.time:
        rows = next(splits.tables("train", windows.columns))
        windows.step = fit_time_step(windows, rows, splits.columns()[windows.time].time_zone)
    for fold in splits.output.summary.folds:
        write_fold_stats(spec, kinds, schema, splits, fold, pending)
    return StatsOutput.write(pending, Stats(rows=train_size.rows, columns=stats), schema)


def _measure_samples(source: Samples, splits: Splits) -> SampleInput:
    """Loads one sample, to learn the shape of all."""
    samples = SampleInput(source=source, shape=[])
    first_row = next(splits.tables("train", [source.column]))[:1]
    first_batch = next(samples.load(samples.uris(first_row), [[0]]))
    samples.shape = list(first_batch.shape[1:])
    return samples


def _sample_training_rows(splits: Splits, columns: list[str]) -> pa.Table:
    tables = []
    rows = 0
    for table in splits.tables("train", columns):
        tables.append(table)
        rows += len(table)
        if rows >= ROWS_SAMPLED:
            break
    picked = np.random.default_rng(0).choice(rows, min(rows, ROWS_SAMPLED), replace=False)
    return pa.concat_tables(tables).take(np.sort(picked))
