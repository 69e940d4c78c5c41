"""This module opens a file with the reader for its format."""

from collections.abc import Collection

from ...spec.data import Data
from ..scratch_tables import ScratchTables
from .columnar import ArrowReader, ParquetReader
from .csv_dialect import detect_dialect
from .delimited import DelimitedReader
from .file_format import MAGIC_LENGTH, detect_format, detect_text_format
from .json_lines import JsonLinesReader
from .reader import Reader
from .text import TextFile, open_decompressed


def open_reader(
    uri: str,
    data: Data,
    expected_names: Collection[str],
    json_keys: list[str] | None = None,
    enough_names: Collection[str] = (),
    scratch: ScratchTables | None = None,
) -> Reader:
    """Returns a reader for the file. `expected_names` are columns that help to find a header.

    JSON Lines has no header, so it is read until it has shown `enough_names`, or else to its end.
    It is not read if its `json_keys` are known already.
    """
    with open_decompressed(uri) as stream:
        first_bytes = stream.read(MAGIC_LENGTH)
    file_format = detect_format(uri, first_bytes)
    if file_format == "parquet":
        return ParquetReader(uri)
    if file_format == "arrow":
        return ArrowReader(uri)

    file = TextFile(uri, first_bytes, data.encoding)
    head = file.read_head()
    if detect_text_format(uri, head) == "json_lines":
        return JsonLinesReader(file, scratch or ScratchTables(), json_keys, enough_names)
    dialect = detect_dialect(uri, head, expected_names, data.delimiter, data.columns, data.quoting)
    has_padded_quotes = f'{dialect.delimiter} "' in head
    return DelimitedReader(file, dialect, data.quoting, has_padded_quotes)
