"""Answers requests that hold raw rows or events, through the very code that `predict` runs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import InputError, first_few
from ...examples.definitions import MAIN
from ...features.parse_options import ColumnOptions
from ...inference.bundle import Bundle
from ...inference.examples import main_columns
from ...inference.outputs import placeholder_columns
from ...inference.scoring import score_table, without_samples
from ...io.column_types.cells import as_labels
from ...io.files import TableInMemory
from ...io.shaping.definition import NUMBERS, Shaping
from .graph_model import read_samples
from .protocol import Tensors, describe_tensor


class RawInputModel:
    """Serves a model that derives its inputs, from logs or by shaping.

    The columns of another table go by `TABLE.COLUMN`. If it is not sent, its files are read.
    Samples come as a tensor, because no client may choose the files that are read.
    """

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._spec = bundle.spec()
        options, derivation = bundle.parse_options, bundle.derivation
        schema = without_samples(bundle.schema)
        self._keys = [name for name in (options.user, options.time) if name]
        #: For each table, this says which of its columns are numbers.
        self._columns: dict[str, dict[str, bool]] = {}
        if derivation:
            for name, keys in derivation.tables.items():
                columns, readings = derivation.columns_of(name), derivation.readings[name]
                shaping = derivation.shapings.get(name)
                if name == MAIN:
                    columns = main_columns(schema, derivation)
                    readings, shaping = options.inputs | readings, options.shaping
                self._columns[name] = _request_columns(columns, readings, shaping, keys.user)
        else:
            made = options.shaping.made_columns() if options.shaping else []
            self._keys = [name for name in self._keys if schema.windows or name in made]
            columns = [*self._keys, *schema.input_columns]
            self._columns[MAIN] = _request_columns(
                columns, options.inputs, options.shaping, options.user
            )
        self._samples = bundle.schema.samples
        self._samples_name = self._samples.source.column if self._samples else ""
        if self._samples_name in self._columns[MAIN]:  # An expression reads the paths' text.
            self._samples_name += ".sample"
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

    @property
    def reads_columns(self) -> bool:
        return bool(self._columns[MAIN])

    def _is_text(self, name: str) -> bool:
        """Keys are sent as text, and so are classes, even if they are numbers."""
        return name not in self._outputs or self._outputs[name].dtype == object

    def metadata(self) -> dict[str, Any]:
        inputs = [
            describe_tensor(_input_name(table, column), "FP64" if is_number else "BYTES", [1])
            for table, columns in self._columns.items()
            for column, is_number in columns.items()
        ]
        if self._samples:
            inputs.append(describe_tensor(self._samples_name, "FP32", self._samples.shape))
        outputs = [describe_tensor(name, "BYTES", [1]) for name in self._keys]
        for name, tensor in self._outputs.items():
            datatype = "BYTES" if tensor.dtype == object else "FP64"
            outputs.append(describe_tensor(name, datatype, [tensor.shape[1]]))
        return {"inputs": inputs, "outputs": outputs}

    def must_shape(self, inputs: Tensors) -> bool:
        """Says whether a request that has all the graph's inputs may still hold raw rows."""
        bundle, shaping = self._bundle, self._bundle.parse_options.shaping
        if not shaping or bundle.derivation:
            return False
        has_raw_columns = self._columns[MAIN].keys() <= inputs.keys()
        columns = without_samples(bundle.schema).input_columns
        return has_raw_columns or any(map(shaping.replaces, columns))

    def infer(self, inputs: Tensors, as_of: Any) -> tuple[Tensors, list[str]]:
        """Returns the columns that `predict` would write, and its warnings."""
        shaping, wanted = self._bundle.parse_options.shaping, dict(self._columns)
        if shaping and any(join.columns is None for join in shaping.joins):
            # A federation's server has not seen which of the columns the joins add.
            wanted[MAIN] = dict.fromkeys(wanted[MAIN].keys() & inputs.keys() or wanted[MAIN], False)
        tables = {
            table: TableInMemory(
                uri="the request", table=_gather_table(inputs, table, list(columns))
            )
            for table, columns in wanted.items()
            if table == MAIN or any(_input_name(table, name) in inputs for name in columns)
        }
        main = tables.pop(MAIN)
        samples, samples_name = None, self._samples_name
        if self._samples:
            shape = [len(main.table), *self._samples.shape]
            samples = read_samples(samples_name, inputs.get(samples_name), shape)
        scores, summary = score_table(
            self._bundle, self._spec, main, as_of, other_tables=tables, samples=samples
        )
        outputs = {
            name: _as_tensor(scores[name].combine_chunks(), as_text=self._is_text(name))
            for name in scores.column_names
        }
        if summary.kept_rows is not None:  # A client pairs the answers with its rows by position.
            for name, kept in outputs.items():
                missing = "" if kept.dtype == object else np.nan
                outputs[name] = np.full((len(main.table), kept.shape[1]), missing, kept.dtype)
                outputs[name][summary.kept_rows] = kept
        return outputs, summary.warnings + summary.describe_skipped()


def _request_columns(
    columns: list[str], readings: Mapping[str, ColumnOptions], shaping: Shaping | None, user: str
) -> dict[str, bool]:
    """Returns the raw columns that give a table's `columns`, and whether each holds numbers."""
    is_number = {name: options.is_number for name, options in readings.items()}
    if shaping:
        columns = shaping.file_columns(columns)
        is_number = {name: is_number[name] for name in is_number.keys() - shaping.made_columns()}
        is_number |= {name: each.kind in NUMBERS for name, each in shaping.inputs.items()}
    return {name: is_number.get(name, False) and name != user for name in columns}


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
            f"The request lacks {first_few(missing, 20)}. Send each column as one input, with a "
            "value for each row or event."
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
