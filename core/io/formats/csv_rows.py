"""This module splits delimited text into rows that know their line numbers."""

import csv
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

#: The delimiter of a table whose cells are separated by any run of spaces or tabs.
WHITESPACE = "whitespace"

#: The values of data.quoting.
Quoting = Literal["standard", "backslash", "none"]

#: SQL clients rule off the header and count the rows. PostgreSQL and DOS mark the end of the data.
RULE_OR_FOOTER = re.compile(r"[-+= ]{3,}|\(\d+ rows?( affected)?\)|\d+ rows? selected\.|\\\.|\x1a")

_LINE = re.compile(r".*\n|.+")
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


def protect_backslashes(text: str, delimiter: str) -> str:
    """Doubles each backslash that escapes nothing, so that a parser keeps the one in \\N."""
    escape_or_backslash = rf'\\([\\"\n{re.escape(delimiter)}])?'
    return re.sub(escape_or_backslash, lambda match: match[0] if match[1] else "\\\\", text)


def split_rows(
    text: str, delimiter: str, first_line: int = 1, quoting: Quoting = "standard"
) -> Iterator[Row]:
    """Yields the rows that are not blank."""
    if delimiter == WHITESPACE:
        text = whitespace_to_tabs(text)
        delimiter = "\t"
    if quoting == "backslash":
        text = protect_backslashes(text, delimiter)
    lines = (match[0] for match in _LINE.finditer(text))  # Callers often want only the first few.
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        skipinitialspace=True,
        quoting=csv.QUOTE_NONE if quoting == "none" else csv.QUOTE_MINIMAL,
        escapechar="\\" if quoting == "backslash" else None,
    )
    line = first_line
    for cells in reader:
        next_line = first_line + reader.line_num
        if any(cell.strip() for cell in cells):
            yield Row(line, next_line, cells)
        line = next_line
