"""Reads CSV and other delimited files. Every cell is read as text."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from copy import copy
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ...errors import InputError
from ..column_names import normalize_name, normalize_names
from ..column_types.cells import Cells, clean_text, parse_numbers
from ..scratch import ScratchTables, StoredTable
from .csv_dialect import (
    RULE_OR_FOOTER,
    WHITESPACE,
    Dialect,
    Quoting,
    Row,
    protect_backslashes,
    split_rows,
    whitespace_to_tabs,
)
from .quoting import check_quotes_close, detect_quoting, unquote
from .reader import Chunk
from .text import Block, TextFile, TextReader

_MIN_BYTES_KEPT = 1 << 20  # A smaller file is parsed about as fast as it is stored.
_TOTALS_LABEL = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale|totaal):?", re.IGNORECASE)


class DelimitedReader(TextReader):
    """Parses with Arrow, and with Python's slower `csv` module where Arrow cannot."""

    def __init__(
        self,
        file: TextFile,
        dialect: Dialect,
        quoting: Quoting | None,
        has_padded_quotes: bool,
        scratch: ScratchTables | None,
    ) -> None:
        """`quoting` is the setting data.quoting.

        `has_padded_quotes` says that a space comes between a delimiter and a quote. While
        `scratch` has room, it keeps the rows of the first pass for the later ones.
        """
        super().__init__(file)
        self._dialect = dialect
        self._delimiter = "\t" if dialect.delimiter == WHITESPACE else dialect.delimiter
        self._quoting: Quoting | None = quoting
        self._has_padded_quotes = has_padded_quotes
        self._scratch = scratch
        self._kept: list[StoredTable] = []
        self.names = self._clean_names(dialect.column_names)
        # Files with semicolons often come from countries that write a decimal comma.
        self.points_are_decimal = dialect.delimiter != ";"

    def __getstate__(self) -> dict[str, Any]:
        """A worker's next task may be another file, so it keeps nothing."""
        return vars(self) | {"_scratch": None, "_kept": []}

    def chunks(self, columns: list[str] | None = None) -> Iterator[Chunk]:
        if self._scratch and self._kept:
            for number, stored in enumerate(self._kept):
                yield Chunk(self._scratch.get(stored), self._locator(number))
            return
        self.skipped.clear()
        if self.text_file.is_at_start:
            self.skipped["lines above the header"] = self._dialect.title_lines
        scratch, kept = self._scratch, []
        for block in self._blocks():
            chunk = self._read_block(block)
            is_large = kept or len(block.content) >= _MIN_BYTES_KEPT
            if scratch and is_large and (stored := scratch.put_if_room(chunk.table)):
                kept.append(stored)
            else:
                scratch, kept = None, []
            yield chunk
        self._kept = kept

    def _blocks(self) -> Iterator[Block]:
        for block in self.text_file.blocks(quoted=self._quoting != "none"):
            block = self._drop_header(block)
            if self.names and block.content.strip():
                yield block

    def _locator(self, number: int) -> Callable[[int], str]:
        """Locates the rows of a kept block, which is parsed again only if a message needs that."""

        @cache
        def parsed_again() -> Chunk:
            reader = copy(self)
            reader.skipped = Counter()
            return reader._read_block(next(islice(self._blocks(), number, None)))

        return lambda index: parsed_again().locate_row(index)

    def _drop_header(self, block: Block) -> Block:
        """Returns the block without the header and the lines above it."""
        line_count = self._dialect.first_data_line - block.first_line
        if line_count <= 0 or not self.text_file.is_at_start:
            return block
        remainder = block.content.split(b"\n", line_count)[line_count:]
        return Block(self._dialect.first_data_line, b"".join(remainder))

    def _read_block(self, block: Block) -> Chunk:
        if self._dialect.delimiter == WHITESPACE:
            block = Block(block.first_line, whitespace_to_tabs(block.content.decode()).encode())
        table, quoting = self._parse(block)
        if quoting == "none":
            table = pa.table([unquote(column) for column in table.columns], self.names)
        is_blank = _rows_where_all(table, lambda cells: pc.equal(cells, ""))
        if is_blank.any():
            self.skipped["blank rows"] += int(is_blank.sum())
            table = table.filter(~is_blank)
        if _ends_with_totals(table):
            self.skipped["rows of totals"] += 1
            table = table[:-1]
        return self._drop_headers_and_rules(table, partial(self._locate_row, block, quoting))

    def _parse(self, block: Block) -> tuple[pa.Table, Quoting]:
        """Returns the block's rows, and the quoting with which they were read."""
        quoting = self._quoting or "standard"
        table = self._parse_with_arrow(block.content, quoting)
        if b'"' in block.content and quoting == "standard":
            if self._quoting:
                check_quotes_close(self.text_file, block, self._delimiter)
            elif table is None or _may_have_misread_quotes(table, block.content):
                is_ragged = table is None and not self._has_padded_quotes
                quoting = detect_quoting(
                    self.text_file, block, self._delimiter, len(self.names), is_ragged
                )
                if quoting != "standard":
                    table = self._parse_with_arrow(block.content, quoting)
        if table is None:
            table = self._parse_with_python(block, quoting)
        return table, quoting

    def _parse_with_arrow(self, content: bytes, quoting: Quoting) -> pa.Table | None:
        """Returns None if Arrow cannot parse the text."""
        if self._has_padded_quotes:  # Arrow does not recognise a quote that follows a space.
            return None
        if quoting == "backslash":
            content = protect_backslashes(content.decode(), self._delimiter).encode()
        try:
            return csv.read_csv(
                pa.BufferReader(content),
                csv.ReadOptions(
                    column_names=self.names, use_threads=False, block_size=len(content) + 1
                ),
                csv.ParseOptions(
                    delimiter=self._delimiter,
                    quote_char=False if quoting == "none" else '"',
                    escape_char="\\" if quoting == "backslash" else False,
                    newlines_in_values=True,
                ),
                csv.ConvertOptions(column_types=dict.fromkeys(self.names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None

    def _parse_with_python(self, block: Block, quoting: Quoting) -> pa.Table:
        rows = [row.cells for row in self._data_rows(block, quoting, count_skipped=True)]
        columns = zip(*rows, strict=True) if rows else [[] for _ in self.names]
        return pa.table([pa.array(cells, pa.string()) for cells in columns], self.names)

    def _data_rows(
        self, block: Block, quoting: Quoting, count_skipped: bool = False
    ) -> Iterator[Row]:
        """Yields the rows with their line numbers, skipping comments and refusing ragged rows."""
        for row in split_rows(block.text, self._delimiter, block.first_line, quoting):
            if len(row.cells) == len(self.names):
                yield row
                continue
            if row.cells[0].startswith("#"):
                reason = "comment lines"
            elif RULE_OR_FOOTER.fullmatch(" ".join(row.cells).strip()):
                reason = "rules and footers"
            else:
                raise InputError(
                    f"{self.text_file.locate(row.line)} has {len(row.cells)} cells where the "
                    f"header has {len(self.names)}. {self._explain_ragged_row(row)}"
                )
            if count_skipped:
                self.skipped[reason] += 1

    def _explain_ragged_row(self, row: Row) -> str:
        """Returns the likely cause, and its fix."""
        cells = normalize_names(row.cells)
        names = normalize_names(self.names)
        is_longer = len(cells) > len(names)
        if is_longer and len(names) > 1 and cells[1 - len(names) :] == names[1:]:
            return (
                "It ends with the header, so a file without a final line break was joined to the "
                "next. Put the files in a folder instead of joining them."
            )
        if len(set(cells) & set(names)) > len(names) / 2:
            return (
                "It is the header of a file with other columns. Put the files in a folder instead "
                "of joining them."
            )
        if self._quoting != "backslash" and any(cell.endswith("\\") for cell in cells):
            return (
                "If a backslash escapes delimiters and line breaks, as in MySQL's exports, set "
                "data.quoting: backslash."
            )
        advice = (
            "Fix the line, and put quotes around any cell that contains the delimiter. If the "
            "wrong delimiter was detected, set data.delimiter."
        )
        is_first = self.text_file.is_at_start and row.line == self._dialect.first_data_line
        if is_first and len(cells) == len(names) + 1:
            advice += " If R wrote the file, write it with row.names = FALSE."
        return advice

    def _drop_headers_and_rules(self, table: pa.Table, locate_row: Callable[[int], str]) -> Chunk:
        """Drops the headers that joining files leaves among the rows, and a rule of dashes."""
        header = normalize_names(self._dialect.column_names)
        spellings = {name.strip().lower() for name in self._dialect.column_names}
        is_header = _rows_where_all(
            table, lambda cells: pc.is_in(pc.utf8_lower(cells), pa.array(spellings, pa.string()))
        )
        for index in np.flatnonzero(is_header).tolist():
            cells = [normalize_name(column[index].as_py()) for column in table.columns]
            if sorted(cells) != sorted(header):
                is_header[index] = False
            elif cells != header:
                raise InputError(
                    f"{locate_row(index)} repeats the header with the columns in another order. "
                    "Put the files in a folder instead of joining them."
                )
        is_rule = np.zeros(len(table), bool)
        if len(table):  # A lone dash means a missing value, so a rule needs a longer run.
            first_row = "\t".join(column[0].as_py() for column in table.columns)
            is_rule[0] = "---" in first_row and not first_row.strip("-\t ")
        if not is_header.any() and not is_rule.any():
            return Chunk(table, locate_row)
        self.skipped["repeated headers"] += int(is_header.sum())
        self.skipped["rules and footers"] += int(is_rule.sum())
        kept_rows = np.flatnonzero(~is_header & ~is_rule)
        return Chunk(table.take(kept_rows), lambda index: locate_row(int(kept_rows[index])))

    def _locate_row(self, block: Block, quoting: Quoting, index: int) -> str:
        row = next(islice(self._data_rows(block, quoting), index, None), None)
        return self.text_file.locate(row.line if row else block.first_line + index)


def _may_have_misread_quotes(table: pa.Table, content: bytes) -> bool:
    """Returns False if each line gave one row, and no quote follows a backslash."""
    line_count = content.count(b"\n") + (not content.endswith(b"\n"))
    if len(table) != line_count or "\n" in table.columns[-1][-1].as_py():
        return True
    return b"\\" in content and b'\\"' in content


def _ends_with_totals(table: pa.Table) -> bool:
    """Says whether the last row starts with a word like "Total", as no other, and has numbers."""
    if len(table) < 2:
        return False
    cells = clean_text(pa.array([column[-1].as_py() for column in table.columns]))
    is_number = pc.or_(parse_numbers(cells).is_valid(), parse_numbers(cells, ",").is_valid())
    words = pc.indices_nonzero(pc.and_not(cells.is_valid(), is_number)).to_pylist()
    if (
        len(words) != 1
        or cells[: words[0]].drop_null()
        or not _TOTALS_LABEL.fullmatch(cells[words[0]].as_py())
    ):
        return False
    column = table.column(words[0])
    return pc.index(column, column[-1]).as_py() == len(table) - 1


def _rows_where_all(table: pa.Table, test: Callable[[Cells], Cells]) -> np.ndarray:
    """Returns a mask of the rows in which every cell, without its padding, passes the test."""
    passes = np.ones(len(table), bool)
    for column in table.columns:
        passes &= test(pc.utf8_trim_whitespace(column)).to_numpy(zero_copy_only=False)
        if not passes.any():
            break
    return passes
