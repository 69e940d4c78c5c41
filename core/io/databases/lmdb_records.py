"""Reads an LMDB environment's records, each with its key. Nothing is ever unpickled."""

import io
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

import lmdb
import msgpack
import numpy as np
import pyarrow as pa

from ...documents import fingerprint
from ...errors import InputError
from ...plugins import instantiate
from ...spec.source import DataSource
from ..formats.records import Record, columns_to_table, to_columns
from .database import DatabaseUnreachable, RecordDatabase, in_batches, local_file

_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "json": json.loads,
    "msgpack": lambda content: msgpack.unpackb(content, timestamp=3, strict_map_key=False),
    "npy": lambda content: np.lib.format.read_array(io.BytesIO(content), allow_pickle=False),
}
_KEY_READERS: dict[str, Callable[[bytes], str | int]] = {
    "text": bytes.decode,
    "hex": bytes.hex,
    "integer": lambda key: int.from_bytes(key, "big"),
}
_PICKLE_STARTS = tuple(b"\x80" + bytes([protocol]) for protocol in range(2, 6))

Pair = tuple[bytes, bytes]


@contextmanager
def open_lmdb(source: DataSource) -> Iterator["Lmdb"]:
    assert source.path
    with local_file(source.path, "data.mdb") as file:
        is_folder = file.name == "data.mdb"
        lock_file = file.with_name("lock.mdb" if is_folder else f"{file.name}-lock")
        # The lock keeps a writer from reusing pages that are being read.
        can_lock = os.access(lock_file, os.W_OK)
        try:
            with lmdb.open(
                str(file.parent if is_folder else file),
                subdir=is_folder,
                readonly=True,
                lock=can_lock,
                max_dbs=1,
            ) as environment:
                name = source.database.encode() if source.database else None
                database = environment.open_db(name, create=False)
                with environment.begin(database) as transaction:
                    yield Lmdb(transaction, database.flags(), source)
                    if not can_lock and environment.info()["last_txnid"] != transaction.id():
                        raise DatabaseUnreachable(
                            f"{source.path} was written to while it was read without a lock",
                            f"Give this account the right to write {lock_file.name}.",
                            was_connected=True,
                        )
        except lmdb.NotFoundError:
            raise InputError(f"{source.path} has no database {source.database!r}.") from None
        except lmdb.Error as error:
            raise InputError(f"Cannot read {source.path} as LMDB: {error}.") from None


class Lmdb(RecordDatabase[Pair]):
    def __init__(self, transaction: Any, flags: Mapping[str, Any], source: DataSource) -> None:
        super().__init__()
        self._transaction = transaction
        self._source = source
        self._decode = _DECODERS[source.format]
        if source.decoder:
            self._decode = instantiate(source.decoder, **source.options)
        self._read_key = _KEY_READERS[source.key_format]
        if flags["integerkey"] and source.key_format != "hex":
            self._read_key = lambda key: int.from_bytes(key, sys.byteorder)
        self.identity = fingerprint(flags)

    def newest_mark(self) -> str | None:
        cursor = self._transaction.cursor()
        return cursor.key().hex() if cursor.last() else None

    def _pairs(self, start: str | None, end: str | None) -> Iterator[Pair]:
        """Leaves the order to LMDB, because `integerkey` and `reverse_key` are not in bytes'."""
        cursor = self._transaction.cursor()
        end_key = cursor.key() if end and cursor.set_range(bytes.fromhex(end)) else None
        has_records = cursor.set_range(bytes.fromhex(start)) if start else cursor.first()
        return takewhile(lambda pair: pair[0] != end_key, cursor if has_records else ())

    def count(self, start: str | None, end: str) -> int:
        return sum(1 for _ in self._pairs(start, end))

    def _batches(self, start: str | None, end: str | None) -> Iterator[list[Pair]]:
        # Arrays and msgpack grow more than other records when they are decoded.
        return in_batches(self._pairs(start, end), lambda pair: 4 * len(pair[1]))

    def _record_bytes(self, batch: list[Pair]) -> list[bytes]:
        return [b"%d %b%b" % (len(key), key, content) for key, content in batch]

    def _to_table(self, batch: list[Pair]) -> pa.Table:
        return columns_to_table(to_columns([row for pair in batch for row in self._rows(*pair)]))

    def _rows(self, key: bytes, content: bytes) -> list[Record]:
        source = self._source
        try:
            key_cell = self._read_key(key)
        except UnicodeDecodeError:
            raise InputError("A key is not text. Set key_format to hex or integer.") from None
        try:
            rows = _as_rows(self._decode(content))
        except Exception as error:  # A user's decoder may raise anything.
            raise InputError(self._explain(content, error)) from None
        if any(str(row.get(source.key_column, key_cell)) != str(key_cell) for row in rows):
            raise InputError(
                f"The records have a field {source.key_column!r} of their own. Give the keys "
                "another name with key_column."
            )
        return [row | {source.key_column: key_cell} for row in rows]

    def _explain(self, content: bytes, error: Exception) -> str:
        """Leaves out the record's key, which may be a user's id."""
        source = self._source
        if source.decoder:
            return f"{source.decoder} failed on a record, with {type(error).__name__}: {error}"
        if content.startswith(_PICKLE_STARTS):
            return (
                "A record is a pickle, which can run any code when it is loaded, so it is not "
                "read. Store the records as JSON, msgpack or NumPy arrays."
            )
        return (
            f"A record cannot be read as {source.format}: {str(error).rstrip('.')}. Set `format` "
            "or `decoder`, or set `database` if the environment has named databases."
        )


def _as_rows(value: Any) -> list[Record]:
    """A dict or a list of numbers is one row. A list of those, such as a matrix, is several."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        return [dict(zip(value.dtype.names, row, strict=True)) for row in value.ravel().tolist()]
    if isinstance(value, np.ndarray):
        if value.ndim > 2:
            raise ValueError(f"it has {value.ndim} dimensions, where a table has at most 2")
        value = value.tolist()
    if isinstance(value, list) and all(isinstance(row, dict | list) for row in value):
        return [_as_row(row) for row in value]
    return [] if value is None else [_as_row(value)]


def _as_row(value: Any) -> Record:
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        return {f"value_{index}": cell for index, cell in enumerate(value)}
    return {"value": value}
