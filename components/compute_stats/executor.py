"""Summarises the training users' rows, fits the features to them, and checks them for drift."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from ...core.features.samples import SampleInput
from ...core.features.schema import FeatureSchema
from ...core.features.selection import select_features
from ...core.features.stats import ColumnStats, Stats
from ...core.features.windows import Windows
from ...core.outputs.split_reader import Splits
from ...core.outputs.splits import SplitSize, SplitsOutput
from ...core.outputs.stats import NoSummary, StatsOutput
from ...core.outputs.step_output import OutputWriter, PendingOutput
from ...core.parallel import Share
from ...core.runs.artifacts import Artifact
from ...core.runs.step_context import StepContext, running_step
from ...core.spec import Spec
from ...core.spec.columns import Kind
from ...core.spec.data import Samples
from ...core.tables.type_inference import Column
from .column_fitting import apply_label_totals, label_totals
from .leakage import ROWS_SAMPLED, leakage_warnings
from .preflight import run_preflight
from .schema_fitting import fit_schema
from .summaries import summarise, summarise_share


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
        rows = Splits(step.store, step.receive(splits, SplitsOutput))
        output = reuse_or_compute(step, rows.output, lambda pending: _compute(step, rows, pending))
        should_train = run_preflight(step, rows.output, output, report)
        step.finish(output, stats)
    return should_train


def run_share(inputs: Artifact, splits: Artifact, share: int, shares: int) -> None:
    """Summarises one pod's share of the files, for `run` to merge."""
    with running_step(StatsOutput.STEP, inputs) as step:
        rows = Splits(step.store, step.receive(splits, SplitsOutput))
        key_folder = step.lease_key_folder(_cache_key(step, rows.output))
        if step.find_reusable(key_folder, StatsOutput) is None:
            kinds, _ = select_features(step.spec, rows.columns())
            own_share = Share(int(share), int(shares))  # KFP hands over a loop's items as floats
            summarise_share(step.spec, kinds, rows, step.shared_output(key_folder), own_share)


def reuse_or_compute(step: StepContext, splits: SplitsOutput, write: OutputWriter) -> StatsOutput:
    return step.reuse_or_make(StatsOutput, _cache_key(step, splits), write)


def _cache_key(step: StepContext, splits: SplitsOutput) -> list[Any]:
    samples = step.spec.data.samples
    dataset_source = step.snapshot.plugins.get(samples.dataset) if samples else None
    return [splits.digest, dataset_source, spec_settings(step.spec)]


def fit_features(
    spec: Spec,
    kinds: dict[str, Kind],
    columns: dict[str, Column],
    stats: dict[str, ColumnStats],
    train_size: SplitSize,
    sum_labels: Callable[[FeatureSchema], np.ndarray],
    warnings: list[str],
) -> FeatureSchema:
    """Fits the schema to statistics from any source. Only `sum_labels` needs the rows."""
    schema = fit_schema(spec, kinds, columns, stats, (train_size.users, train_size.rows), warnings)
    for name in [*kinds, spec.data.time]:
        column = columns.get(name or "")
        if column and column.cell_format:
            schema.cell_formats[column.name] = column.cell_format
    if schema.has_derived_labels:
        apply_label_totals(schema, sum_labels(schema))
    return schema


def _compute(step: StepContext, splits: Splits, pending: PendingOutput) -> NoSummary:
    spec = step.spec
    columns = splits.columns()
    kinds, pending.warnings = select_features(spec, columns)
    shared_output = step.shared_output(pending.key_folder)
    stats = summarise(spec, kinds, splits, shared_output)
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
    )
    if spec.data.samples:
        schema.samples = _measure_samples(spec.data.samples, splits)
    sample = _sample_training_rows(splits, [spec.data.user, *schema.columns])
    pending.warnings += leakage_warnings(schema, stats, sample, spec.data.user)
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
