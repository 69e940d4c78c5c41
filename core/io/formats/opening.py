"""Detects a file's format from its content, whatever it is called, and opens its reader."""

import re
from collections.abc import Collection
from typing import Literal

from ...errors import InputError
from ...spec.data import Data
from ...store import locate
from ..scratch import ScratchTables
from .columnar import ArrowReader, ParquetReader
from .csv_dialect import detect_dialect
from .delimited import DelimitedReader
from .json_lines import JsonLinesReader
from .reader import Reader
from .text import TextFile, detect_compression, open_decompressed
from .text_stretches import TextStretch, is_stateless

#: How many bytes `_detect_format` needs.
_MAGIC_LENGTH = 16
_UNSUPPORTED_BY_MAGIC = {
    b"PK\x03\x04": "a zip archive or Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"SQLite format": "an SQLite database",
    b"\x80\x04": "a pickle",
    b"\x80\x05": "a pickle",
    b"\xfd7zXZ": "compressed with xz",
}
_COMMENT_LINE = re.compile(r"^(#|//|```).*", re.MULTILINE)


def open_reader(
    uri: str,
    data: Data,
    expected_names: Collection[str],
    json_keys: list[str] | None = None,
    enough_names: Collection[str] = (),
    scratch: ScratchTables | None = None,
    stretch: tuple[int, int] | None = None,
) -> Reader:
    """Returns a reader for the file. `expected_names` are columns that help to find a header.

    JSON Lines has no header, so it is read until it has shown `enough_names`, or else to its end.
    It is not read if its `json_keys` are known already. `stretch` is as in `SourceFile`.
    """
    with open_decompressed(uri) as stream:
        first_bytes = stream.read(_MAGIC_LENGTH)
    file_format = _detect_format(uri, first_bytes)
    if file_format == "parquet":
        return ParquetReader(uri)
    if file_format == "arrow":
        return ArrowReader(uri)

    file = TextFile(uri, data.encoding)
    head = file.read_head()

    def own_rows(delimiter: str | None) -> TextFile:
        if stretch is None:
            return file
        number, count = stretch
        return TextStretch(file, range(number, number + 1), count, delimiter)

    if _detect_text_format(uri, head) == "json_lines":
        return JsonLinesReader(own_rows(None), scratch or ScratchTables(), json_keys, enough_names)
    dialect = detect_dialect(uri, head, expected_names, data.delimiter, data.columns, data.quoting)
    has_padded_quotes = f'{dialect.delimiter} "' in head
    rows = own_rows(None if data.quoting == "none" else dialect.delimiter)
    return DelimitedReader(rows, dialect, data.quoting, has_padded_quotes, scratch)


def is_text_that_can_be_cut(uri: str, data: Data) -> bool:
    store, path = locate(uri)
    with store.open(path) as stream:
        first_bytes = stream.read(_MAGIC_LENGTH)
    if detect_compression(first_bytes) or _detect_format(uri, first_bytes) != "text":
        return False
    return is_stateless(TextFile(uri, data.encoding).encoding)


def _detect_format(uri: str, first_bytes: bytes) -> Literal["parquet", "arrow", "text"]:
    """Returns the format of a decompressed file, and refuses well-known unsupported formats."""
    if first_bytes.startswith(b"PAR1"):
        return "parquet"
    if first_bytes.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return "arrow"
    for magic, description in _UNSUPPORTED_BY_MAGIC.items():
        if first_bytes.startswith(magic):
            raise InputError(f"{uri} is {description}. Save the table as CSV or Parquet.")
    return "text"


def _detect_text_format(uri: str, head: str) -> Literal["json_lines", "delimited"]:
    """Returns the format of a text file, given its first lines."""
    without_comments = _COMMENT_LINE.sub("", head[:4096])
    start = "".join(without_comments.split())
    if start.startswith('[{"'):
        raise InputError(
            f"{uri} is a single JSON array. Save it as JSON Lines, with one object on each line."
        )
    if start.startswith(('{"', "{}")):
        return "json_lines"
    return "delimited"
