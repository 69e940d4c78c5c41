"""Defines what the tables that scores are written to share: their owner, columns and rows."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import ClassVar

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...spec.expressions import quote
from ..users.ids import needs_spelling, spell

#: A table is known as userfold's by the name of a constraint, which is always true. Unlike a row
#: elsewhere, that goes when the table is dropped, and unlike a comment, users have no need for it.
MARKER_PREFIX = "userfold_"
MARKER_PATTERN = re.compile(rf"{MARKER_PREFIX}[0-9a-f]{{20}}_[0-9a-f]{{16}}")


class DestinationTable(ABC):
    """A table inside a transaction that other writers wait for. Nothing is kept before `commit`."""

    #: The values that each SQL type takes. A new column gets the first type that fits exactly.
    COLUMN_TYPES: ClassVar[dict[str, pa.DataType]]

    def __init__(self, name: str, quoted_name: str, schema: str | None = None) -> None:
        self.name = name
        self.schema = schema  # as it was resolved, because each user may have another default
        self._table = quoted_name

    @abstractmethod
    def database_id(self) -> str:
        """Tells this database from others that the same settings may lead to."""

    @abstractmethod
    def columns(self) -> dict[str, str] | None:
        """Returns each column's SQL type, or None if nothing has the table's name."""

    @abstractmethod
    def marker(self) -> str | None:
        """Returns None unless userfold has made the table."""

    @abstractmethod
    def scored_at(self) -> datetime | None:
        """Returns when the table's scores were made, if it has any."""

    @abstractmethod
    def check_writable(self) -> None:
        """Raises unless the rows can be replaced without harm to other tables."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def _execute(self, statement: str) -> None: ...

    @abstractmethod
    def _insert(self, rows: pa.Table) -> None: ...

    @abstractmethod
    def _read_text(self, column: str) -> Iterator[pa.Array]: ...

    @abstractmethod
    def _delete_among(self, column: str, json_list: str) -> None: ...

    @abstractmethod
    def _storable(self, cells: pa.Array) -> pa.Array:
        """Converts cells to one of the `COLUMN_TYPES`."""

    def _column_key(self, name: str) -> str:
        """Returns the form in which the database compares the names of columns."""
        return name

    def create(self, marker: str, schema: pa.Schema) -> None:
        columns = [f"{quote(field.name)} {self._sql_type(field.type)}" for field in schema]
        columns.append(f"CONSTRAINT {marker} CHECK (1 = 1)")
        self._execute(f"CREATE TABLE {self._table} ({', '.join(columns)})")

    def replace_rows(self, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        """The table itself stays, and with it its grants, indexes, triggers and views."""
        sql_types = self._add_missing_columns(schema)
        # After TRUNCATE, a reader with an older snapshot would see an empty table.
        self._execute(f"DELETE FROM {self._table}")
        for table in filter(len, tables):
            columns = {
                name: self._fit(name, table[name].combine_chunks(), sql_type)
                for name, sql_type in sql_types.items()
            }
            self._insert(pa.table(columns))

    def delete_rows(self, column: str, matches: Callable[[pa.Array], np.ndarray]) -> int:
        """Deletes the rows whose cell in `column` matches as text, and returns their number."""
        values: list[str] = []
        for cells in self._read_text(column):
            values += cells.filter(matches(cells)).to_pylist()
        if values:
            self._delete_among(column, json.dumps(sorted(set(values))))
        return len(values)

    def _add_missing_columns(self, schema: pa.Schema) -> dict[str, str]:
        """Returns the SQL type of each of the schema's columns. Others stay, as views use them."""
        existing = {self._column_key(name): kind for name, kind in (self.columns() or {}).items()}
        sql_types = {}
        for field in schema:
            sql_type = existing.get(self._column_key(field.name))
            if sql_type is None:
                sql_type = self._sql_type(field.type)
                column = f"{quote(field.name)} {sql_type}"
                self._execute(f"ALTER TABLE {self._table} ADD COLUMN {column}")
            sql_types[field.name] = sql_type
        return sql_types

    def _sql_type(self, arrow_type: pa.DataType) -> str:
        stored_type = self._storable(pa.nulls(0, arrow_type)).type
        return next(name for name, kind in self.COLUMN_TYPES.items() if kind == stored_type)

    def _fit(self, name: str, cells: pa.Array, sql_type: str) -> pa.Array:
        """A column keeps its type, because a new one would break views and older snapshots."""
        stored, wanted = self._storable(cells), self.COLUMN_TYPES.get(sql_type)
        if wanted is not None and _may_convert(stored.type, wanted):
            try:
                return stored.cast(wanted)
            except pa.ArrowInvalid:  # its text would quote a value
                pass
        raise InputError(
            f"The column {name!r} of {self.name!r} has the type {sql_type}, and the new scores "
            f"need {self._sql_type(cells.type)}. Change its type, or drop the column."
        )


def widened(cells: pa.Array) -> pa.Array:
    """Gives plain values the widest type of their kind, so that a column fits later versions."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return widened(cells.dictionary_decode())
    if needs_spelling(kind):
        return spell(cells)
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return cells.cast(pa.int64())
    if pa.types.is_floating(kind):
        return cells.cast(pa.float64())
    if pa.types.is_timestamp(kind):
        return cells.cast(pa.timestamp("us", kind.tz and "UTC"), safe=False)
    if kind in (pa.bool_(), pa.date32()):
        return cells
    return cells.cast(pa.string())


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind)


def _may_convert(kind: pa.DataType, wanted: pa.DataType) -> bool:
    """Text never becomes a number, because 007 and 7 are different ids."""
    if is_list(kind) and is_list(wanted):
        return _may_convert(kind.value_type, wanted.value_type)
    if wanted == pa.string():
        return not is_list(kind)
    are_numbers = all(pa.types.is_integer(t) or pa.types.is_floating(t) for t in (kind, wanted))
    return kind == wanted or are_numbers or (kind == pa.date32() and pa.types.is_timestamp(wanted))
