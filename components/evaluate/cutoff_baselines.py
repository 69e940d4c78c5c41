"""Two rules that are hard to beat at a cut-off: recency alone, and the last span repeated."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...core.examples.definitions import previous_label_column
from ...core.features.schema import FeatureSchema, FittedTarget
from ...core.io.column_types.cells import as_numbers
from ...core.runs.outputs.split_reader import Splits

_TRAINING_ROWS = 200_000
_BINS = 20


class _Rule(NamedTuple):
    """Predicts from one column: the value itself, or training users' mean label at that value."""

    column: str
    if_missing: float
    values: np.ndarray | None = None
    mean_labels: np.ndarray | None = None

    def predict(self, table: pa.Table) -> np.ndarray:
        y_pred = values = as_numbers(table[self.column])
        if self.values is not None and self.mean_labels is not None:
            y_pred = np.interp(values, self.values, self.mean_labels)
        return np.where(np.isnan(values), self.if_missing, y_pred)[:, None]


class CutoffBaselines:
    """Is fitted on training users. Without cut-offs, it has no baselines."""

    def __init__(self, splits: Splits, schema: FeatureSchema) -> None:
        self._rules: dict[str, dict[str, _Rule]] = {}
        derivation = splits.output.load_derivation(splits.store)
        if derivation is None or not splits.output.summary.cutoffs:
            return
        recency = derivation.recency_feature()
        for target in schema.targets:
            if target.task == "multiclass":
                continue
            previous = previous_label_column(target.column)
            rules = self._rules[target.column] = {}
            if recency:
                rules["recency"] = _fit_rule(splits, recency, target)
            if target.task == "binary":  # its loss needs a probability, and not a yes or no
                rules["last_span"] = _fit_rule(splits, previous, target)
            else:
                rules["last_span"] = _Rule(previous, if_missing=target.constant[0])

    @property
    def columns(self) -> list[str]:
        return [rule.column for rules in self._rules.values() for rule in rules.values()]

    def predict(self, target: str, table: pa.Table) -> dict[str, np.ndarray]:
        return {name: rule.predict(table) for name, rule in self._rules.get(target, {}).items()}


def _fit_rule(splits: Splits, column: str, target: FittedTarget) -> _Rule:
    tables, rows = [], 0
    for table in splits.tables("train", [column, target.column]):
        tables.append(table)
        rows += len(table)
        if rows >= _TRAINING_ROWS:
            break
    sample = pa.concat_tables(tables)
    values, labels = as_numbers(sample[column]), target.encode(sample[target.column])
    is_usable = ~np.isnan(values) & ~np.isnan(labels)
    values, labels, constant = values[is_usable], labels[is_usable], target.constant[0]
    if not len(values):
        return _Rule(column, constant, np.zeros(1), np.array([constant]))
    edges = np.unique(np.quantile(values, np.linspace(0, 1, _BINS + 1), method="lower"))
    _, bins = np.unique(np.searchsorted(edges, values), return_inverse=True)
    counts = np.bincount(bins)
    # One more row with the constant's label keeps probabilities away from 0 and 1.
    mean_labels = (np.bincount(bins, labels) + constant) / (counts + 1)
    return _Rule(column, constant, np.bincount(bins, values) / counts, mean_labels)
