"""Runs a bundle on tables, and lays out the predictions that `predict` writes."""

import numpy as np
import pyarrow as pa

from ..errors import InputError, first_few
from ..features.monitoring import Expected, InputMonitor, is_third_value
from ..features.schema import FittedTarget, NumberFeature
from ..tables.cells import Cells, as_labels, as_numbers
from ..tables.written_ids import restore_written_ids
from .bundle import Bundle


class OutputsByRow:
    """Keeps outputs on disk, so that rows can be scored in one order and written in another."""

    def __init__(self, folder: str, row_count: int) -> None:
        self._folder = folder
        self._row_count = row_count
        self._outputs: list[np.ndarray] = []

    def put(self, rows: np.ndarray, outputs: list[np.ndarray]) -> None:
        if not self._outputs:
            self._outputs = [
                np.memmap(f"{self._folder}/{index}", values.dtype, "w+", shape=self._row_count)
                for index, values in enumerate(outputs)
            ]
        for stored, values in zip(self._outputs, outputs, strict=True):
            stored[rows] = values

    def get(self, rows: np.ndarray | slice) -> list[np.ndarray]:
        return [stored[rows] for stored in self._outputs]


def check_inputs(bundle: Bundle, monitor: InputMonitor, table: pa.Table) -> None:
    for feature in bundle.schema.binary:
        check_binary_feature(feature, monitor.expected[feature.column], table[feature.column])
    monitor.add(table)


def run_model(bundle: Bundle, table: pa.Table) -> list[np.ndarray]:
    """Returns one number a row for each output: a value, a probability or a class's index."""
    return bundle.score(table, reduce=_one_number_per_row)


def score_table(bundle: Bundle, monitor: InputMonitor, table: pa.Table) -> list[np.ndarray]:
    check_inputs(bundle, monitor, table)
    return run_model(bundle, table)


def prediction_table(
    bundle: Bundle, rows: pa.Table, key_columns: list[str], outputs: list[np.ndarray]
) -> pa.Table:
    """Returns the rows' key columns, with ids as the input wrote them, and the predictions."""
    keys = restore_written_ids(rows, bundle.reading.user)
    columns = {name: keys[name] for name in key_columns}
    for target, y_pred in zip(bundle.schema.targets, outputs, strict=False):
        columns[f"{target.column}_pred"] = _prediction_column(target, y_pred)
    if bundle.schema.score:
        columns["score"] = pa.array(np.asarray(outputs[-1]))
    return pa.table(columns)


def check_binary_feature(feature: NumberFeature, expected: Expected, cells: Cells) -> None:
    """Refuses a third value in a binary feature, which the graph would take as missing."""
    known_labels = feature.spellings
    unknown_labels = feature.unknown_labels(cells)
    if expected.values:
        known_labels = as_labels(pa.array(expected.values)).to_pylist()
        third_values = cells.filter(is_third_value(as_numbers(cells), expected.values))
        unknown_labels = as_labels(third_values.unique()).to_pylist()
    if unknown_labels:
        raise InputError(
            f"The binary feature {feature.column!r} was {first_few(known_labels)} in "
            f"training, but has {first_few(unknown_labels)} here. Use the same labels as in "
            "the training data. If a value means missing, empty it or add it to data.missing."
        )


def _one_number_per_row(output: np.ndarray) -> np.ndarray:
    return output.argmax(1) if output.shape[1] > 1 else output[:, 0]


def _prediction_column(target: FittedTarget, y_pred: np.ndarray) -> pa.Array:
    """Converts predictions to Arrow. A class's index becomes its label, in the target's type."""
    if target.task != "multiclass":
        return pa.array(np.asarray(y_pred))
    label_type = {"integer": pa.int64(), "number": pa.float64()}.get(target.source, pa.string())
    return pa.array(target.classes).cast(label_type).take(np.asarray(y_pred))
