"""Answers requests that hold users' raw events, through the very code that `predict` runs."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...errors import InputError, first_few
from ...examples.definitions import MAIN
from ...inference.bundle import Bundle
from ...inference.history_input import main_columns
from ...inference.scoring import FileScorer
from ...io.column_types.cells import as_labels
from ...io.scratch import scratch_folder
from ...spec import dump_spec, parse_spec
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
        other_names = [name for name in derivation.tables if name != MAIN]
        settings = [setting for setting, _ in self._spec.other_tables().values()]
        self._settings = dict(zip(other_names, settings, strict=True))
        schema = bundle.schema
        labels = {target.output_name() for target in schema.targets if target.task == "multiclass"}
        self._numbers = set(schema.output_names) - labels

    def metadata(self) -> dict[str, Any]:
        inputs = []
        for table, columns in self._columns.items():
            readings = self._derivation.readings[table]
            if table == MAIN:
                readings = self._bundle.reading.inputs | readings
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
        for name in self._bundle.schema.output_names:
            outputs.append(describe_tensor(name, "FP64" if name in self._numbers else "BYTES", [1]))
        return {"inputs": inputs, "outputs": outputs}

    def infer(self, inputs: Tensors, as_of: Any) -> tuple[Tensors, list[str]]:
        """Returns the columns that `predict` would write, and its warnings."""
        with scratch_folder() as folder:
            files = {}
            for number, (table, columns) in enumerate(self._columns.items()):
                if table == MAIN or any(_input_name(table, name) in inputs for name in columns):
                    files[table] = str(Path(folder, f"{number}.parquet"))
                    pq.write_table(_gather_table(inputs, table, columns), files[table])
            try:
                return self._score(files, None if as_of is None else str(as_of))
            except InputError as error:
                message = str(error).replace("--as-of", "as_of")
                for file in files.values():
                    message = message.replace(file, "the request")
                raise InputError(message) from None

    def _score(self, files: dict[str, str], as_of: str | None) -> tuple[Tensors, list[str]]:
        paths = [
            f"{self._settings[name]}.path={file}" for name, file in files.items() if name != MAIN
        ]
        spec = parse_spec(dump_spec(self._spec), paths) if paths else self._spec
        scorer = FileScorer(self._bundle, spec, files[MAIN], as_of, self._bundle.input_monitor())
        scorer.require_sound_logs()
        scores = pa.concat_tables(scorer.tables())
        summary = scorer.summary(len(scores))
        warnings = summary.warnings
        warnings += [f"Skipped {count:,} {what}." for what, count in summary.skipped.items()]

        outputs = {}
        for name in scores.column_names:
            if name in self._numbers:
                values = scores[name].to_numpy().astype(np.float64)
            else:
                values = as_labels(scores[name]).fill_null("").to_numpy()
            outputs[name] = values[:, None]
        return outputs, warnings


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
