"""Defines what the kinds of database share: their interface, errors, SQL and checksums."""

import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from ...documents import fingerprint
from ...errors import Failure, InputError, did_you_mean
from ...locations import S3
from ...spec.expressions import quote
from ...spec.source import DataSource
from ...store import locate
from ...store.outages import NoAnswer, Server, retry_through_outage
from ..hashing import hash_array
from ..scratch import scratch_folder

#: Records are read in batches of about this size. As Python objects they take far more.
BYTES_IN_BATCH = 8 << 20
CONNECT_SECONDS = 5
_MIN_BYTES_IN_ITEM = 100
#: A query that times out may have waited for a lock, but more likely is too slow every time.
_TIMEOUT_WAIT_SECONDS = 20

Item = TypeVar("Item")
Result = TypeVar("Result")


class Checksum(NamedTuple):
    """Sums up a range of records in any order, so that those of two ranges can be added."""

    records: int = 0
    digest: int = 0  # the sum of the records' 64-bit hashes

    def plus(self, other: "Checksum") -> "Checksum":
        return Checksum(self.records + other.records, (self.digest + other.digest) % 2**64)


class Database(Protocol):
    """An open, read-only connection. A mark is a value of the growing column, written as text.

    A range has the rows from the mark `start` to just below the mark `end`.
    """

    #: Changes if the address leads to other data, or the columns change. It has no password.
    identity: str

    def newest_mark(self) -> str | None:
        """Returns the highest value of the growing column, if a row has one."""
        ...

    def count(self, start: str | None, end: str) -> int: ...

    def checksum(self, start: str | None, end: str) -> Checksum: ...

    def read(self, start: str | None, end: str | None) -> Iterator[pa.Table]:
        """Without an `end`, this also yields the rows that have no value in the growing column."""
        ...


class RecordDatabase(ABC, Generic[Item]):
    """A database that cannot hash its records itself. They are hashed here, without decoding."""

    def __init__(self) -> None:
        self._checksums_of_reads: dict[tuple[str | None, str], Checksum] = {}

    @abstractmethod
    def _batches(self, start: str | None, end: str | None) -> Iterator[list[Item]]: ...

    @abstractmethod
    def _record_bytes(self, batch: list[Item]) -> list[bytes]: ...

    @abstractmethod
    def _to_table(self, batch: list[Item]) -> pa.Table: ...

    def _add_batch(self, total: Checksum, batch: list[Item]) -> Checksum:
        records = np.array(self._record_bytes(batch), object)
        digest = int(hash_array(records).sum())
        return total.plus(Checksum(len(records), digest))

    def checksum(self, start: str | None, end: str) -> Checksum:
        """A range that has been read is described as it was read, even if it has changed since."""
        if (start, end) in self._checksums_of_reads:
            return self._checksums_of_reads[start, end]
        return reduce(self._add_batch, self._batches(start, end), Checksum())

    def read(self, start: str | None, end: str | None) -> Iterator[pa.Table]:
        total = Checksum()
        for batch in self._batches(start, end):
            if end is not None:
                total = self._add_batch(total, batch)
            yield self._to_table(batch)
        if end is not None:
            self._checksums_of_reads[start, end] = total


class DatabaseUnreachable(Failure, NoAnswer):
    """A failure that may pass. Like all messages about a database, it leaves out the address."""

    def __init__(self, cause: str, advice: str, was_connected: bool) -> None:
        super().__init__(f"{cause}. {advice}")
        self._cause = cause
        self.was_connected = was_connected

    @property
    def brief(self) -> str:
        return self._cause


def cannot_connect(server: str, variable: str | None) -> DatabaseUnreachable:
    advice = f"Check that it is running, and the host, the port and the TLS settings in {variable}."
    return DatabaseUnreachable(f"Cannot connect to {server}", advice, was_connected=False)


def connection_lost(server: str) -> DatabaseUnreachable:
    advice = "No rows were stored. Run again."
    return DatabaseUnreachable(f"The connection to {server} was lost", advice, was_connected=True)


def locked(what: str) -> DatabaseUnreachable:
    advice = "Run again when its other users have finished."
    return DatabaseUnreachable(f"{what} is locked", advice, was_connected=True)


def query_timed_out(server: str, reason: str, setting: str) -> DatabaseUnreachable:
    advice = f"Raise {setting}, or make the query faster, perhaps with an index."
    error = DatabaseUnreachable(f"{server} stopped the query: {reason}", advice, was_connected=True)
    error.max_wait_seconds = _TIMEOUT_WAIT_SECONDS
    return error


def tls_refused(server: str, variable: str | None) -> InputError:
    return InputError(
        f"Cannot make a trusted connection to {server}. Check the TLS settings in {variable}, and "
        "the certificate files that they name."
    )


def sign_in_refused(server: str, variable: str | None) -> InputError:
    return InputError(
        f"{server} refused the user or the password in {variable}. Correct them, and write "
        "characters such as @ and / in a password as %40 and %2F."
    )


def retry_database(key: str, attempt: Callable[[], Result], has_answered_before: bool) -> Result:
    """Repeats `attempt` through an outage of the database that the spec names at `key`."""

    def give_up(error: NoAnswer, waited: str) -> Failure:
        return Failure(f"{error} Gave up after {waited}.")

    server = Server("The database", f"of {key}", give_up, has_answered_before)
    return retry_through_outage(server, attempt)


def server_hash(variable: str | None) -> str:
    """Hashes the address's host and port. A hash of its password could be guessed at."""
    address = os.environ.get(variable or "", "").strip()
    return fingerprint(re.split("[/?]", address.rpartition("@")[2].rpartition("://")[2])[0])


def address_in(variable: str | None, environment: Mapping[str, str]) -> str:
    address = environment.get(variable or "", "").strip()
    if not address:
        raise InputError(
            f"The variable {variable} is not set. Set it to the database's address. On a cluster, "
            "add it to the secret, and upload the pipeline with this spec."
        )
    return address


@contextmanager
def needing_driver(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise InputError(
            f"The driver is not installed. Run: pip install 'userfold[{extra}]'"
        ) from None


def in_batches(items: Iterable[Item], size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += max(size_of(item), _MIN_BYTES_IN_ITEM)
        if size >= BYTES_IN_BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@contextmanager
def local_file(location: str, name_in_folder: str = "") -> Iterator[Path]:
    """Yields the file at a location, or in a folder there. One in a bucket is downloaded."""
    store, path = locate(location)
    if store.size(path) is None and name_in_folder:
        path = f"{path}/{name_in_folder}"
    if store.size(path) is None:
        raise InputError(f"There is no database at {location}. Check the path.")
    if not location.startswith(S3):
        yield Path(store.uri(path))
        return
    with scratch_folder() as scratch:
        file = Path(scratch, "database")
        version = store.version(path)
        with store.open(path) as remote, file.open("wb") as local:
            shutil.copyfileobj(remote, local, BYTES_IN_BATCH)
        if store.version(path) != version:  # the copy would have pieces of both
            cause = f"{location} was replaced while it was downloaded"
            raise DatabaseUnreachable(cause, "Run again.", was_connected=True)
        yield file


class Statements:
    """Builds SQL around the user's query. Values are never written into it."""

    def __init__(self, source: DataSource) -> None:
        query = re.sub(r";(\s|;|--[^\n']*+)*+$", "", source.query or "")
        self._rows = f"(\n{query}\n) AS source"  # A line break ends any comment.
        self._growing_name = source.growing
        self.growing = "source." + quote(source.growing or "")

    def no_rows(self) -> str:
        return f"SELECT * FROM {self._rows} LIMIT 0"

    def newest(self, selected: str) -> str:
        condition = f"{self.growing} IS NOT NULL ORDER BY {self.growing} DESC LIMIT 1"
        return f"SELECT {selected} FROM {self._rows} WHERE {condition}"

    def between(self, selected: str, start: str | None, end: str | None) -> str:
        """`start` and `end` are the placeholders of bound values."""
        conditions = ["1 = 1"]
        if start and end:
            conditions.append(f"{self.growing} >= {start}")
        elif start:
            conditions.append(f"({self.growing} >= {start} OR {self.growing} IS NULL)")
        if end:
            conditions.append(f"{self.growing} < {end}")
        return f"SELECT {selected} FROM {self._rows} WHERE {' AND '.join(conditions)}"

    def check_columns(self, names: list[str]) -> None:
        for name in names:
            if names.count(name) > 1:
                raise InputError(f"The query gives two columns {name!r}. Rename one with AS.")
        if self._growing_name and self._growing_name not in names:
            raise InputError(
                f"The query gives no column {self._growing_name!r}, which `growing` names. "
                f"{did_you_mean(self._growing_name, names)}"
            )


def query_failed(server: str, reason: str) -> InputError:
    return InputError(
        f"{server} refused the query: {reason.rstrip('.')}. It must be one SELECT statement, which "
        "changes nothing."
    )
