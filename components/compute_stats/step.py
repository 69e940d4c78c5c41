"""Summarises the training users' rows, a file at a time, and fits the features to them."""

from typing import Any

import numpy as np
import pyarrow as pa

from ...core.features.layout import LAYOUT
from ...core.features.samples import SampleInput
from ...core.features.selection import select_features
from ...core.features.series import Windows
from ...core.features.splits import Splits
from ...core.features.stats import STATS, Stats
from ...core.parallel import Share
from ...core.runs.outputs import Draft, Output
from ...core.runs.step import Step
from ...core.spec.data import Samples
from .fitting import (
    label_totals,
    settle_labels,
)
from .layout import fit_layout
from .summaries import summarise, summarise_share
from .suspects import ROWS_SAMPLED, suspicions


def _depends_on(step: Step, splits: Output) -> list[Any]:
    spec = step.spec
    data = spec.data.model_dump(include={"samples", "weight", "veto"})
    loader = step.snapshot.plugins.get(spec.data.samples.dataset) if spec.data.samples else None
    labels = [
        target.model_dump(exclude={"weight", "loss", "loss_options"}) for target in spec.targets
    ]
    return [splits.digest, spec.features, labels, spec.score, Windows.of(spec), data, loader]


def compute_stats(step: Step, splits: Output) -> Output:
    return step.produce(
        _depends_on(step, splits), lambda draft: _compute(step, Splits(step.store, splits), draft)
    )


def compute_share(step: Step, output: Output, share: Share) -> None:
    home, found = step.look_for(_depends_on(step, output))
    if not found:
        splits = Splits(step.store, output)
        kinds, _ = select_features(step.spec, splits.columns())
        summarise_share(step.spec, kinds, splits, step.shared_draft(home), share)


def _compute(step: Step, splits: Splits, draft: Draft) -> None:
    spec, columns, shared = step.spec, splits.columns(), step.shared_draft(draft.home)
    kinds, draft.warnings = select_features(spec, columns)
    stats = summarise(spec, kinds, splits, shared)
    step.store.delete(shared.folder)
    size = splits.users("train"), splits.rows("train")
    layout = fit_layout(spec, kinds, columns, stats, size, draft.warnings)
    for name in filter(None, [*kinds, spec.data.time]):
        if reading := columns[name].reading:
            layout.readings[name] = reading
    if layout.has_derived_labels:
        settle_labels(layout, label_totals(layout, splits))
    if spec.data.samples:
        layout.samples = _measure_samples(spec.data.samples, splits)
    sample = _sample(splits, [spec.data.user, *layout.columns])
    draft.warnings += suspicions(layout, stats, sample, spec.data.user)
    draft.write(STATS, Stats(rows=splits.rows("train"), columns=stats).to_bytes())
    draft.write(LAYOUT, layout.to_bytes())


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
