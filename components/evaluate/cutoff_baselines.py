"""Two rules that are hard to beat at a cut-off: recency alone, and the last span repeated."""

from functools import partial

import numpy as np
import pyarrow as pa

from ...core.examples.definitions import previous_label_column
from ...core.features.schema import FeatureSchema
from ...core.runs.outputs.split_reader import Splits
from ...core.tasks.base import Baseline

_TRAINING_ROWS = 200_000


class CutoffBaselines:
    """Is fitted on training users. Without cut-offs, it has no baselines."""

    def __init__(self, splits: Splits, schema: FeatureSchema) -> None:
        self._rules: dict[str, dict[str, Baseline]] = {}
        derivation = splits.output.load_derivation(splits.store)
        if derivation is None or not splits.output.summary.cutoffs:
            return
        recency = derivation.recency_feature()
        sample = partial(_training_sample, splits)
        for target in schema.targets:
            previous = previous_label_column(target.column)
            self._rules[target.column] = target.cutoff_baselines(recency, previous, sample)

    @property
    def columns(self) -> list[str]:
        return [rule.column for rules in self._rules.values() for rule in rules.values()]

    def predict(self, target: str, table: pa.Table) -> dict[str, np.ndarray]:
        return {name: rule.predict(table) for name, rule in self._rules.get(target, {}).items()}


def _training_sample(splits: Splits, columns: list[str]) -> pa.Table:
    tables, rows = [], 0
    for table in splits.tables("train", columns):
        tables.append(table)
        rows += len(table)
        if rows >= _TRAINING_ROWS:
            break
    return pa.concat_tables(tables)
