"""Scores files with a bundle: a row out for each row in, in order."""

import tempfile
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ..errors import InputError, first_few
from ..features.schema import FittedTarget, NumberFeature
from ..features.selection import check_plausible, check_time, check_usable, mixes_dates_and_numbers
from ..locations import absolute
from ..spec.data import Data
from ..store import open_store
from ..tables.external_sort import ExternalSort, pack_users
from ..tables.source import Source, open_source
from ..tables.writing import write_tables
from .bundle import Bundle

_ROW = " row"  # padded, as no column's name is


def score_files(
    bundle: Bundle, data: Data, location: str, destination: str
) -> tuple[int, Counter[str]]:
    """Returns the number of rows, and what was passed over."""
    if bundle.schema.samples and data.samples:
        bundle.schema.samples.source = data.samples
    source = _open_source(bundle, data.model_copy(update={"path": location}), destination)
    echoed = [name for name in (data.user, data.time) if name and name in source.schema.names]

    def scored(scratch: str) -> Iterator[pa.Table]:
        stored = _score_windows(bundle, source, scratch) if bundle.schema.windows else None
        done = 0
        for table in _tables(source):
            rows = slice(done, done := done + len(table))
            values = [every[rows] for every in stored] if stored else _score(bundle, table)
            columns = {name: table[name] for name in echoed}
            for target, predicted in zip(bundle.schema.targets, values, strict=False):
                columns[f"{target.column}_pred"] = _as_column(target, predicted)
            if bundle.schema.score:
                columns["score"] = pa.array(np.asarray(values[-1]))
            yield pa.table(columns)

    with tempfile.TemporaryDirectory(prefix="userfold-") as scratch:
        return write_tables(scored(scratch), destination), source.skipped()


def _tables(source: Source) -> Iterator[pa.Table]:
    return (table for part in source.parts for table in source.tables(part))


def _score(bundle: Bundle, table: pa.Table) -> list[np.ndarray]:
    """For each target, a number a row: the value, the chance, or the class's position."""
    for feature in bundle.schema.binary:
        if unknown_labels := feature.unknown_labels(table[feature.column]):
            raise InputError(
                f"The binary feature {feature.column!r} was {first_few(feature.spellings)} in training, "
                f"and has {first_few(unknown_labels)} here. Write it as the training data did."
            )
    return bundle.score(table, lambda out: out.argmax(1) if out.shape[1] > 1 else out[:, 0])


def _score_windows(bundle: Bundle, source: Source, scratch: str) -> list[np.ndarray]:
    """Orders the rows by user on disk, and files each prediction under its input row."""
    windows = bundle.schema.windows
    assert windows
    ids, rows = source.ids.values, source.ids.counts
    if ids.null_count:
        raise InputError(
            f"Some rows have no user in column {windows.user!r}, so they have no history to "
            "score. Fill them in or remove them."
        )
    buckets = pack_users(rows, len(source.schema) + 1)
    user = source.schema.field(windows.user)
    ordering = ExternalSort(open_store(scratch), "rows", user, ids, buckets)

    def numbered() -> Iterator[pa.Table]:
        done = 0
        for table in _tables(source):
            yield table.append_column(_ROW, [np.arange(done, done := done + len(table))])

    ordering.file(0, numbered())
    stored: list[np.ndarray] = []
    for bucket in range(ordering.buckets):
        for table in ordering.gather(bucket, windows.sequence, windows.time):
            for index, values in enumerate(_score(bundle, table)):
                if index == len(stored):
                    stored.append(
                        np.memmap(f"{scratch}/{index}", values.dtype, "w+", shape=rows.sum())
                    )
                stored[index][table[_ROW].to_numpy()] = values
    return stored


def _open_source(bundle: Bundle, data: Data, destination: str) -> Source:
    schema, features = bundle.schema, bundle.schema.features
    # Postcodes stay text in a file where none happens to start with a zero.
    text = [f.column for f in features if f.source == "text" and not isinstance(f, NumberFeature)]
    data = data.model_copy(update={"text": text})
    keys = [data.user, data.time, data.users and data.users.key]
    names = [*schema.input_columns, *filter(None, keys)]
    source = open_source(data.model_copy(update={"users": None}), names)
    if data.users and data.user not in source.names and data.users.key in source.names:
        source = open_source(data, names)
    if any(part.file.uri == absolute(destination) for part in source.parts):
        raise InputError(f"{destination} is one of the inputs. Write the predictions elsewhere.")
    for name in schema.input_columns:
        source.require(name, "The model's inputs")
    source.infer_schema(
        names, ids=data.user if data.user in source.names else None, usual=schema.readings
    )
    if schema.windows and schema.windows.time:
        check_time(source.columns[schema.windows.time])
    for feature in features:
        column = source.columns[feature.column]
        check_usable(column, as_number=isinstance(feature, NumberFeature) and not feature.label_map)
        if feature.source in ("flag", "timestamp"):
            check_plausible(column)
        if mixes_dates_and_numbers(feature.source, column.type):
            raise InputError(
                f"Column {column.name!r} was of type {feature.source} in training, and is of type "
                f"{column.type} here. Write it as the training data did."
            )
    if not any(part.rows for part in source.parts):
        raise InputError(f"{data.path} has a header but no rows to score.")
    return source


def _as_column(target: FittedTarget, predicted: np.ndarray) -> pa.Array:
    if target.task != "multiclass":
        return pa.array(np.asarray(predicted))
    classes = pa.array(target.classes)
    kind = {"integer": pa.int64(), "number": pa.float64()}.get(target.source, pa.string())
    return classes.cast(kind).take(np.asarray(predicted))
