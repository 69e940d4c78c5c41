"""Writes results as CSV, TSV or Parquet."""

import shutil
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from ..errors import InputError
from ..locations import S3, absolute
from ..store import locate
from .cells import Cells

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_PARQUET = (".parquet", ".pq")


def write_tables(tables: Iterator[pa.Table], destination: str) -> int:
    """The file appears only once it is whole. Returns the number of rows."""
    destination = absolute(destination)
    suffix = Path(destination).suffix.lower()
    if suffix not in (*_DELIMITERS, *_PARQUET):
        raise InputError(f"Cannot tell what to write to {destination}. End it in .csv or .parquet.")
    beside = None if destination.startswith(S3) else Path(destination).parent
    if beside:
        beside.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=beside) as folder:
        draft = Path(folder, "draft")
        rows = _write(
            tables if suffix in _PARQUET else map(_escape_formulas, tables), draft, suffix
        )
        if beside:
            draft.replace(destination)
        else:
            store, path = locate(destination)
            with draft.open("rb") as local, store.create(path) as remote:
                shutil.copyfileobj(local, remote)
    return rows


def _write(tables: Iterator[pa.Table], file: Path, suffix: str) -> int:
    first, rows = next(tables), 0
    if suffix in _PARQUET:
        writer = pq.ParquetWriter(file, first.schema)
    else:
        options = csv.WriteOptions(delimiter=_DELIMITERS[suffix])
        writer = csv.CSVWriter(file, first.schema, write_options=options)
    with writer:
        for table in chain([first], tables):
            writer.write_table(table)
            rows += len(table)
    return rows


def _escape_formulas(table: pa.Table) -> pa.Table:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""

    def disarm(cells: Cells) -> Cells:
        if cells.type != pa.string():
            return cells
        harmless = pc.match_substring_regex(cells, r"^[-+][\d.]*$")
        return pc.if_else(harmless, cells, pc.replace_substring_regex(cells, r"^([-+=@])", r"'\1"))

    names = disarm(pa.array(table.column_names)).to_pylist()
    return pa.table([disarm(column) for column in table.columns], names)
