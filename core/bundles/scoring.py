"""This module scores files with a bundle. It writes one row for each input row, in order."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..errors import InputError, first_few
from ..features.monitoring import Expected, InputMonitor, is_third_value
from ..features.reading import Reading
from ..features.schema import FeatureSchema, FittedTarget
from ..locations import absolute
from ..spec.data import Data
from ..store import open_store
from ..tables.cells import as_labels, as_numbers
from ..tables.external_sort import ExternalSort, pack_users
from ..tables.source import InputFiles, Source, find_inputs
from ..tables.writing import write_tables
from ..tables.written_ids import restore_written_ids
from .bundle import Bundle
from .scoring_input import needed_columns, open_model_input, reading_warnings

_ROW_NUMBER = " row"  # real column names are trimmed, so none can start with a space


class ScoringSummary(NamedTuple):
    """The outcome of scoring a set of files."""

    rows: int  # the number of predictions written
    skipped: Counter[str]  # what the reader left out of the input, by reason
    warnings: list[str]


def score_files(
    bundle: Bundle, data: Data | None, location: str, destination: str
) -> ScoringSummary:
    """Scores the files at `location`, and writes predictions to `destination`.

    `data` describes the files if they are formatted differently from the training data.
    """
    reading = bundle.reading.with_settings(data) if data else bundle.reading
    if bundle.schema.samples and data and data.samples:
        bundle.schema.samples.source = data.samples
    inputs = _find_scoring_files(bundle.schema, reading, location)
    if any(file.uri == absolute(destination) for file in inputs.files):
        raise InputError(f"{destination} is one of the inputs. Write the predictions elsewhere.")
    source = open_model_input(bundle.schema, reading, inputs.files, inputs.lookup_files)
    if not any(part.rows for part in source.parts):
        raise InputError(f"{location} has a header but no rows to score.")
    keys = [name for name in (reading.user, reading.time) if name and name in source.schema.names]
    monitor = InputMonitor(bundle.schema, bundle.stats)
    with tempfile.TemporaryDirectory(prefix="userfold-") as scratch:
        rows = write_tables(_prediction_tables(bundle, source, keys, monitor, scratch), destination)
    warnings = [*inputs.warnings, *reading_warnings(bundle.schema, source), *monitor.warnings()]
    return ScoringSummary(rows, source.skipped(), warnings)


def _find_scoring_files(schema: FeatureSchema, reading: Reading, location: str) -> InputFiles:
    """Lists the files, and the table of users only if they have its key but no user column."""
    data = reading.data_settings(location)
    inputs = find_inputs(data.model_copy(update={"users": None}))
    if data.users:
        names = Source(inputs.files, data, needed_columns(schema, reading)).names
        if data.user not in names and data.users.key in names:
            return find_inputs(data)
    return inputs


def _prediction_tables(
    bundle: Bundle, source: Source, key_columns: list[str], monitor: InputMonitor, scratch: str
) -> Iterator[pa.Table]:
    """Yields the key columns and the predictions for each table of the input."""
    schema = bundle.schema
    window_outputs = _score_windows(bundle, source, scratch) if schema.windows else None
    for rows, table in _read_tables(source, written_ids=True):
        _check_binary_features(schema, monitor.expected, table)
        monitor.add(table)
        if window_outputs:
            outputs = [output[rows] for output in window_outputs]
        else:
            outputs = _score_table(bundle, table)
        keys = restore_written_ids(table, bundle.reading.user)
        columns = {name: keys[name] for name in key_columns}
        for target, y_pred in zip(schema.targets, outputs, strict=False):
            columns[f"{target.column}_pred"] = _prediction_column(target, y_pred)
        if schema.score:
            columns["score"] = pa.array(np.asarray(outputs[-1]))
        yield pa.table(columns)


def _read_tables(source: Source, written_ids: bool = False) -> Iterator[tuple[slice, pa.Table]]:
    """Yields each table of the input, with the range of input rows that it holds."""
    start = 0
    for part in source.parts:
        for table in source.tables(part, written_ids=written_ids):
            yield slice(start, start + len(table)), table
            start += len(table)


def _check_binary_features(
    schema: FeatureSchema, expected: dict[str, Expected], table: pa.Table
) -> None:
    """Refuses a third value in a binary feature, which the graph would take as missing."""
    for feature in schema.binary:
        cells = table[feature.column]
        known_labels = feature.spellings
        unknown_labels = feature.unknown_labels(cells)
        values = expected[feature.column].values
        if values:
            known_labels = as_labels(pa.array(values)).to_pylist()
            third_values = cells.filter(is_third_value(as_numbers(cells), values))
            unknown_labels = as_labels(third_values.unique()).to_pylist()
        if unknown_labels:
            raise InputError(
                f"The binary feature {feature.column!r} was {first_few(known_labels)} in "
                f"training, but has {first_few(unknown_labels)} here. Use the same labels as in "
                "the training data. If a value means missing, empty it or add it to data.missing."
            )


def _score_table(bundle: Bundle, table: pa.Table) -> list[np.ndarray]:
    """Returns one number a row for each output: a value, a probability or a class's index."""
    return bundle.score(table, reduce=_one_number_per_row)


def _one_number_per_row(output: np.ndarray) -> np.ndarray:
    return output.argmax(1) if output.shape[1] > 1 else output[:, 0]


def _score_windows(bundle: Bundle, source: Source, scratch: str) -> list[np.ndarray]:
    """Sorts the rows by user on disk and scores them. Returns on-disk arrays in input order."""
    windows = bundle.schema.windows
    assert windows
    user_ids = source.ids.values
    rows_per_user = source.ids.counts
    if user_ids.null_count:
        raise InputError(
            f"Some rows have no user in column {windows.user!r}, so no window can be built for "
            "them. Fill in their users or remove them."
        )
    buckets = pack_users(rows_per_user, len(source.schema) + 1)
    user_field = source.schema.field(windows.user)
    sorter = ExternalSort(open_store(scratch), "rows", user_field, user_ids, buckets)
    numbered_tables = (
        table.append_column(_ROW_NUMBER, [np.arange(rows.start, rows.stop)])
        for rows, table in _read_tables(source)
    )
    sorter.add_part(0, numbered_tables)

    outputs: list[np.ndarray] = []
    for bucket in range(sorter.bucket_count):
        for table in sorter.read_sorted(bucket, windows.sequence, windows.time):
            table_outputs = _score_table(bundle, table)
            if not outputs:
                outputs = [
                    np.memmap(f"{scratch}/{index}", values.dtype, "w+", shape=rows_per_user.sum())
                    for index, values in enumerate(table_outputs)
                ]
            for output, values in zip(outputs, table_outputs, strict=True):
                output[table[_ROW_NUMBER].to_numpy()] = values
    return outputs


def _prediction_column(target: FittedTarget, y_pred: np.ndarray) -> pa.Array:
    """Converts predictions to Arrow. A class's index becomes its label, in the target's type."""
    if target.task != "multiclass":
        return pa.array(np.asarray(y_pred))
    label_type = {"integer": pa.int64(), "number": pa.float64()}.get(target.source, pa.string())
    return pa.array(target.classes).cast(label_type).take(np.asarray(y_pred))
