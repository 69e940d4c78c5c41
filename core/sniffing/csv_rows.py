"""This module splits delimited text into rows that know their line numbers."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

#: The delimiter of a table whose cells are separated by any run of spaces or tabs.
WHITESPACE = "whitespace"

_QUOTED_OR_BARE_CELL = re.compile(r'"(?:[^"]|"")*"|\S+')

# A quote that never closes makes one cell of a whole block, and must not fail in `csv` itself.
csv.field_size_limit(max(csv.field_size_limit(), 32 << 20))


class Row(NamedTuple):
    """A row starts on `line` and ends just before `next_line`."""

    line: int
    next_line: int
    cells: list[str]


def whitespace_to_tabs(text: str) -> str:
    """Converts whitespace-separated text to tab-separated text with the same line numbers."""
    split_cells = _QUOTED_OR_BARE_CELL.findall if '"' in text else str.split
    return "\n".join("\t".join(split_cells(line)) for line in text.split("\n"))


def split_rows(text: str, delimiter: str, first_line: int = 1) -> Iterator[Row]:
    """Yields the rows that are not blank."""
    if delimiter == WHITESPACE:
        text = whitespace_to_tabs(text)
        delimiter = "\t"
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = first_line
    for cells in reader:
        next_line = first_line + reader.line_num
        if any(cell.strip() for cell in cells):
            yield Row(line, next_line, cells)
        line = next_line
