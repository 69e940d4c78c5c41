"""Shapes one file, a chunk at a time."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...spec.expressions import Expression
from ..column_names import find_name
from ..column_types.cells import Cells, as_ids, by_label
from ..formats.reader import Chunk, Reader
from ..parts import Part
from .definition import Origin
from .lookup import cells_or_nulls

if TYPE_CHECKING:
    from .shaper import Shaper


class ShapedRows:
    """Holds one chunk, and computes each column when it is first asked for."""

    def __init__(self, shaper: "Shaper", part: Part, chunk: Chunk) -> None:
        self._shaper = shaper
        self._part = part
        self.table, self._locate_row = chunk
        self.count_before_filter = len(self.table)
        self.numbers = np.arange(len(self.table))  # of the rows that are left, in the chunk
        self._cells: dict[Origin, Cells] = {}
        self._positions: dict[int, Cells] = {}
        reasons = shaper.unmatched_reasons().items()
        self.unmatched = {reason: self.positions(join).null_count for reason, join in reasons}

    def __len__(self) -> int:
        return len(self.numbers)

    def locate_row(self, index: int) -> str:
        return self._locate_row(int(self.numbers[index]))

    def keep(self, mask: Cells) -> None:
        if not pc.all(mask, skip_nulls=False).as_py():
            is_kept = pa.array(mask.fill_null(False).to_numpy(zero_copy_only=False))
            self.table = self.table.filter(is_kept)
            self.numbers = pc.filter(self.numbers, is_kept).to_numpy()
            self._cells = {key: cells.filter(is_kept) for key, cells in self._cells.items()}
            self._positions = {key: rows.filter(is_kept) for key, rows in self._positions.items()}

    def cells(self, column: Origin) -> Cells:
        if column not in self._cells:
            shaper = self._shaper
            if column.stage == "file":
                name = shaper.names_in_files[column.name]
                cells = shaper.typed.convert(self._part, self.table, name)
            elif column.stage == "join":
                rows = shaper.tables[column.join].rows
                cells = rows[column.name].take(self.positions(column.join))
            else:
                cells = self.evaluate(shaper.shaping.expression(column.name), column)
            self._cells[column] = cells
        return self._cells[column]

    def is_missing(self, column: Origin) -> Cells:
        """A column that is only a key has no type, and so is read as labels."""
        name = self._shaper.names_in_files.get(column.name)
        if column.stage != "file" or name in self._shaper.typed.names:
            return self.cells(column).is_null()
        return by_label(self._key(column, is_date=False), as_ids).is_null()

    def evaluate(self, expression: Expression, column: Origin | None) -> Cells:
        inputs = self._shaper.inputs_of(expression, column)
        rows = self.table.select([])
        if inputs:
            rows = pa.table({name: self.cells(origin) for name, origin in inputs.items()})
        return self._shaper.evaluator(expression, column)(rows, self.locate_row)

    def positions(self, join: int) -> Cells:
        if join not in self._positions:
            table = self._shaper.tables[join]
            keys = enumerate(self._shaper.shaping.keys_of(join))
            cells = [self._key(key, table.has_dates_in(index)) for index, key in keys]
            self._positions[join] = table.positions(cells, self._shaper.unshaped.data.missing)
        return self._positions[join]

    def _key(self, column: Origin, is_date: bool) -> Cells:
        """Keys other than dates are matched as they are written."""
        if is_date or column.stage != "file":
            return self.cells(column)
        return cells_or_nulls(self.table, self._shaper.names_in_files[column.name])


class ShapedReader(Reader):
    """Passes one file's own columns on unconverted, and adds the `made` ones with their types."""

    def __init__(self, shaper: "Shaper", part: Part, made: list[str]) -> None:
        super().__init__(part.file.uri)
        self._shaper = shaper
        self._part = part
        self._made = made
        own_types = part.declared_types
        if shaper.unshaped.looks_up_users:
            own_types = {shaper.unshaped.data.user: None} | own_types
        own_names = [name for name in own_types if not find_name(name, made)]
        self.names = [*own_names, *made]
        self.types = {name: own_types[name] for name in own_names if own_types[name] is not None}
        self.points_are_decimal = part.reader.points_are_decimal
        zones = part.reader.time_zones.items()
        self.time_zones = {part.renames[name]: zone for name, zone in zones}

    def chunks(self, columns: list[str] | None = None) -> Iterator[Chunk]:
        shaper, counts = self._shaper, Counter[str]()
        columns = self.names if columns is None else columns
        for rows in shaper.filtered_rows(self._part, columns):
            counts[shaper.filtered_reason] += rows.count_before_filter - len(rows)
            counts.update(rows.unmatched)
            if not len(rows):
                continue
            table = rows.table.select([name for name in columns if name not in self._made])
            for name in columns:
                if name in self._made:
                    table = table.append_column(name, rows.cells(shaper.shaping.origin(name)))
            yield Chunk(table, rows.locate_row)
        self.skipped = counts + self._part.reader.skipped

    def keep_exact(self, name: str) -> pa.DataType | None:
        return self._part.keep_exact(name)

    def columns_without_nulls(self) -> set[str]:
        part = self._part
        names = {part.renames[name] for name in part.reader.columns_without_nulls()}
        return names.intersection(self.names).difference(self._made)
