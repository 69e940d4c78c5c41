"""This module recognises the encodings that editors, Excel and PowerShell save text in.

They are UTF-8, UTF-16 with a byte-order mark, and Windows-1252.
"""

import codecs

from ...errors import InputError


def is_utf16(first_bytes: bytes) -> bool:
    return first_bytes.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def without_utf8_marks(content: bytes) -> bytes:
    """Removes all byte-order marks. Joining files with `cat` leaves some in the middle."""
    if b"\xef" not in content:  # A search for one byte is much faster.
        return content
    return content.replace(codecs.BOM_UTF8, b"")


def to_utf8(lines: bytes) -> bytes:
    """Converts whole lines of UTF-8 or Windows-1252 text to UTF-8.

    Raises UnicodeDecodeError if the lines are in neither encoding, or if they mix the two.
    """
    try:
        lines.decode("utf-8")
    except UnicodeDecodeError:
        if _has_utf8_line(lines):
            raise  # Windows-1252 would garble that line without any error.
        return lines.decode("cp1252").encode()
    return lines


def _has_utf8_line(lines: bytes) -> bool:
    """Returns whether any line is valid UTF-8 and not just ASCII."""
    text = lines.decode("utf-8", errors="replace")
    return any(not line.isascii() and "\ufffd" not in line for line in text.split("\n"))


def decode(content: bytes) -> str:
    """Returns the text of a whole spec file."""
    try:
        if is_utf16(content):
            return content.decode("utf-16")
        return to_utf8(without_utf8_marks(content)).decode()
    except UnicodeDecodeError:
        raise InputError(
            "The spec is not valid UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8."
        ) from None
