"""Opens the database that a source names, with the driver for its kind."""

import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

from ...documents import fingerprint
from ...errors import Failure, InputError
from ...spec.source import DataSource
from .database import Database


@contextmanager
def connect(source: DataSource, key: str, environment: Mapping[str, str]) -> Iterator[Database]:
    """Each error starts with the source's place in the spec, whose section is `key`."""
    try:
        with _open(source, environment) as database:
            yield database
    except Failure as error:
        error.args = (f"{key}.source: {error}",)
        raise


def server_hash(source: DataSource, environment: Mapping[str, str]) -> str:
    """Hashes the address's host and port. A hash of its password could be guessed at."""
    address = environment.get(source.url_variable or "", "").strip()
    return fingerprint(re.split("[/?]", address.rpartition("@")[2].rpartition("://")[2])[0])


def _open(source: DataSource, environment: Mapping[str, str]) -> AbstractContextManager[Database]:
    try:
        if source.kind == "lmdb":
            from .lmdb_records import open_lmdb

            return open_lmdb(source)
        if source.kind == "mongodb":
            from .mongodb import open_mongodb

            return open_mongodb(source, _address(source, environment))
        if source.path:
            from .sqlite import open_sqlite

            return open_sqlite(source)
        from .postgresql import open_postgresql

        return open_postgresql(source, _address(source, environment))
    except ModuleNotFoundError:
        raise InputError(
            f"The driver is not installed. Run: pip install 'userfold[{source.kind}]'"
        ) from None


def _address(source: DataSource, environment: Mapping[str, str]) -> str:
    address = environment.get(source.url_variable or "", "").strip()
    if not address:
        raise InputError(
            f"The variable {source.url_variable} is not set. Set it to the database's address. On "
            "a cluster, add it to the secret, and upload the pipeline with this spec."
        )
    return address
