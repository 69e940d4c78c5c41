"""Checks the quotes of delimited text, since a stray one can swallow many rows."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError
from ..column_types.cells import Cells
from .csv_dialect import RULE_OR_FOOTER, Quoting
from .text import Block, TextFile

# Each pattern matches what may stand between the two quotes of a cell.
_QUOTED_TEXT = {"standard": r'(?:[^"]|"")*', "backslash": r'(?:[^"\\]|\\[\s\S])*'}
_QUOTED_TEXT_ON_ONE_LINE = r'(?:[^"\n]|"")*'


def detect_quoting(
    file: TextFile, block: Block, delimiter: str, width: int, is_ragged: bool
) -> Quoting:
    """Returns the quoting under which no row is lost, and fails if that is not clear.

    `width` is the number of cells in a row. `is_ragged` says that standard quoting gave rows of
    other widths.
    """
    content = block.content
    may_be_escaped = b'\\"' in content and not _is_well_formed(content, delimiter, "standard")
    if may_be_escaped and _is_well_formed(content, delimiter, "backslash"):
        return "backslash"
    if _all_cells_match(content, delimiter, _cell_on_one_line(delimiter)):
        # Two stray quotes on one line join its cells.
        if is_ragged and delimiter == "\t" and _lines_are_rows(content, delimiter, width):
            return "none"
        return "standard"

    # A quote runs over the end of a line. That is a line break in a cell, or a stray quote.
    lines_are_rows = _lines_are_rows(content, delimiter, width)
    if lines_are_rows and delimiter == "\t":
        return "none"  # Most programs that write tabs quote nothing.
    check_quotes_close(file, block, delimiter)
    if lines_are_rows:
        line = _line_after_cells(block, delimiter, _cell_on_one_line(delimiter))
        raise InputError(
            f"{file.locate(line)} opens a quote that closes on a later line, although each line "
            "looks like a whole row. If quotes are part of the text, set data.quoting: none. If "
            "the cell has line breaks, set data.quoting: standard."
        )
    return "standard"


def check_quotes_close(file: TextFile, block: Block, delimiter: str) -> None:
    """Fails if a quote runs over the end of its line, and does not close at the end of a cell."""
    cell = f'{_cell_on_one_line(delimiter)}| *"{_QUOTED_TEXT["standard"]}" *'
    if not _all_cells_match(block.content, delimiter, cell):
        raise InputError(
            f"{file.locate(_line_after_cells(block, delimiter, cell))} opens a quote that never "
            "closes at the end of a cell. Close the quote or remove it. If no cell of the file is "
            "quoted, set data.quoting: none."
        )


def unquote(cells: Cells) -> Cells:
    """Removes the quotes from cells that are properly quoted, and leaves all other quotes."""
    is_quoted = pc.match_substring_regex(cells, f'^"{_QUOTED_TEXT["standard"]}"$')
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(is_quoted, inner, cells)


def _bare_cell(delimiter: str) -> str:
    return rf' *(?:[^" \n{delimiter}][^\n{delimiter}]*)?'


def _cell_on_one_line(delimiter: str) -> str:
    """Returns a pattern that also allows text after the closing quote, as parsers do."""
    text_after_quote = rf'(?:[^"\n{delimiter}][^\n{delimiter}]*)?'
    return f'{_bare_cell(delimiter)}| *"{_QUOTED_TEXT_ON_ONE_LINE}"{text_after_quote}'


def _is_well_formed(content: bytes, delimiter: str, quoting: Quoting) -> bool:
    cell = f'{_bare_cell(delimiter)}| *"{_QUOTED_TEXT[quoting]}" *'
    return _all_cells_match(content, delimiter, cell)


def _all_cells_match(content: bytes, delimiter: str, cell: str) -> bool:
    pattern = rf"^(?:(?:{cell})[\n{delimiter}])*(?:{cell})$"
    return pc.match_substring_regex(pa.scalar(content), pattern).as_py()


def _line_after_cells(block: Block, delimiter: str, cell: str) -> int:
    """Returns the line of the first cell that does not match the pattern."""
    next_cell = re.compile(rf"(?:{cell})[\n{delimiter}]".encode())
    position = 0
    while match := next_cell.match(block.content, position):
        position = match.end()
    return block.first_line + block.content.count(b"\n", 0, position)


def _lines_are_rows(content: bytes, delimiter: str, width: int) -> bool:
    """Returns whether every line would be a whole row if quotes had no meaning."""
    if width == 1:
        return False
    for line in content.decode().split("\n"):
        if line.count(delimiter) == width - 1:
            continue
        text = line.strip()
        if text and not text.startswith("#") and not RULE_OR_FOOTER.fullmatch(text):
            return False
    return True
