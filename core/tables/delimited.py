"""CSV and its relatives. Cells are read as text; the survey decides what they mean."""

from collections.abc import Collection, Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ..errors import InputError
from ..spec.data import Data
from .dialect import WHITESPACE, Row, rows_of, sniff, tabbed
from .reader import Chunk, Reader
from .text import TextFile


class DelimitedReader(Reader):
    def __init__(self, text: TextFile, data: Data, expected: Collection[str]) -> None:
        super().__init__(text.uri)
        self._text = text
        self._dialect = sniff(text.uri, text.head, data, expected)
        self._padded_quotes = f'{self._dialect.delimiter} "' in text.head
        self.names = self._tidy_names(self._dialect.names)
        self.types = {}
        self.points_are_decimal = self._dialect.delimiter != ";"
        text.head = ""  # there may be thousands of files

    def chunks(self, columns: list[str] | None = None) -> Iterator[Chunk]:
        self.skipped.clear()
        self.skipped["lines above the header"] = self._dialect.title_lines
        for line, block in self._text.blocks(quoted=True):
            if (above := self._dialect.first_line - line) > 0:
                line, block = line + above, b"".join(block.split(b"\n", above)[above:])
            if self.names and block.strip():
                yield Chunk(
                    self._parse(block, line),
                    lambda row, block=block, line=line: self._place(block, line, row),
                )

    def _parse(self, block: bytes, line: int) -> pa.Table:
        delimiter, content = self._dialect.delimiter, block
        if delimiter == WHITESPACE:
            delimiter, content = "\t", tabbed(block.decode()).encode()
        try:
            if self._padded_quotes:
                raise pa.ArrowInvalid("Arrow sees no quote after a space")
            table = csv.read_csv(
                pa.BufferReader(content),
                csv.ReadOptions(
                    column_names=self.names, use_threads=False, block_size=len(content) + 1
                ),
                csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
                csv.ConvertOptions(column_types=dict.fromkeys(self.names, pa.string())),
            )
        except pa.ArrowInvalid:
            rows = [row.cells for row in self._rows(block, line, counting=True)]
            columns = zip(*rows, strict=True) if rows else [[]] * len(self.names)
            table = pa.table([pa.array(cells, pa.string()) for cells in columns], self.names)
        self._check_quotes_close(table, block, line)
        return self._without_blank_rows(table)

    def _rows(self, block: bytes, line: int, counting: bool = False) -> Iterator[Row]:
        """The slow way, which knows line numbers and can pass over comments."""
        for row in rows_of(block.decode(), self._dialect.delimiter, line):
            if len(row.cells) == len(self.names):
                yield row
            elif row.cells[0].startswith("#"):
                self.skipped["comment lines"] += counting
            else:
                raise InputError(
                    f"{self.uri}, line {row.line} has {len(row.cells)} cells where the header has "
                    f"{len(self.names)}. Mend the line; a cell that holds the delimiter needs "
                    "quotes. If the delimiter was misjudged, set data.delimiter."
                )

    def _check_quotes_close(self, table: pa.Table, block: bytes, line: int) -> None:
        # An open quote in the last column swallows the rows after it and leaves the count right.
        if table.num_rows and block.count(b'"') % 2:
            last = table.column(table.num_columns - 1)[-1].as_py()
            if "\n" in last and not block.rstrip().endswith(b'"'):
                raise InputError(
                    f"{self._place(block, line, table.num_rows - 1)} opens a quote that never "
                    "closes. Close it, or remove it."
                )

    def _without_blank_rows(self, table: pa.Table) -> pa.Table:
        blank = None
        for column in table.columns:
            empty = pc.equal(pc.utf8_trim_whitespace(column), "")
            blank = empty if blank is None else pc.and_(blank, empty)
            if not pc.any(blank).as_py():
                return table
        self.skipped["blank rows"] += pc.sum(blank).as_py()
        return table.filter(pc.invert(blank))

    def _place(self, block: bytes, line: int, row: int) -> str:
        found = next(islice(self._rows(block, line), row, None), None)
        return f"{self.uri}, line {found.line if found else line + row}"
