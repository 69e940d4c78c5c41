"""Writes scores to a PostgreSQL table, with a binary COPY through ADBC."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, ClassVar

import pyarrow as pa
from adbc_driver_postgresql import dbapi

from ...documents import fingerprint, seed_from
from ...errors import Failure, InputError
from ...spec.expressions import quote
from ...spec.operations import Destination
from .database import connection_lost, locked
from .destination import MARKER_PATTERN, DestinationTable, is_list, widened
from .postgresql import SERVER, connected, passing_error, reason_of, result_reader

_MAX_NAME_BYTES = 63  # A longer name is cut without an error.
#: Readers queue behind a change of columns that waits for its lock, so it soon steps back.
_LOCK_WAIT_SECONDS = 5
_LOCK_NOT_AVAILABLE = "55P03"
_NOT_PERMITTED = "42501"
_NO_SUCH_SCHEMA = "3F000"
#: Each statement must see what the writer before it has committed. The keepalives free the lock
#: of a writer whose machine has vanished. A row policy must fail, and not hide old rows.
_SETTINGS = [
    "TRANSACTION ISOLATION LEVEL READ COMMITTED",
    "LOCAL row_security = off",
    "LOCAL tcp_keepalives_idle = 60",
    "LOCAL tcp_keepalives_interval = 10",
    "LOCAL tcp_keepalives_count = 6",
]


@contextmanager
def open_postgresql_table(
    destination: Destination, address: str, default_schema: str | None
) -> Iterator["PostgreSqlTable"]:
    with connected(address, destination.url_variable, autocommit=False) as connection:
        try:
            yield PostgreSqlTable(connection, destination.table, default_schema)
        except dbapi.Error as error:
            raise _writing_error(error, destination) from None


def _writing_error(error: dbapi.Error, destination: Destination) -> Failure:
    """The driver's own text, like an error's detail, may quote a row."""
    if error.sqlstate == _LOCK_NOT_AVAILABLE:
        return locked(f"The table {destination.table!r}")
    if not error.sqlstate and error.status_code.name != "NOT_IMPLEMENTED":
        return connection_lost(SERVER)
    advice = "Check the table's constraints and triggers."
    if error.sqlstate == _NOT_PERMITTED:
        advice = f"Let the user in {destination.url_variable} create the table, or own it."
    if error.sqlstate == _NO_SUCH_SCHEMA:
        advice = "Create the schema, or name another before the first dot, as in public.scores."
    return passing_error(error) or InputError(
        f"{SERVER} refused to write {destination.table!r}: {reason_of(error)}. {advice}"
    )


class PostgreSqlTable(DestinationTable):
    COLUMN_TYPES: ClassVar = {
        "bigint": pa.int64(),
        "integer": pa.int32(),
        "smallint": pa.int16(),
        "double precision": pa.float64(),
        "real": pa.float32(),
        "boolean": pa.bool_(),
        "text": pa.string(),
        "character varying": pa.string(),
        "date": pa.date32(),
        "timestamp without time zone": pa.timestamp("us"),
        "timestamp with time zone": pa.timestamp("us", "UTC"),
        "text[]": pa.list_(pa.string()),
        "real[]": pa.list_(pa.float32()),
        "double precision[]": pa.list_(pa.float64()),
    }

    def __init__(self, connection: dbapi.Connection, name: str, default_schema: str | None) -> None:
        self._connection = connection
        for setting in [*_SETTINGS, f"LOCAL lock_timeout = {int(_LOCK_WAIT_SECONDS * 1000)}"]:
            self._execute(f"SET {setting}")
        schema, dot, self._own_name = name.partition(".")
        if not dot:
            current_schema = "SELECT coalesce(current_schema()::text, 'public')"
            schema, self._own_name = default_schema or self._first_value(current_schema), name
        _check_length(schema)
        _check_length(self._own_name)
        super().__init__(name, f"{quote(schema)}.{quote(self._own_name)}", schema)
        # This lock works before the table exists too, and no reader waits for it.
        self._execute(f"SELECT pg_advisory_xact_lock({seed_from(self._table)})")

    def _execute(self, statement: str) -> None:
        with self._connection.cursor() as cursor:  # `executescript` would commit
            cursor.adbc_statement.set_sql_query(statement)
            cursor.adbc_statement.execute_update()

    def _rows(self, statement: str, *values: str) -> list[tuple[Any, ...]]:
        with self._connection.cursor() as cursor:
            table = result_reader(cursor, statement, list(values) or None).read_all()
        return [tuple(row.values()) for row in table.to_pylist()]

    def _first_value(self, statement: str, *values: str) -> Any:
        return next((row[0] for row in self._rows(statement, *values)), None)

    def database_id(self) -> str:
        """Asks the server, because a forwarded port gives many servers the same address."""
        server = "SELECT system_identifier::text FROM pg_control_system()"
        if not self._first_value("SELECT has_function_privilege('pg_control_system()', 'execute')"):
            server = "SELECT concat(inet_server_addr(), ':', inet_server_port())"
        database = "SELECT current_database()::text"
        return fingerprint(self._first_value(server), self._first_value(database))

    def columns(self) -> dict[str, str] | None:
        if not self._first_value("SELECT to_regclass($1) IS NOT NULL", self._table):
            return None
        statement = (
            "SELECT attname::text, format_type(atttypid, NULL) FROM pg_attribute "
            "WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped"
        )
        return dict(self._rows(statement, self._table))

    def marker(self) -> str | None:
        statement = "SELECT conname::text FROM pg_constraint WHERE conrelid = to_regclass($1)"
        names = (name for (name,) in self._rows(statement, self._table))
        return next(filter(MARKER_PATTERN.fullmatch, names), None)

    def scored_at(self) -> datetime | None:
        if (self.columns() or {}).get("scored_at") != "timestamp with time zone":
            return None
        return self._first_value(f"SELECT scored_at FROM {self._table} LIMIT 1")

    def check_writable(self) -> None:
        statement = (
            "SELECT conrelid::regclass::text FROM pg_constraint "
            "WHERE confrelid = to_regclass($1) AND confdeltype IN ('c', 'n', 'd')"
        )
        if other := self._first_value(statement, self._table):
            raise InputError(
                f"Replacing the rows of {self.name!r} would change those of {other}, through a "
                "foreign key's ON DELETE. Remove that action, and make the key INITIALLY DEFERRED."
            )
        self._execute(f"DELETE FROM {self._table} WHERE false")
        self._execute(f"INSERT INTO {self._table} SELECT WHERE false")

    def commit(self) -> None:
        self._execute("SET CONSTRAINTS ALL IMMEDIATE")  # The driver's commit drops the SQLSTATE.
        self._connection.commit()

    def _insert(self, rows: pa.Table) -> None:
        with self._connection.cursor() as cursor:
            cursor.adbc_ingest(self._own_name, rows, "append", db_schema_name=self.schema)

    def _read_text(self, column: str) -> Iterator[pa.Array]:
        with self._connection.cursor() as cursor:
            for batch in result_reader(cursor, f"SELECT {quote(column)}::text FROM {self._table}"):
                yield batch.column(0)

    def _delete_among(self, column: str, json_list: str) -> None:
        condition = f"{quote(column)}::text IN (SELECT json_array_elements_text($1::json))"
        with self._connection.cursor() as cursor:
            cursor.executemany(f"DELETE FROM {self._table} WHERE {condition}", [[json_list]])

    def _storable(self, cells: pa.Array) -> pa.Array:
        if not is_list(cells.type):
            return widened(cells)
        item_type = cells.type.value_type
        is_float = item_type in (pa.float32(), pa.float64())
        return cells.cast(pa.list_(item_type if is_float else pa.string()))

    def _column_key(self, name: str) -> str:
        _check_length(name)
        return name


def _check_length(name: str) -> None:
    if not 0 < len(name.encode()) <= _MAX_NAME_BYTES:
        raise InputError(f"{SERVER} takes names of 1 to {_MAX_NAME_BYTES} bytes. Rename {name!r}.")
