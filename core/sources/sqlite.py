"""Reads a query's rows from SQLite.

This uses Python's own driver. ADBC's takes each column's type from the first rows, and fails on a
later value of another type, which SQLite allows.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain

import pyarrow as pa

from ..documents import fingerprint
from ..errors import InputError
from ..spec.source import DataSource
from .database import in_batches, local_file
from .record_tables import columns_to_table
from .sql import Statements, query_failed

_ROWS_IN_PIECE = 100


@contextmanager
def open_sqlite(source: DataSource) -> Iterator["Sqlite"]:
    assert source.path
    with local_file(source.path) as file:
        try:
            with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", 60, uri=True)) as connection:
                yield Sqlite(connection, source)
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorname", "SQLITE_ERROR") == "SQLITE_ERROR":
                raise query_failed("SQLite", str(error)) from None
            raise InputError(f"Cannot read {source.path}: {error}. Check the file.") from None


class Sqlite:
    """All statements run in one transaction, and so see the same rows."""

    def __init__(self, connection: sqlite3.Connection, source: DataSource) -> None:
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

    def count_below(self, mark: str) -> int:
        return self._select("count(*)", None, mark).fetchone()[0]

    def read(self, start: str | None, end: str | None) -> Iterator[pa.Table]:
        cursor = self._select("*", start, end)
        pieces = iter(lambda: cursor.fetchmany(_ROWS_IN_PIECE), [])
        # Each piece's first row stands for the size of the others.
        for batch in in_batches(pieces, lambda piece: len(piece) * len(repr(piece[0]))):
            columns = zip(*chain.from_iterable(batch), strict=True)
            yield columns_to_table(dict(zip(self._names, columns, strict=True)))
