"""Splits delimited text into numbered rows, and detects its delimiter and its header."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Literal, NamedTuple

from ...errors import InputError
from ..column_names import normalize_names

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
# The first delimiter wins a tie. The comma is last because it also occurs inside numbers.
_DELIMITERS = ("\t", ";", "|", ",")
_SAMPLE_ROWS = 200
_MAX_TITLE_ROWS = 30
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)
_EXCEL_SEP_LINE = re.compile(r'"?sep=(.)"?\n')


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


class Dialect(NamedTuple):
    """Says how a file separates its cells, and where its data starts."""

    delimiter: str
    column_names: list[str]
    first_data_line: int
    title_lines: int  # the non-blank lines above the header


def detect_dialect(
    uri: str,
    head: str,
    expected_names: Collection[str],
    delimiter: str | None = None,
    column_names: list[str] | None = None,
    quoting: Quoting | None = None,
) -> Dialect:
    """Returns the dialect of a file, given its first lines.

    `expected_names` are columns that the header probably has. The other arguments are the settings
    data.delimiter, data.columns and data.quoting.
    """
    # A header may be quoted even if no cell is.
    quoting = "backslash" if quoting == "backslash" else "standard"
    sep_line = _EXCEL_SEP_LINE.match(head)
    if delimiter == "tab":
        delimiter = "\t"
    elif not delimiter:
        delimiter = str(sep_line[1]) if sep_line else _detect_delimiter(head, quoting)

    rows = _sample_rows(head, delimiter, quoting)
    if sep_line:
        rows = rows[1:]
    if not rows:
        return Dialect(delimiter, column_names or [], first_data_line=1, title_lines=0)
    # A file to be scored may have a header even though the training files had none.
    if column_names and not _has_all_names(rows[0], expected_names):
        return _dialect_with_names(uri, delimiter, rows, column_names)

    header_index = _find_header(rows, expected_names)
    header = rows[header_index]
    if all(_NUMBER.fullmatch(cell) for cell in _filled_cells(header)):
        raise InputError(
            f"{uri} has no header: line {header.line} holds only numbers. Name its "
            f"{len(header.cells)} columns in data.columns."
        )
    names = _match_trailing_delimiter(header.cells, rows[header_index + 1 :])
    return Dialect(delimiter, names, first_data_line=header.next_line, title_lines=header_index)


def _sample_rows(head: str, delimiter: str, quoting: Quoting) -> list[Row]:
    return list(islice(split_rows(head, delimiter, quoting=quoting), _SAMPLE_ROWS))


def _filled_cells(row: Row) -> list[str]:
    return [cell.strip() for cell in row.cells if cell.strip()]


def _ends_with_empty_cell(row: Row) -> bool:
    return not row.cells[-1].strip()


def _has_all_names(row: Row, names: Collection[str]) -> bool:
    if not names:
        return False
    return set(normalize_names(names)) <= set(normalize_names(row.cells))


def _most_common_width(rows: list[Row]) -> int:
    """Returns the most common number of cells in a row. The larger number wins a tie."""
    rows_by_width = Counter(len(row.cells) for row in rows)
    return max(rows_by_width, key=lambda width: (rows_by_width[width], width), default=0)


def _detect_delimiter(head: str, quoting: Quoting) -> str:
    """Returns the delimiter that splits the most rows into the same number of cells."""
    scores: dict[str, int] = {}
    for delimiter in _DELIMITERS:
        if delimiter not in head:
            continue
        rows = _sample_rows(head, delimiter, quoting)
        delimited_rows = [row for row in rows if len(row.cells) > 1]
        if len(delimited_rows) >= len(rows) / 2:
            width = _most_common_width(delimited_rows)
            scores[delimiter] = sum(len(row.cells) == width for row in delimited_rows)
    return max(scores, key=lambda delimiter: scores[delimiter], default=WHITESPACE)


def _find_header(rows: list[Row], expected_names: Collection[str]) -> int:
    """Returns the index of the row with the most expected names, or else of the first full row."""
    candidates = rows[:_MAX_TITLE_ROWS]
    expected = set(normalize_names(expected_names))
    table_width = _most_common_width(rows)
    match_counts = []
    for row in candidates:
        if len(row.cells) >= table_width / 2:
            match_counts.append(len(expected.intersection(normalize_names(row.cells))))
        else:
            match_counts.append(0)
    if any(match_counts):
        return match_counts.index(max(match_counts))

    # Titles and "Exported by: …" lines fill few cells, even when padded to the table's width.
    filled_counts = [len(_filled_cells(row)) for row in candidates]
    required = max(filled_counts)
    if required > 3:
        required -= 1  # One column, such as a saved row number, may have no name.
    return next(index for index, count in enumerate(filled_counts) if count >= required)


def _match_trailing_delimiter(names: list[str], body: list[Row]) -> list[str]:
    """Adds or drops an empty name if only the body, or only the header, ends with a delimiter."""
    if not body:
        return names
    if all(len(row.cells) == len(names) + 1 and _ends_with_empty_cell(row) for row in body):
        return [*names, ""]
    if not names[-1].strip() and _most_common_width(body) == len(names) - 1:
        return names[:-1]
    return names


def _dialect_with_names(uri: str, delimiter: str, rows: list[Row], names: list[str]) -> Dialect:
    """Returns the dialect of a file whose column names come from data.columns."""
    width = _most_common_width(rows)
    has_trailing_delimiter = width == len(names) + 1 and all(map(_ends_with_empty_cell, rows))
    if width != len(names) and not has_trailing_delimiter:
        raise InputError(
            f"data.columns has {len(names)} names, but the rows of {uri} have {width} cells. "
            "Give one name for each column."
        )
    first_row = rows[0]
    has_header = normalize_names(first_row.cells[: len(names)]) == normalize_names(names)
    first_data_line = first_row.next_line if has_header else first_row.line
    if has_trailing_delimiter:
        names = [*names, ""]
    return Dialect(delimiter, names, first_data_line, title_lines=0)
