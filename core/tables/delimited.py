"""This module reads CSV and other delimited files. Every cell is read as text."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ..errors import InputError
from ..sniffing.csv_dialect import Dialect
from ..sniffing.csv_rows import WHITESPACE, Row, split_rows, whitespace_to_tabs
from .reader import Chunk, Reader
from .text import Block, TextFile


class DelimitedReader(Reader):
    """This reader parses with Arrow, and with Python's slower `csv` module where Arrow cannot."""

    def __init__(self, file: TextFile, dialect: Dialect, has_padded_quotes: bool) -> None:
        """`has_padded_quotes` says that a space comes between a delimiter and a quote."""
        super().__init__(file.uri)
        self._file = file
        self._dialect = dialect
        self._has_padded_quotes = has_padded_quotes
        self.names = self._clean_names(dialect.column_names)
        self.types = {}
        # Files with semicolons often come from countries that write a decimal comma.
        self.points_are_decimal = dialect.delimiter != ";"

    def chunks(self, columns: list[str] | None = None) -> Iterator[Chunk]:
        self.skipped.clear()
        self.skipped["lines above the header"] = self._dialect.title_lines
        for block in self._file.blocks(quoted=True):
            block = self._drop_header(block)
            if self.names and block.content.strip():
                yield Chunk(self._parse(block), partial(self._locate_row, block))

    def _drop_header(self, block: Block) -> Block:
        """Returns the block without the header and the lines above it."""
        line_count = self._dialect.first_data_line - block.first_line
        if line_count <= 0:
            return block
        remainder = block.content.split(b"\n", line_count)[line_count:]
        return Block(self._dialect.first_data_line, b"".join(remainder))

    def _parse(self, block: Block) -> pa.Table:
        if self._has_padded_quotes:  # Arrow does not recognise a quote that follows a space.
            table = self._parse_with_python(block)
        else:
            try:
                table = self._parse_with_arrow(block.content)
            except pa.ArrowInvalid:
                table = self._parse_with_python(block)
        self._check_quotes_close(table, block)
        return self._drop_blank_rows(table)

    def _parse_with_arrow(self, content: bytes) -> pa.Table:
        delimiter = self._dialect.delimiter
        if delimiter == WHITESPACE:
            delimiter = "\t"
            content = whitespace_to_tabs(content.decode()).encode()
        return csv.read_csv(
            pa.BufferReader(content),
            csv.ReadOptions(
                column_names=self.names, use_threads=False, block_size=len(content) + 1
            ),
            csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            csv.ConvertOptions(column_types=dict.fromkeys(self.names, pa.string())),
        )

    def _parse_with_python(self, block: Block) -> pa.Table:
        rows = [row.cells for row in self._data_rows(block, count_comments=True)]
        columns = zip(*rows, strict=True) if rows else [[] for _ in self.names]
        return pa.table([pa.array(cells, pa.string()) for cells in columns], self.names)

    def _data_rows(self, block: Block, count_comments: bool = False) -> Iterator[Row]:
        """Yields the rows with their line numbers, skipping comments and refusing ragged rows."""
        for row in split_rows(block.content.decode(), self._dialect.delimiter, block.first_line):
            if len(row.cells) == len(self.names):
                yield row
            elif row.cells[0].startswith("#"):
                if count_comments:
                    self.skipped["comment lines"] += 1
            else:
                raise InputError(
                    f"{self.uri}, line {row.line} has {len(row.cells)} cells where the header has "
                    f"{len(self.names)}. Fix the line, and put quotes around any cell that "
                    "contains the delimiter. If the wrong delimiter was detected, set "
                    "data.delimiter."
                )

    def _check_quotes_close(self, table: pa.Table, block: Block) -> None:
        # An open quote in the last column swallows the later rows without making a ragged row.
        if not table.num_rows or block.content.count(b'"') % 2 == 0:
            return
        last_cell = table.column(table.num_columns - 1)[-1].as_py()
        if "\n" in last_cell and not block.content.rstrip().endswith(b'"'):
            raise InputError(
                f"{self._locate_row(block, table.num_rows - 1)} opens a quote that never closes. "
                "Close the quote, or remove it."
            )

    def _drop_blank_rows(self, table: pa.Table) -> pa.Table:
        is_blank = None
        for column in table.columns:
            is_empty = pc.equal(pc.utf8_trim_whitespace(column), "")
            is_blank = is_empty if is_blank is None else pc.and_(is_blank, is_empty)
            if not pc.any(is_blank).as_py():
                return table
        self.skipped["blank rows"] += pc.sum(is_blank).as_py()
        return table.filter(pc.invert(is_blank))

    def _locate_row(self, block: Block, index: int) -> str:
        row = next(islice(self._data_rows(block), index, None), None)
        line = row.line if row else block.first_line + index
        return f"{self.uri}, line {line}"
