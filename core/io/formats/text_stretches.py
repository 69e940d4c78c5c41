"""Cuts a large text file into stretches of whole rows, so that workers can share it.

The file is marked at equal distances. The two readers that meet at a mark both move it forward to a
line break that ends a row whatever came before it, so neither reads the other's rows. If no such
line break is near, the earlier stretch reads on to the next mark, and the later one is empty.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import pyarrow as pa

from ...store import locate
from .csv_dialect import WHITESPACE
from .text import MAX_LINE_BYTES, TextFile

#: In these, a line break cannot be part of another character, and no state passes across it.
_STATELESS_CODEC = re.compile(
    r"utf-(8|16|32).*|ascii|iso8859-\d+|cp\d+|koi8-.|mac-.+|shift_jis.*|euc_.+|gb.+|big5.*"
)
_BYTES_IN_WIDEST_UNIT = 4


def is_stateless(encoding: str) -> bool:
    try:
        return bool(_STATELESS_CODEC.fullmatch(codecs.lookup(encoding).name))
    except LookupError:  # Reading the file reports it.
        return False


class TextStretch(TextFile):
    """Reads the rows between two cuts. Its blocks count their lines from its own start."""

    def __init__(self, whole: TextFile, marks: range, count: int, delimiter: str | None) -> None:
        """Takes the stretches with the numbers in `marks`, of `count` in all.

        `delimiter` is None if every line break ends a row, because no cell is quoted.
        """
        super().__init__(whole.uri, whole.encoding)
        self.is_at_start = marks.start == 0
        #: The number of lines before this stretch, once they have been counted.
        self.lines_before: int | None = 0 if self.is_at_start else None
        self._marks = marks
        self._count = count
        self._delimiter = delimiter

    def locate(self, line: int) -> str:
        if self.lines_before is None:  # This is slow, so it is left until an error needs it.
            before = TextStretch(self, range(self._marks.start), self._count, self._delimiter)
            self.lines_before = before.count_lines()
        return super().locate(self.lines_before + line)

    def count_lines(self) -> int:
        return sum(text.count("\n") for text in self._read_text(MAX_LINE_BYTES))

    @contextmanager
    def _open(self) -> Iterator[tuple[pa.NativeFile, str]]:
        start, end = self._cuts
        with self._open_whole() as stream:
            yield stream.get_stream(start, end - start), self._codec

    def _open_whole(self) -> pa.NativeFile:
        store, path = locate(self.uri)
        return store.open(path)

    @cached_property
    def _codec(self) -> str:
        """Is the encoding in a form that needs no byte-order mark."""
        name = codecs.lookup(self.encoding).name.removesuffix("-sig")
        if name not in ("utf-16", "utf-32"):
            return name
        with self._open_whole() as stream:
            return f"{name}-le" if stream.read(2) == codecs.BOM_LE else f"{name}-be"

    @cached_property
    def _cuts(self) -> tuple[int, int]:
        with self._open_whole() as stream:
            start = self._cut_at(stream, self._marks.start)
            if start is None:
                return 0, 0
            ends = (self._cut_at(stream, mark) for mark in range(self._marks.stop, self._count + 1))
            return start, next(end for end in ends if end is not None)

    def _cut_at(self, stream: pa.NativeFile, mark: int) -> int | None:
        """Returns the offset of a row that starts between this mark and the next, if it can."""
        size = stream.size()
        if mark in (0, self._count):
            return size if mark else 0
        distance = size // self._count // _BYTES_IN_WIDEST_UNIT * _BYTES_IN_WIDEST_UNIT
        line_break = "\n".encode(self._codec)
        width = len(line_break)
        stream.seek(mark * distance)
        window = stream.read(min(distance, MAX_LINE_BYTES * 5 // 4 * width))
        is_break = np.frombuffer(window, f"u{width}") == np.frombuffer(line_break, f"u{width}")
        line_starts = ((np.flatnonzero(is_break) + 1) * width).tolist()
        if not line_starts:
            return None
        lines: int | None = 0
        if self._delimiter:
            text = window[line_starts[0] : line_starts[-1]].decode(self._codec, "replace")
            lines = lines_to_end_of_row(text, self._delimiter)
        return None if lines is None else mark * distance + line_starts[lines]


def lines_to_end_of_row(text: str, delimiter: str) -> int | None:
    """Returns after how many lines a row ends, even if the text starts inside a quoted cell.

    That holds under every kind of quoting. Only an odd number of quotes in a row opens or closes a
    cell. After an ordinary character they cannot open one: they close it, or else are plain text.
    """
    text = text.replace("\ufeff", "").replace("\r\n", "\n")
    if '"' not in text.replace('""', ""):
        # No quote opens or closes here, and no cell may be this long.
        is_outside_quotes = len(text.encode()) > MAX_LINE_BYTES and not text.endswith("\\\n")
        return text.count("\n") if is_outside_quotes else None
    delimiter = " " if delimiter == WHITESPACE else delimiter
    ordinary = rf'[^"\\\s{re.escape(delimiter)}]'
    padding = "" if delimiter == " " else " *"
    match = re.search(rf'{ordinary}{padding}"(?:[^"\n]|"")*+(?<!\\)\n', text)
    return text.count("\n", 0, match.end()) if match else None
