"""Reads a query's rows from PostgreSQL, as Arrow batches, through ADBC."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

import pyarrow as pa
import pyarrow.compute as pc
from adbc_driver_postgresql import StatementOptions, dbapi

from ...documents import fingerprint
from ...errors import Failure, InputError
from ...spec.expressions import quote
from ...spec.source import DataSource
from ..formats.columnar import with_untyped_text
from .database import (
    BYTES_IN_BATCH,
    CONNECT_SECONDS,
    Checksum,
    DatabaseUnreachable,
    Statements,
    cannot_connect,
    connection_lost,
    query_failed,
    query_timed_out,
    sign_in_refused,
    tls_refused,
)

SERVER = "PostgreSQL"
#: Without keepalives, a server that vanishes would be waited for forever.
_CONNECTION_DEFAULTS = {
    "connect_timeout": CONNECT_SECONDS,
    "keepalives_idle": 60,
    "keepalives_interval": 10,
    "keepalives_count": 6,
}
#: ADBC hands over a type that Arrow lacks as raw bytes, and names it in the field's metadata.
_UNKNOWN_TYPE = b"ADBC:postgresql:typname"
_DECIMAL_TYPES = ("numeric", "money")
_DATE_TYPES = ("date", "timestamp without time zone", "timestamp with time zone")
#: SQLSTATEs start with their class. These may pass, so the fetch is repeated.
_CONNECTION_LOST = ("08", "57P")
_SERVER_BUSY = ("40", "53", "57")  # a rollback, a lack of resources, or an operator's doing
_BAD_VALUE = "22"
_TIMEOUT_SETTINGS = {
    "57014": "statement_timeout",
    "55P03": "lock_timeout",
    "25P03": "idle_in_transaction_session_timeout",
    "25P04": "transaction_timeout",
}


@contextmanager
def open_postgresql(source: DataSource, address: str) -> Iterator["PostgreSql"]:
    with connected(address, source.url_variable, autocommit=True) as connection:
        try:
            yield PostgreSql(connection, source)
        except dbapi.Error as error:
            raise passing_error(error) or _reading_error(error) from None


@contextmanager
def connected(address: str, variable: str | None, autocommit: bool) -> Iterator[dbapi.Connection]:
    try:
        connection = dbapi.connect(_with_defaults(address, variable), autocommit=autocommit)
    except dbapi.Error as error:
        raise _connection_error(str(error), variable) from None
    try:
        yield connection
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
    # The last value of an option counts. Arrow's text is UTF-8, whatever the database's is.
    options = [urlencode(_CONNECTION_DEFAULTS), match[2].strip("&"), "client_encoding=UTF8"]
    return f"postgresql://{match[1]}?{'&'.join(filter(None, options))}"


def _connection_error(message: str, variable: str | None) -> Failure:
    """libpq gives no SQLSTATE before it has connected, and its message may quote the address."""
    if re.search(r'password|percent-encoded|authentication|role ".*" does not exist', message):
        return sign_in_refused(SERVER, variable)
    if re.search(r'database ".*" does not exist', message):
        return InputError(f"{SERVER} has no database of the name in {variable}. Correct it.")
    if re.search("pg_hba.conf|permission denied for database|not permitted to log in", message):
        return InputError(
            f"{SERVER} does not let the user in {variable} connect from here. Check the user's "
            "rights, and pg_hba.conf."
        )
    if re.search("certificate|does not support SSL", message):
        return tls_refused(SERVER, variable)
    if re.search("invalid URI|invalid .*value|URI query parameter", message):
        return InputError(f"{variable} has an option or a port that is not valid. Correct it.")
    if re.search("too many (clients|connections)|connection slots", message):
        advice = "Close some, or raise its limit."
        return DatabaseUnreachable(f"{SERVER} has too many connections", advice, True)
    return cannot_connect(SERVER, variable)


def reason_of(error: dbapi.Error) -> str:
    message = dict(error.details).get(b"PG_DIAG_MESSAGE_PRIMARY", b"").decode(errors="replace")
    return message.rstrip(".") or f"SQLSTATE {error.sqlstate}"


def passing_error(error: dbapi.Error) -> DatabaseUnreachable | None:
    """Returns None if another attempt would fail in the same way."""
    state, reason = error.sqlstate or "", reason_of(error)
    if state in _TIMEOUT_SETTINGS:
        return query_timed_out(SERVER, reason, _TIMEOUT_SETTINGS[state])
    if state.startswith(_CONNECTION_LOST) or (not state and error.status_code.name == "IO"):
        return connection_lost(SERVER)
    if state.startswith(_SERVER_BUSY):
        advice = "Run again when it is less busy."
        return DatabaseUnreachable(f"{SERVER} stopped the query: {reason}", advice, True)
    return None


def _reading_error(error: dbapi.Error) -> InputError:
    if not error.sqlstate:
        return InputError(
            f"The driver cannot read a value: {str(error).strip()}. Cast its column to text."
        )
    reason = reason_of(error)
    if error.sqlstate.startswith(_BAD_VALUE):
        return InputError(
            f"{SERVER} failed on a value: {reason}. Correct it, or leave it out in the query."
        )
    return query_failed(SERVER, reason)


def result_reader(
    cursor: dbapi.Cursor, statement: str, values: list[str] | None = None
) -> pa.RecordBatchReader:
    cursor.execute(statement, values)
    assert cursor._results
    # The reader of `fetch_record_batch` drops the SQLSTATE from its errors.
    return cursor._results.reader


class PostgreSql:
    """All statements run in one transaction, and so see the same rows."""

    def __init__(self, connection: dbapi.Connection, source: DataSource) -> None:
        self._statements = Statements(source)
        self._cursor = connection.cursor()
        batch_size = {StatementOptions.BATCH_SIZE_HINT_BYTES.value: str(4 * BYTES_IN_BATCH)}
        self._cursor.adbc_statement.set_options(**batch_size)
        self._cursor.executescript(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL DateStyle = ISO; "
            "SET LOCAL extra_float_digits = 3"  # so that a float's text has all of its digits
        )
        self._schema = self._fetch(self._statements.no_rows()).schema
        self._statements.check_columns(self._schema.names)
        origin = self._first_value("SELECT concat(current_database(), inet_server_port(), user)")
        self.identity = fingerprint(origin, str(self._schema))
        self._mark_type = None

    def _fetch(self, statement: str, values: list[str] | None = None) -> pa.Table:
        return result_reader(self._cursor, statement, values).read_all()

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

    def _select(self, selected: str, start: str | None, end: str | None) -> str:
        bounds = self._bind("start", start), self._bind("end", end)
        return self._statements.between(selected, *bounds)

    def count(self, start: str | None, end: str) -> int:
        return int(self._first_value(self._select("count(*)", start, end)) or 0)

    def checksum(self, start: str | None, end: str) -> Checksum:
        digest = "sum(hashtextextended(ROW(source.*)::text, 0))::text"
        statement = self._select(f"count(*) AS records, {digest} AS digest", start, end)
        [row] = self._fetch(statement).to_pylist()
        return Checksum(row["records"], int(row["digest"] or 0) % 2**64)

    def _type_names(self) -> dict[str, str]:
        """Returns each column's type by PostgreSQL's own name, which Arrow's type may not tell."""
        names = self._schema.names
        selected = ", ".join(f"pg_typeof(source.{quote(n)})::text AS {quote(n)}" for n in names)
        one_empty_row = (
            f"({self._statements.no_rows()}) AS source RIGHT JOIN (SELECT) AS one ON true"
        )
        return self._fetch(f"SELECT {selected} FROM {one_empty_row}").to_pylist()[0]

    def read(self, start: str | None, end: str | None) -> Iterator[pa.Table]:
        types = self._type_names()
        selected = ", ".join(_expression(field, types[field.name]) for field in self._schema)
        decimals = [name for name in types if types[name] in _DECIMAL_TYPES]
        for batch in result_reader(self._cursor, self._select(selected, start, end)):
            columns = list(map(_convert, batch.columns, types.values()))
            yield with_untyped_text(pa.table(columns, list(types)), decimals)


def _expression(field: pa.Field, type_name: str) -> str:
    """Has the server convert what Arrow or Parquet cannot hold."""
    column = f"source.{quote(field.name)}"
    if type_name == "interval":
        return f"(extract(epoch FROM {_finite(column)}) * 1000000)::bigint"
    if type_name in _DATE_TYPES:
        return _finite(column)
    if type_name in _DECIMAL_TYPES:
        return f"{column}::numeric::text"
    if pa.types.is_nested(field.type) or type_name == "record":
        return f"to_json({column})::text"
    if _UNKNOWN_TYPE in (field.metadata or {}) or isinstance(field.type, pa.BaseExtensionType):
        return f"{column}::text"
    return column


def _finite(column: str) -> str:
    return f"CASE WHEN isfinite({column}) THEN {column} END"


def _convert(cells: pa.Array, type_name: str) -> pa.Array:
    if type_name == "interval":
        return cells.cast(pa.duration("us"))
    if type_name not in _DECIMAL_TYPES:
        return cells
    if not pc.all(pc.match_substring_regex(cells, r"^-?\d+$"), min_count=0).as_py():
        return cells.cast(pa.float64())
    with suppress(pa.ArrowInvalid):  # Longer ids stay exact, as text.
        return cells.cast(pa.int64())
    return cells
