"""Defines what is common to all kinds of database."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, TypeVar

import pyarrow as pa

from ..errors import Failure, InputError
from ..locations import S3
from ..store import locate

#: Records are read in batches of about this size. As Python objects they take far more.
BYTES_IN_BATCH = 8 << 20
CONNECT_SECONDS = 15
_MIN_BYTES_IN_ITEM = 100

Item = TypeVar("Item")


class Database(Protocol):
    """An open, read-only connection. A mark is a value of the growing column, written as text."""

    #: Changes if the address leads to other data, or the columns change. It has no password.
    identity: str

    def newest_mark(self) -> str | None:
        """Returns the highest value of the growing column, if a row has one."""
        ...

    def count_below(self, mark: str) -> int: ...

    def read(self, start: str | None, end: str | None) -> Iterator[pa.Table]:
        """Yields the rows from `start` to just below `end`.

        Without an `end`, it also yields the rows that have no value in the growing column.
        """
        ...


class DatabaseUnreachable(Failure):
    """Like all messages about a database, this one leaves out the address."""

    def __init__(self, server: str, variable: str | None, was_connected: bool) -> None:
        if was_connected:
            text = f"The connection to {server} was lost, so no rows were stored. Run again."
        else:
            text = (
                f"Cannot connect to {server}. Check that it is running, and the host, the port "
                f"and the TLS settings in {variable}."
            )
        super().__init__(text)


def sign_in_refused(server: str, variable: str | None) -> InputError:
    return InputError(
        f"{server} refused the user or the password in {variable}. Correct them, and write "
        "characters such as @ and / in a password as %40 and %2F."
    )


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
    with tempfile.TemporaryDirectory(prefix="userfold-") as scratch:
        file = Path(scratch, "database")
        with store.open(path) as remote, file.open("wb") as local:
            shutil.copyfileobj(remote, local, BYTES_IN_BATCH)
        yield file
