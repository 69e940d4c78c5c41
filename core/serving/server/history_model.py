"""Answers requests that hold users' raw events, through the very code that `predict` runs."""

from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import InputError, first_few
from ...examples.definitions import MAIN
from ...inference.bundle import Bundle
from ...inference.examples import main_columns
from ...inference.outputs import placeholder_columns
from ...inference.scoring import score_table
from ...io.column_types.cells import as_labels
from ...io.files import TableInMemory
from .protocol import Tensors, describe_tensor


class HistoryModel:
    """The columns of another table go by `TABLE.COLUMN`. If it is not sent, its files are read."""

    def __init__(self, bundle: Bundle) -> None:
        derivation = bundle.derivation
        assert derivation
        self._bundle = bundle
        self._derivation = derivation
        self._spec = bundle.spec()
        self._columns = {name: derivation.columns_of(name) for name in derivation.tables}
        self._columns[MAIN] = main_columns(bundle.schema, derivation)
        placeholders = placeholder_columns(bundle.schema)
        classes = {
            target.output_name()
            for target in bundle.schema.targets
            if target.COLUMN_KIND == "categorical"
        }
        self._outputs = {
            name: _as_tensor(column, as_text=name in classes)
            for name, column in placeholders.items()
        }

    def _is_text(self, name: str) -> bool:
        """Keys are sent as text, and so are classes, even if they are numbers."""
        return name not in self._outputs or self._outputs[name].dtype == object

    def metadata(self) -> dict[str, Any]:
        inputs = []
        for table, columns in self._columns.items():
            readings = self._derivation.readings[table]
            if table == MAIN:
                readings = self._bundle.parse_options.inputs | readings
            for column in columns:
                is_number = column in readings and readings[column].is_number
                is_number &= column != self._derivation.tables[table].user
                inputs.append(
                    describe_tensor(
                        _input_name(table, column), "FP64" if is_number else "BYTES", [1]
                    )
                )
        keys = self._derivation.tables[MAIN]
        outputs = [describe_tensor(name, "BYTES", [1]) for name in (keys.user, keys.time) if name]
        for name, tensor in self._outputs.items():
            datatype = "BYTES" if tensor.dtype == object else "FP64"
            outputs.append(describe_tensor(name, datatype, [tensor.shape[1]]))
        return {"inputs": inputs, "outputs": outputs}

    def infer(self, inputs: Tensors, as_of: Any) -> tuple[Tensors, list[str]]:
        """Returns the columns that `predict` would write, and its warnings."""
        tables = {
            table: TableInMemory(uri="the request", table=_gather_table(inputs, table, columns))
            for table, columns in self._columns.items()
            if table == MAIN or any(_input_name(table, name) in inputs for name in columns)
        }
        main = tables.pop(MAIN)
        scores, summary = score_table(self._bundle, self._spec, main, as_of, other_tables=tables)
        outputs = {
            name: _as_tensor(scores[name].combine_chunks(), as_text=self._is_text(name))
            for name in scores.column_names
        }
        return outputs, summary.warnings + summary.describe_skipped()


def _as_tensor(column: pa.Array, as_text: bool) -> np.ndarray:
    """Returns [rows, width] numbers or text. Each list of a column becomes one row."""
    width = 1
    if pa.types.is_fixed_size_list(column.type):
        column, width = column.flatten(), column.type.list_size
    if as_text or pa.types.is_string(column.type):
        return as_labels(column).fill_null("").to_numpy(zero_copy_only=False).reshape(-1, width)
    return column.to_numpy(zero_copy_only=False).astype(np.float64).reshape(-1, width)


def _input_name(table: str, column: str) -> str:
    return column if table == MAIN else f"{table}.{column}"


def _gather_table(inputs: Tensors, table: str, columns: list[str]) -> pa.Table:
    names = [_input_name(table, column) for column in columns]
    missing = [name for name in names if name not in inputs]
    if missing:
        raise InputError(
            f"The request lacks {first_few(missing, 20)}. Send each column of the events as one "
            "input, with a value for each event."
        )
    rows = len(inputs[names[0]])
    arrays = []
    for name in names:
        values = inputs[name]
        if len(values) != rows or values.size != rows:
            raise InputError(
                f"The input {name!r} has the shape {list(values.shape)}. As {names[0]!r} has "
                f"{rows} row(s), it must be {[rows, 1]}."
            )
        text_type = pa.string() if values.dtype == object else None
        arrays.append(pa.array(values.ravel(), text_type, from_pandas=True))
    return pa.table(arrays, columns)
