"""Summarises the training users' rows, a file at a time, and fits the features to them."""

import numpy as np
import pyarrow as pa

from ...core.features import CategoryFeature, Layout
from ...core.outputs import Draft, Output
from ...core.parallel import in_threads
from ...core.progress import Bar
from ...core.runs import Step
from ...core.samples import SampleInput
from ...core.selection import select_features
from ...core.series import Windows
from ...core.spec import Spec
from ...core.spec.schema import Kind, Samples
from ...core.splits import Splits
from ...core.stats import ColumnStats, Stats
from ...core.tables.cells import as_numbers
from ...core.tables.columns import Column
from .fitting import (
    MAX_CLASSES,
    fit_binary,
    fit_numeric,
    fit_target,
    settle_labels,
    two_meanings,
    with_moments,
)
from .labels import LabelSummary
from .numbers import NumberSummary
from .suspects import ROWS_SAMPLED, suspicions


def compute_stats(step: Step, splits: Output) -> Output:
    spec = step.spec
    data = spec.data.model_dump(include={"samples", "weight", "veto"})
    loader = step.snapshot.plugins.get(spec.data.samples.dataset) if spec.data.samples else None
    labels = [
        target.model_dump(exclude={"weight", "loss", "loss_options"}) for target in spec.targets
    ]
    return step.produce(
        [splits.digest, spec.features, labels, spec.score, Windows.of(spec), data, loader],
        lambda draft: _compute(spec, Splits(step.store, splits), draft),
    )


class Summaries:
    """Mergeable summaries of some rows."""

    def __init__(self, spec: Spec, kinds: dict[str, Kind]) -> None:
        self.numbers: dict[str, NumberSummary] = {}
        self.labels: dict[str, LabelSummary] = {}
        tasks = {target.column: target.task for target in spec.targets}
        for name, kind in (kinds | tasks).items():
            if kind in ("numeric", "regression"):
                self.numbers[name] = NumberSummary()
            elif kind == "categorical":
                limits = spec.features
                self.labels[name] = LabelSummary(limits.min_count, limits.max_categories)
            else:
                self.labels[name] = LabelSummary(min_count=1, cap=MAX_CLASSES)

    def merge(self, other: "Summaries") -> None:
        for name, numbers in self.numbers.items():
            numbers.merge(other.numbers[name])
        for name, labels in self.labels.items():
            labels.merge(other.labels[name])


def _compute(spec: Spec, splits: Splits, draft: Draft) -> None:
    columns = splits.columns()
    kinds, draft.warnings = select_features(spec, columns)
    bar = Bar(splits.rows("train"), "summarising")

    def summarise(file: str) -> Summaries:
        part = Summaries(spec, kinds)
        for table in splits.read(file, [*part.numbers, *part.labels]):
            for name, numbers in part.numbers.items():
                numbers.add(as_numbers(table[name]))
            for name, labels in part.labels.items():
                labels.add(table[name])
            bar.advance(len(table))
        return part

    whole = Summaries(spec, kinds)
    for part in in_threads(summarise, splits.files("train")):
        whole.merge(part)
    stats = {name: summary.result() for name, summary in (whole.numbers | whole.labels).items()}
    layout = _fit(spec, kinds, columns, stats, draft.warnings)
    layout.users, layout.rows = splits.users("train"), splits.rows("train")
    layout.score = spec.score
    for name in filter(None, [*kinds, spec.data.time]):
        if reading := columns[name].reading:
            layout.readings[name] = reading
    layout.veto, layout.weight = spec.data.veto, spec.data.weight
    settle_labels(layout, splits)
    if spec.data.samples:
        layout.samples = _measure_samples(spec.data.samples, splits)
    sample = _sample(splits, [spec.data.user, *layout.columns])
    draft.warnings += suspicions(layout, stats, sample, spec.data.user)
    draft.write("stats.json", Stats(rows=splits.rows("train"), columns=stats).to_bytes())
    draft.write("features.json", layout.to_bytes())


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


def _fit(
    spec: Spec,
    kinds: dict[str, Kind],
    columns: dict[str, Column],
    stats: dict[str, ColumnStats],
    warnings: list[str],
) -> Layout:
    """Also adds moments to the statistics of binary columns, once their meaning is known."""
    layout = Layout(numeric=[], binary=[], categorical=[], targets=[], windows=Windows.of(spec))
    for name, kind in kinds.items():
        column, found = columns[name], stats[name]
        zero_or_one = column.type == "integer" and {found.min, found.max} <= {0, 1}
        if kind == "categorical":
            vocabulary = list(found.vocabulary)
            layout.categorical.append(
                CategoryFeature(column=name, source=column.type, vocabulary=vocabulary)
            )
        elif kind == "binary":
            meanings = two_meanings(name, found, None, "List it as categorical.")
            if column.type in ("integer", "number"):
                meanings = {label: float(label) for label in found.vocabulary}
            stats[name] = with_moments(found, meanings)
            layout.binary.append(fit_binary(column, stats[name], meanings))
        elif zero_or_one and not spec.features.listed() and name not in spec.named_columns():
            layout.binary.append(fit_binary(column, found, {}))
        else:
            layout.numeric.append(fit_numeric(column, found, spec.features))
    for target in spec.targets:
        name = target.column
        fitted = fit_target(target, columns[name], stats[name], warnings)
        layout.targets.append(fitted)
        if target.task == "binary":
            stats[name] = with_moments(stats[name], fitted.meanings)
    return layout
