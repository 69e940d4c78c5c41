"""Runs a bundle on tables, and lays out the predictions that `predict` writes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, first_few
from ..examples.windows import forecast_times, rows_to_end
from ..features.monitoring import Expected, InputMonitor, is_third_value
from ..features.schema import FeatureSchema, FittedTarget, NumberFeature
from ..io.column_types.cells import Cells, as_labels, as_numbers
from ..io.users.user_column import restore_written_ids
from .bundle import Bundle
from .reasons import check_reason_count, main_reasons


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


class TableScorer:
    """Scores typed tables with a bundle, and gives each row this many `reasons`."""

    def __init__(self, bundle: Bundle, monitor: InputMonitor, reasons: int = 0) -> None:
        check_reason_count(bundle, reasons)
        self.bundle = bundle
        self._monitor = monitor
        self._reasons = reasons
        self._series_without_future = 0
        windows = bundle.schema.windows
        self._dated_windows = windows if windows and windows.horizons and windows.time else None

    def check_inputs(self, table: pa.Table) -> None:
        for feature in self.bundle.schema.binary:
            expected = self._monitor.expected[feature.column]
            check_binary_feature(feature, expected, table[feature.column])
        self._monitor.add(table)

    def run(self, table: pa.Table) -> list[np.ndarray]:
        """Returns a number a row for each column that `lay_out` adds. A label is an index."""
        outputs = self.bundle.score(table, reduce=_one_number_per_row)
        self._series_without_future += _count_series_without_future(self.bundle.schema, table)
        if self._dated_windows:
            outputs += forecast_times(self._dated_windows, table)
        if self._reasons:
            outputs += main_reasons(self.bundle, table, self._reasons)
        return outputs

    def warnings(self) -> list[str]:
        if not self._series_without_future:
            return []
        return [
            f"{self._series_without_future:,} series end with a row that has a target, so their "
            "last forecasts lack the future values of window.known. Append the coming rows, with "
            "those columns filled and the target empty."
        ]

    def check_and_run(self, table: pa.Table) -> list[np.ndarray]:
        self.check_inputs(table)
        return self.run(table)

    def lay_out(
        self, rows: pa.Table, key_columns: list[str], outputs: list[np.ndarray]
    ) -> pa.Table:
        """Returns the rows' key columns, with ids as the input wrote them, and the predictions."""
        schema = self.bundle.schema
        keys = restore_written_ids(rows, self.bundle.reading.user)
        columns = {name: keys[name] for name in key_columns}
        remaining = map(np.asarray, outputs)
        for target in schema.targets:
            columns[target.output_name()] = _prediction_column(target, next(remaining))
        for name in schema.output_names[len(schema.targets) :]:
            columns[name] = pa.array(next(remaining))
        if windows := self._dated_windows:
            time_type = rows[windows.time].type
            for horizon in windows.horizons:
                columns[f"{windows.time}_{horizon}"] = _time_column(next(remaining), time_type)
        feature_names = pa.array([feature.column for feature in schema.features], pa.string())
        for rank in range(1, self._reasons + 1):
            columns[f"reason_{rank}"] = feature_names.take(next(remaining))
        return pa.table(columns)


def _count_series_without_future(schema: FeatureSchema, table: pa.Table) -> int:
    column = schema.targets[0].column
    if not schema.windows or not schema.leads or column not in table.schema.names:
        return 0
    last_cells = table[column].filter(rows_to_end(schema.windows.positions(table)) == 0)
    return len(last_cells) - last_cells.null_count


def _time_column(times: np.ndarray, time_type: pa.DataType) -> pa.Array:
    if pa.types.is_timestamp(time_type):
        microseconds = pa.array(np.round(times * 1e6), from_pandas=True).cast(pa.int64())
        return microseconds.cast(pa.timestamp("us", time_type.tz))
    numbers = pa.array(times, from_pandas=True)
    is_whole = pa.types.is_integer(time_type)
    return pc.round(numbers).cast(pa.int64(), safe=False) if is_whole else numbers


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
