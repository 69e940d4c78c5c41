"""Reads a query's rows from PostgreSQL, as Arrow batches, through ADBC."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

import pyarrow as pa
import pyarrow.compute as pc
from adbc_driver_postgresql import StatementOptions, dbapi

from ..documents import fingerprint
from ..errors import Failure, InputError
from ..spec.source import DataSource
from .database import BYTES_IN_BATCH, CONNECT_SECONDS, DatabaseUnreachable, sign_in_refused
from .sql import Statements, query_failed, quote

_SERVER = "PostgreSQL"
#: Without keepalives, a server that vanishes would be waited for forever.
_CONNECTION_DEFAULTS = {
    "connect_timeout": CONNECT_SECONDS,
    "keepalives_idle": 60,
    "keepalives_interval": 10,
    "keepalives_count": 6,
}
#: ADBC hands over a type that Arrow lacks as raw bytes, and names it in the field's metadata.
_UNKNOWN_TYPE = b"ADBC:postgresql:typname"


@contextmanager
def open_postgresql(source: DataSource, address: str) -> Iterator["PostgreSql"]:
    url = _with_defaults(address, source.url_variable)
    try:
        connection = dbapi.connect(url, autocommit=True)
    except dbapi.Error as error:
        raise _connection_error(str(error), source.url_variable) from None
    try:
        yield PostgreSql(connection, source)
    except dbapi.Error as error:
        raise _reading_error(str(error), source.url_variable) from None
    finally:
        with suppress(dbapi.Error, RuntimeError):
            connection.close()


def _with_defaults(address: str, variable: str | None) -> str:
    # SQLAlchemy's addresses name a driver, as in postgresql+psycopg://.
    match = re.fullmatch(r"postgres(?:ql)?(?:\+\w+)?://((?:[^@/]*@)?[^@?]*)\??([^@]*)", address)
    if not match:
        raise InputError(
            f"{variable} must have the form postgresql://user:password@host/database, with "
            "characters such as @ and / in a password written as %40 and %2F. For SQLite, give the "
            "file as `path`."
        )
    return f"postgresql://{match[1]}?{urlencode(_CONNECTION_DEFAULTS)}&{match[2]}".rstrip("&")


def _connection_error(message: str, variable: str | None) -> Failure:
    """The driver's own message may quote the address."""
    if re.search(r'password|percent-encoded|authentication|role ".*" does not exist', message):
        return sign_in_refused(_SERVER, variable)
    if re.search(r'database ".*" does not exist', message):
        return InputError(f"{_SERVER} has no database of the name in {variable}. Correct it.")
    return DatabaseUnreachable(_SERVER, variable, was_connected=False)


def _reading_error(message: str, variable: str | None) -> Failure:
    refusal = re.search(r"ERROR: +(.*)", message)
    if refusal:
        return query_failed(_SERVER, refusal[1])
    return DatabaseUnreachable(_SERVER, variable, was_connected=True)


class PostgreSql:
    """All statements run in one transaction, and so see the same rows."""

    def __init__(self, connection: dbapi.Connection, source: DataSource) -> None:
        self._statements = Statements(source)
        self._cursor = connection.cursor()
        batch_size = {StatementOptions.BATCH_SIZE_HINT_BYTES.value: str(2 * BYTES_IN_BATCH)}
        self._cursor.adbc_statement.set_options(**batch_size)
        self._cursor.executescript(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL DateStyle = ISO"
        )
        self._schema = self._fetch(self._statements.no_rows()).schema
        self._statements.check_columns(self._schema.names)
        origin = self._first_value("SELECT concat(current_database(), inet_server_port(), user)")
        self.identity = fingerprint(origin, str(self._schema))
        self._mark_type = None

    def _fetch(self, statement: str, values: list[str] | None = None) -> pa.Table:
        self._cursor.execute(statement, values)
        return self._cursor.fetch_arrow_table()

    def _first_value(self, statement: str) -> str | int | None:
        return next(iter(self._fetch(statement).column(0).to_pylist()), None)

    def newest_mark(self) -> str | None:
        growing = self._statements.growing
        selected = f"{growing}::text AS mark, format_type(pg_typeof({growing}), -1) AS type"
        rows = self._fetch(self._statements.newest(selected)).to_pylist()
        if not rows:
            return None
        self._mark_type = rows[0]["type"]
        return rows[0]["mark"]

    def _bind(self, name: str, mark: str | None) -> str | None:
        """Binds through a setting, because ADBC streams only statements without parameters."""
        if mark is None:
            return None
        self._fetch(f"SELECT set_config('userfold.{name}', $1, true)", [mark])
        return f"current_setting('userfold.{name}')::{self._mark_type}"

    def count_below(self, mark: str) -> int:
        statement = self._statements.between("count(*)", None, self._bind("end", mark))
        return int(self._first_value(statement) or 0)

    def read(self, start: str | None, end: str | None) -> Iterator[pa.Table]:
        selected = ", ".join(
            f"{_expression(field)} AS {quote(field.name)}" for field in self._schema
        )
        bounds = self._bind("start", start), self._bind("end", end)
        self._cursor.execute(self._statements.between(selected, *bounds))
        try:
            for batch in self._cursor.fetch_record_batch():
                columns = map(_convert, batch.columns, self._schema)
                yield pa.table(list(columns), self._schema.names)
        except (OSError, pa.ArrowException) as error:
            raise dbapi.OperationalError(str(error), status_code=10) from None


def _type_name(field: pa.Field) -> str | None:
    name = (field.metadata or {}).get(_UNKNOWN_TYPE)
    return name.decode() if name else None


def _expression(field: pa.Field) -> str:
    """Has the server convert what Parquet cannot hold."""
    column = f"source.{quote(field.name)}"
    if pa.types.is_interval(field.type):
        return f"(extract(epoch FROM {column}) * 1000000)::bigint"
    if _type_name(field) or isinstance(field.type, pa.BaseExtensionType):
        return f"{column}::text"
    return column


def _convert(cells: pa.Array, field: pa.Field) -> pa.Array:
    if pa.types.is_interval(field.type):
        return cells.cast(pa.duration("us"))
    if _type_name(field) != "numeric":
        return cells
    if not pc.all(pc.match_substring_regex(cells, r"^-?\d+$"), min_count=0).as_py():
        return cells.cast(pa.float64())
    with suppress(pa.ArrowInvalid):  # Longer ids stay exact, as text.
        return cells.cast(pa.int64())
    return cells
