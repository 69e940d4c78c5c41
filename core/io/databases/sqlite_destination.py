"""Writes scores to a SQLite table. Times become ISO 8601 text, and lists become JSON."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import Failure, InputError
from ...progress import is_local_run
from ...spec.expressions import quote
from ...spec.operations import Destination
from .database import locked
from .destination import MARKER_PATTERN, DestinationTable, is_list, widened

_LOCK_WAIT_SECONDS = 20
_ROWS_PER_FETCH = 100_000
#: Outside WAL mode, readers are locked out once the changes no longer fit in the cache.
_CACHE_KIBIBYTES = 256 << 10


@contextmanager
def open_sqlite_table(destination: Destination, may_create: bool) -> Iterator["SqliteTable"]:
    assert destination.path
    file = Path(destination.path)
    if not file.exists():
        _prepare_new_file(file, may_create)
    try:
        with closing(sqlite3.connect(file, _LOCK_WAIT_SECONDS, isolation_level=None)) as connection:
            yield SqliteTable(connection, destination.table)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            raise locked(str(file)) from None
        raise InputError(
            f"Cannot write {destination.table!r} in {file}: {error}. Check the file, and the "
            "table's constraints and triggers."
        ) from None


def _prepare_new_file(file: Path, may_create: bool) -> None:
    if not may_create:
        raise Failure(f"There is no database at {file} on this machine.")
    if os.environ.get("KUBERNETES_SERVICE_HOST") and not is_local_run():
        raise InputError(
            f"A new file at {file} would vanish with this pod. Write to PostgreSQL, or to a "
            "database that exists on a mounted volume."
        )
    file.parent.mkdir(parents=True, exist_ok=True)


class SqliteTable(DestinationTable):
    COLUMN_TYPES: ClassVar = {"INTEGER": pa.int64(), "REAL": pa.float64(), "TEXT": pa.string()}

    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        super().__init__(name, quote(name))
        self._connection = connection
        self._execute(f"PRAGMA cache_size = -{_CACHE_KIBIBYTES}")
        self._execute("PRAGMA secure_delete = ON")  # or free pages would keep forgotten users
        self._execute("PRAGMA foreign_keys = OFF")  # so that no delete reaches another table
        self._execute("BEGIN IMMEDIATE")

    def _execute(self, statement: str) -> None:
        self._connection.execute(statement)

    def database_id(self) -> str:
        return ""  # The path says it all.

    def columns(self) -> dict[str, str] | None:
        statement = "SELECT name, upper(type) FROM pragma_table_info(?)"
        return dict(self._connection.execute(statement, [self.name])) or None

    def marker(self) -> str | None:
        statement = "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE"
        row = self._connection.execute(statement, [self.name]).fetchone()
        match = MARKER_PATTERN.search(row[0]) if row else None
        return match[0] if match else None

    def scored_at(self) -> datetime | None:
        if "scored_at" not in (self.columns() or {}):
            return None
        statement = f"SELECT strftime('%Y-%m-%dT%H:%M:%fZ', scored_at) FROM {self._table} LIMIT 1"
        row = self._connection.execute(statement).fetchone()
        return datetime.fromisoformat(row[0]) if row and row[0] else None

    def check_writable(self) -> None:
        self._execute(f"DELETE FROM {self._table} WHERE 0")

    def commit(self) -> None:
        self._execute("COMMIT")

    def _insert(self, rows: pa.Table) -> None:
        names = ", ".join(map(quote, rows.column_names))
        placeholders = ", ".join("?" * rows.num_columns)
        self._connection.executemany(
            f"INSERT INTO {self._table} ({names}) VALUES ({placeholders})",
            zip(*map(_python_values, rows.columns), strict=True),
        )

    def _read_text(self, column: str) -> Iterator[pa.Array]:
        cursor = self._connection.execute(f"SELECT {_as_text(column)} FROM {self._table}")
        while rows := cursor.fetchmany(_ROWS_PER_FETCH):
            yield pa.array([row[0] for row in rows], pa.string())

    def _delete_among(self, column: str, json_list: str) -> None:
        condition = f"{_as_text(column)} IN (SELECT value FROM json_each(?))"
        self._connection.execute(f"DELETE FROM {self._table} WHERE {condition}", [json_list])

    def _storable(self, cells: pa.Array) -> pa.Array:
        if is_list(cells.type):
            return _as_json(cells)
        cells = widened(cells)
        if pa.types.is_temporal(cells.type):
            encoded = cells.dictionary_encode()  # Most rows have the same time.
            return encoded.dictionary.cast(pa.string()).take(encoded.indices)
        return cells.cast(pa.int64()) if cells.type == pa.bool_() else cells

    def _column_key(self, name: str) -> str:
        return name.encode().lower().decode()  # SQLite ignores the case of ASCII letters only


def _as_text(column: str) -> str:
    """A plain cast would round a float to 15 digits, and so miss a long id."""
    cell = quote(column)
    is_whole = f"typeof({cell}) = 'real' AND {cell} = CAST({cell} AS INTEGER)"
    return f"CAST(CASE WHEN {is_whole} THEN CAST({cell} AS INTEGER) ELSE {cell} END AS TEXT)"


def _python_values(cells: pa.ChunkedArray) -> list[object]:
    """NumPy is several times faster, but would turn integers among nulls into floats."""
    return cells.to_pylist() if cells.null_count else cells.to_numpy().tolist()


def _as_json(lists: pa.Array) -> pa.Array:
    items = lists.flatten()
    if pa.types.is_floating(items.type):
        texts = pc.if_else(pc.is_finite(items), items.cast(pa.string()), "null")
    else:
        encoded = items.dictionary_encode()
        labels = [json.dumps(item, ensure_ascii=False) for item in encoded.dictionary.to_pylist()]
        texts = pa.array(labels, pa.string()).take(encoded.indices)
    offsets = np.append(0, np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy()))
    text_lists = pa.ListArray.from_arrays(offsets, texts.fill_null("null"), mask=lists.is_null())
    return pc.binary_join_element_wise("[", pc.binary_join(text_lists, ","), "]", "")
