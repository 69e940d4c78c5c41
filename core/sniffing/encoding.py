"""Text as Windows and spreadsheets save it."""

import codecs

#: An error handler that reads whatever is not valid UTF-8 as Windows-1252.
FALL_BACK = "userfold-windows-1252"


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(FALL_BACK, _as_windows_1252)


def detect_encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a mark, UTF-16 shows as a zero beside most letters.
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if abs(odd - even) > len(start) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8-sig"


def decode(content: bytes) -> str:
    return content.decode(detect_encoding(content[:4096]), FALL_BACK)
