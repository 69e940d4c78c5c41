"""Writes tables to a CSV, TSV or Parquet file, and turns small ones into bytes and back."""

import json
import shutil
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from ..errors import InputError
from ..locations import S3, absolute
from ..store import locate
from .column_types.cells import Cells
from .scratch import scratch_folder
from .users.ids import needs_spelling, spell

_DELIMITER_BY_SUFFIX = {".csv": ",", ".tsv": "\t"}
_PARQUET_SUFFIXES = (".parquet", ".pq")


def to_parquet(table: pa.Table, **options: Any) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **options)
    return sink.getvalue().to_pybytes()


def from_parquet(content: bytes) -> pa.Table:
    """Verifies the pages' checksums, if the file has them."""
    file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
    return file.read(use_threads=False)


def open_part_writer(stream: pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    """Returns a writer of bulk rows, which is tuned for speed and checksums every page."""
    # Measured floats hardly compress, and trying takes most of a step's time.
    floats = {field.name for field in schema if pa.types.is_floating(field.type)}
    # As differences, ids, counts and times take half the room and are read several times faster.
    whole_numbers = [
        field.name
        for field in schema
        if pa.types.is_integer(field.type) or pa.types.is_timestamp(field.type)
    ]
    return pq.ParquetWriter(
        stream,
        schema,
        use_dictionary=[field.name for field in schema if field.type == pa.string()],
        column_encoding=dict.fromkeys(whole_numbers, "DELTA_BINARY_PACKED"),
        compression={name: "none" if name in floats else "snappy" for name in schema.names},
        write_statistics=False,
        write_page_checksum=True,
        write_batch_size=1 << 16,
        max_rows_per_page=1 << 18,
    )


def write_tables(tables: Iterator[pa.Table], destination: str) -> int:
    """Writes the tables as one file, which appears only when complete. Returns the row count."""
    destination = absolute(destination)
    suffix = Path(destination).suffix.lower()
    if suffix not in (*_DELIMITER_BY_SUFFIX, *_PARQUET_SUFFIXES):
        raise InputError(
            f"Cannot tell which format to write {destination} in. End its name with .csv, .tsv "
            "or .parquet."
        )
    local_folder = None
    if not destination.startswith(S3):
        # A rename is atomic only within a file system, so the file is written in its own folder.
        local_folder = Path(destination).parent
        local_folder.mkdir(parents=True, exist_ok=True)
    with scratch_folder(local_folder) as temporary_folder:
        temporary_file = Path(temporary_folder, "output")
        row_count = _write_file(tables, temporary_file, suffix)
        if local_folder:
            temporary_file.replace(destination)
        else:
            _upload(temporary_file, destination)
    return row_count


def _write_file(tables: Iterator[pa.Table], file: Path, suffix: str) -> int:
    if suffix in _PARQUET_SUFFIXES:
        first_table = next(tables)
        writer = pq.ParquetWriter(file, first_table.schema)
    else:
        tables = (_escape_formulas(_as_text_types(table)) for table in tables)
        first_table = next(tables)
        options = csv.WriteOptions(delimiter=_DELIMITER_BY_SUFFIX[suffix])
        writer = csv.CSVWriter(file, first_table.schema, write_options=options)
    row_count = 0
    with writer:
        for table in chain([first_table], tables):
            writer.write_table(table)
            row_count += len(table)
    return row_count


def _upload(file: Path, uri: str) -> None:
    store, path = locate(uri)
    with file.open("rb") as local, store.create(path) as remote:
        shutil.copyfileobj(local, remote)


def _as_text_types(table: pa.Table) -> pa.Table:
    """Turns what text files have no type for into text: lists into JSON, and ids such as UUIDs."""

    def convert(cells: Cells) -> Cells:
        if pa.types.is_fixed_size_list(cells.type):
            lists = [json.dumps(values, ensure_ascii=False) for values in cells.to_pylist()]
            return pa.array(lists, pa.string())
        return spell(cells) if needs_spelling(cells.type) else cells

    return pa.table([convert(cells) for cells in table.columns], table.column_names)


def _escape_formulas(table: pa.Table) -> pa.Table:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""

    def escape(cells: Cells) -> Cells:
        if cells.type != pa.string():
            return cells
        is_signed_number = pc.match_substring_regex(cells, r"^[-+][\d.]*$")
        escaped = pc.replace_substring_regex(cells, r"^([-+=@])", r"'\1")
        return pc.if_else(is_signed_number, cells, escaped)

    names = escape(pa.array(table.column_names)).to_pylist()
    return pa.table([escape(column) for column in table.columns], names)
