"""Reads a query's rows from SQLite.

This uses Python's own driver. ADBC's takes each column's type from the first rows, and fails on a
later value of another type, which SQLite allows.
"""

import json
import marshal
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain
from typing import Any

import pyarrow as pa

from ...documents import fingerprint
from ...errors import InputError
from ...locations import S3
from ...spec.source import DataSource
from ...store import locate
from ..formats.records import columns_to_table
from .database import (
    RecordDatabase,
    Statements,
    in_batches,
    local_file,
    locked,
    query_failed,
)

_ROWS_PER_FETCH = 100
_LOCK_WAIT_SECONDS = 20
#: Later versions write equal values differently, depending on which are the same object.
_MARSHAL_VERSION = 2

Rows = list[tuple[Any, ...]]


@contextmanager
def open_sqlite(source: DataSource) -> Iterator["Sqlite"]:
    assert source.path
    if source.path.startswith(S3):
        _require_whole_file(source.path)
    with local_file(source.path) as file:
        try:
            with closing(
                sqlite3.connect(f"{file.as_uri()}?mode=ro", _LOCK_WAIT_SECONDS, uri=True)
            ) as connection:
                yield Sqlite(connection, source)
        except sqlite3.Error as error:
            name = getattr(error, "sqlite_errorname", "SQLITE_ERROR")
            if name.startswith("SQLITE_BUSY"):
                raise locked(source.path) from None
            if name == "SQLITE_ERROR":
                raise query_failed("SQLite", str(error)) from None
            raise InputError(f"Cannot read {source.path}: {error}. Check the file.") from None


def _require_whole_file(location: str) -> None:
    """A journal holds changes that the file lacks, unless it is left from an older upload."""
    store, path = locate(location)
    for suffix in ("-wal", "-journal"):
        if store.size(path + suffix):
            raise InputError(
                f"{location}{suffix} shows that the database was copied while it was in use, so "
                "the file may lack its newest rows. Upload a copy that `VACUUM INTO` has made, and "
                f"remove the {suffix} file."
            )


class Sqlite(RecordDatabase[Rows]):
    """All statements run in one transaction, and so see the same rows."""

    def __init__(self, connection: sqlite3.Connection, source: DataSource) -> None:
        super().__init__()
        self._connection = connection
        self._statements = Statements(source)
        connection.execute("BEGIN")
        description = connection.execute(self._statements.no_rows()).description
        self._names = [column[0] for column in description]
        self._statements.check_columns(self._names)
        self.identity = fingerprint(self._names)

    def newest_mark(self) -> str | None:
        row = self._connection.execute(self._statements.newest(self._statements.growing)).fetchone()
        if row and isinstance(row[0], bytes):
            raise InputError("`growing` names a column of blobs. Choose one of numbers or text.")
        return json.dumps(row[0]) if row else None

    def _select(self, selected: str, start: str | None, end: str | None) -> sqlite3.Cursor:
        statement = self._statements.between(selected, start and ":start", end and ":end")
        marks = {"start": json.loads(start or "null"), "end": json.loads(end or "null")}
        return self._connection.execute(statement, marks)

    def count(self, start: str | None, end: str) -> int:
        return self._select("count(*)", start, end).fetchone()[0]

    def _batches(self, start: str | None, end: str | None) -> Iterator[list[Rows]]:
        cursor = self._select("*", start, end)
        fetches = iter(lambda: cursor.fetchmany(_ROWS_PER_FETCH), [])
        # The first row of each fetch stands for the size of the others.
        return in_batches(fetches, lambda rows: len(rows) * len(repr(rows[0])))

    def _record_bytes(self, batch: list[Rows]) -> list[bytes]:
        return [marshal.dumps(row, _MARSHAL_VERSION) for rows in batch for row in rows]

    def _to_table(self, batch: list[Rows]) -> pa.Table:
        columns = zip(*chain.from_iterable(batch), strict=True)
        return columns_to_table(dict(zip(self._names, columns, strict=True)))
