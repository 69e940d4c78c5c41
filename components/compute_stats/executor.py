"""Summarises the training users' rows, a file at a time, and fits the features to them."""

from typing import Any

import numpy as np
import pyarrow as pa

from ...core.features.samples import SampleInput
from ...core.features.schema import SCHEMA_FILE
from ...core.features.selection import select_features
from ...core.features.stats import STATS_FILE, Stats
from ...core.features.windows import Windows
from ...core.outputs.splits import Splits
from ...core.outputs.step_output import PendingOutput, StepOutput
from ...core.parallel import Share
from ...core.runs.step_context import StepContext
from ...core.spec.data import Samples
from .column_fitting import (
    apply_label_totals,
    label_totals,
)
from .leakage import ROWS_SAMPLED, leakage_warnings
from .schema_fitting import fit_schema
from .summaries import summarise, summarise_share


def _depends_on(step: StepContext, splits: StepOutput) -> list[Any]:
    spec = step.spec
    data = spec.data.model_dump(include={"samples", "weight", "veto"})
    loader = step.snapshot.plugins.get(spec.data.samples.dataset) if spec.data.samples else None
    labels = [
        target.model_dump(exclude={"weight", "loss", "loss_options"}) for target in spec.targets
    ]
    return [splits.digest, spec.features, labels, spec.score, Windows.of(spec), data, loader]


def compute_stats(step: StepContext, splits: StepOutput) -> StepOutput:
    return step.produce(
        _depends_on(step, splits),
        lambda pending: _compute(step, Splits(step.store, splits), pending),
    )


def compute_share(step: StepContext, output: StepOutput, share: Share) -> None:
    home, found = step.look_for(_depends_on(step, output))
    if not found:
        splits = Splits(step.store, output)
        kinds, _ = select_features(step.spec, splits.columns())
        summarise_share(step.spec, kinds, splits, step.shared_draft(home), share)


def _compute(step: StepContext, splits: Splits, pending: PendingOutput) -> None:
    spec, columns, shared = step.spec, splits.columns(), step.shared_draft(pending.home)
    kinds, pending.warnings = select_features(spec, columns)
    stats = summarise(spec, kinds, splits, shared)
    step.store.delete(shared.folder)
    size = splits.users("train"), splits.rows("train")
    schema = fit_schema(spec, kinds, columns, stats, size, pending.warnings)
    for name in filter(None, [*kinds, spec.data.time]):
        if reading := columns[name].reading:
            schema.readings[name] = reading
    if schema.has_derived_labels:
        apply_label_totals(schema, label_totals(schema, splits))
    if spec.data.samples:
        schema.samples = _measure_samples(spec.data.samples, splits)
    sample = _sample(splits, [spec.data.user, *schema.columns])
    pending.warnings += leakage_warnings(schema, stats, sample, spec.data.user)
    pending.write(STATS_FILE, Stats(rows=splits.rows("train"), columns=stats).to_bytes())
    pending.write(SCHEMA_FILE, schema.to_bytes())


def _measure_samples(source: Samples, splits: Splits) -> SampleInput:
    samples = SampleInput(source=source, shape=[])
    first = next(splits.tables("train", [source.column]))[:1]
    samples.shape = list(next(samples.load(samples.uris(first), [[0]])).shape[1:])
    return samples


def _sample(splits: Splits, columns: list[str]) -> pa.Table:
    pieces, rows = [], 0
    for table in splits.tables("train", columns):
        pieces.append(table)
        if (rows := rows + len(table)) >= ROWS_SAMPLED:
            break
    picked = np.random.default_rng(0).choice(rows, min(rows, ROWS_SAMPLED), replace=False)
    return pa.concat_tables(pieces).take(np.sort(picked))
