"""This module detects a file's format from its content, whatever the file is called."""

import re
from typing import Literal

from ...errors import InputError

#: How many bytes `detect_format` needs.
MAGIC_LENGTH = 16

_UNSUPPORTED_BY_MAGIC = {
    b"PK\x03\x04": "a zip archive or Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"SQLite format": "an SQLite database",
    b"\x80\x04": "a pickle",
    b"\x80\x05": "a pickle",
    b"\xfd7zXZ": "compressed with xz",
}
_COMMENT_LINE = re.compile(r"^(#|//|```).*", re.MULTILINE)


def detect_format(uri: str, first_bytes: bytes) -> Literal["parquet", "arrow", "text"]:
    """Returns the format of a decompressed file, and refuses well-known unsupported formats."""
    if first_bytes.startswith(b"PAR1"):
        return "parquet"
    if first_bytes.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return "arrow"
    for magic, description in _UNSUPPORTED_BY_MAGIC.items():
        if first_bytes.startswith(magic):
            raise InputError(f"{uri} is {description}. Save the table as CSV or Parquet.")
    return "text"


def check_is_text(uri: str, head: str) -> None:
    """Refuses a file that starts with more NUL characters than a text export would leave."""
    if head.count("\0") > len(head) / 1000 + 1:
        raise InputError(
            f"{uri} is neither text, Parquet nor Arrow. Save it in one of these formats. If it is "
            "UTF-32, or UTF-16 without a byte-order mark, set data.encoding, as in utf-16-le."
        )


def detect_text_format(uri: str, head: str) -> Literal["json_lines", "delimited"]:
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
