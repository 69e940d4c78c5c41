"""Tells a file's format from its content, whatever it is called."""

import re
from collections.abc import Collection

from ..errors import InputError
from ..spec.data import Data
from .columnar import ArrowReader, ParquetReader
from .delimited import DelimitedReader
from .json_lines import JsonLinesReader
from .reader import Reader
from .text import TextFile, open_unpacked

_UNREADABLE = {
    b"PK\x03\x04": "a zip archive or Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"SQLite format": "an SQLite database",
    b"\x80\x04": "a pickle",
    b"\x80\x05": "a pickle",
    b"\xfd7zXZ": "compressed with xz",
}


def open_reader(uri: str, data: Data, expected: Collection[str]) -> Reader:
    """`expected` are column names that help to find the header."""
    with open_unpacked(uri) as stream:
        magic = stream.read(16)
    if magic.startswith(b"PAR1"):
        return ParquetReader(uri)
    if magic.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return ArrowReader(uri)
    for start, what in _UNREADABLE.items():
        if magic.startswith(start):
            raise InputError(f"{uri} is {what}. Save the table as CSV or Parquet.")
    text = TextFile(uri, data.encoding)
    start = "".join(re.sub(r"(?m)^(#|//|```).*", "", text.head[:4096]).split())
    if start.startswith('[{"'):
        raise InputError(f"{uri} is one JSON array. Save it as JSON Lines, an object a line.")
    if start.startswith(('{"', "{}")):
        return JsonLinesReader(text)
    return DelimitedReader(text, data, expected)
