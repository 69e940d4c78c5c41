"""Finds the delimiter and the header of a text table."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from ..errors import InputError
from ..spec.data import Data
from .names import fold
from .text import MAX_LINE

WHITESPACE = "whitespace"
_DELIMITERS = ("\t", ";", "|", ",")  # the comma last: it also turns up inside numbers
_ROWS_SAMPLED = 200
_MOST_TITLE_ROWS = 30
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)
_QUOTED_OR_BARE = re.compile(r'"(?:[^"]|"")*"|\S+')

csv.field_size_limit(max(csv.field_size_limit(), 32 * MAX_LINE))


class Dialect(NamedTuple):
    delimiter: str
    names: list[str]
    first_line: int  # of the data
    title_lines: int


class Row(NamedTuple):
    line: int
    next_line: int
    cells: list[str]


def tabbed(text: str) -> str:
    """Whitespace-separated text as tab-separated text, line for line."""
    split = _QUOTED_OR_BARE.findall if '"' in text else str.split
    return "\n".join("\t".join(split(line)) for line in text.split("\n"))


def rows_of(text: str, delimiter: str, first_line: int = 1) -> Iterator[Row]:
    """The rows that are not blank."""
    if delimiter == WHITESPACE:
        text, delimiter = tabbed(text), "\t"
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = first_line
    for cells in reader:
        next_line = first_line + reader.line_num
        if any(cell.strip() for cell in cells):
            yield Row(line, next_line, cells)
        line = next_line


def sniff(uri: str, head: str, data: Data, expected: Collection[str]) -> Dialect:
    declared = re.match(r'"?sep=(.)"?\n', head)  # Excel's way to name the delimiter
    delimiter = {"tab": "\t"}.get(data.delimiter or "", data.delimiter)
    delimiter = delimiter or (declared[1] if declared else _likeliest_delimiter(head))
    rows = list(islice(rows_of(head, delimiter), bool(declared), _ROWS_SAMPLED))
    if not rows:
        return Dialect(delimiter, data.columns or [], 1, 0)
    if data.columns and not _has_other_header(rows[0], expected):
        return _without_header(uri, delimiter, rows, data.columns)
    position = _header_position(rows, expected)
    header = rows[position]
    if all(_NUMBER.fullmatch(cell.strip()) for cell in header.cells if cell.strip()):
        raise InputError(
            f"{uri} has no header: line {header.line} holds only numbers. Name its "
            f"{len(header.cells)} columns in data.columns."
        )
    body = rows[position + 1 :]
    names = header.cells
    # A delimiter at the end of every row but the header, or of the header alone.
    if body and all(len(row.cells) == len(names) + 1 and not row.cells[-1].strip() for row in body):
        names = [*names, ""]
    elif body and not names[-1].strip() and _usual_width(body)[0] == len(names) - 1:
        names = names[:-1]
    return Dialect(delimiter, names, header.next_line, position)


def _has_other_header(first: Row, expected: Collection[str]) -> bool:
    """As a file to be scored may have, though the training files had none."""
    return bool(expected) and {fold(name) for name in expected} <= set(map(fold, first.cells))


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts.items(), key=lambda item: (item[1], item[0]), default=(0, 0))


def _likeliest_delimiter(head: str) -> str:
    scores = {}
    for delimiter in _DELIMITERS:
        rows = list(islice(rows_of(head, delimiter), _ROWS_SAMPLED))
        divided = [row for row in rows if len(row.cells) > 1]
        if len(divided) >= len(rows) / 2:
            scores[delimiter] = _usual_width(divided)[1]
    return max(scores, key=lambda delimiter: scores[delimiter], default=WHITESPACE)


def _header_position(rows: list[Row], expected: Collection[str]) -> int:
    top = rows[:_MOST_TITLE_ROWS]
    wanted = {fold(name) for name in expected}
    width, _ = _usual_width(rows)
    matches = [
        len(wanted & {fold(cell) for cell in row.cells}) if len(row.cells) >= width / 2 else 0
        for row in top
    ]
    if any(matches):
        return matches.index(max(matches))
    # Titles and "Exported by: …" lines fill few cells, even when padded to the table's width.
    filled = [sum(bool(cell.strip()) for cell in row.cells) for row in top]
    full = (i for i, count in enumerate(filled) if count >= max(filled) - (max(filled) > 3))
    return next(full)


def _without_header(uri: str, delimiter: str, rows: list[Row], names: list[str]) -> Dialect:
    width, _ = _usual_width(rows)
    trailing = width == len(names) + 1 and not any(row.cells[-1].strip() for row in rows)
    if width != len(names) and not trailing:
        raise InputError(
            f"data.columns has {len(names)} names, but the rows of {uri} have {width} cells. "
            "Give a name for each."
        )
    has_header = [fold(cell) for cell in rows[0].cells[: len(names)]] == [fold(n) for n in names]
    first_line = rows[0].next_line if has_header else rows[0].line
    return Dialect(delimiter, [*names, ""] if trailing else names, first_line, 0)
