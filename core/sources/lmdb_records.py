"""Reads an LMDB environment's records, each with its key. Nothing is ever unpickled."""

import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

import lmdb
import msgpack
import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..plugins import instantiate
from ..spec.source import DataSource
from ..tables.records import Record
from .database import in_batches, local_file
from .record_tables import records_to_table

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


@contextmanager
def open_lmdb(source: DataSource) -> Iterator["Lmdb"]:
    assert source.path
    with local_file(source.path, "data.mdb") as file:
        is_folder = file.name == "data.mdb"
        lock_file = file.with_name("lock.mdb" if is_folder else f"{file.name}-lock")
        try:
            with lmdb.open(
                str(file.parent if is_folder else file),
                subdir=is_folder,
                readonly=True,
                # The lock keeps a writer from reusing pages that are being read.
                lock=os.access(lock_file, os.W_OK),
                max_dbs=1,
            ) as environment:
                name = source.database.encode() if source.database else None
                database = environment.open_db(name, create=False)
                with environment.begin(database) as transaction:
                    yield Lmdb(transaction, source)
        except lmdb.NotFoundError:
            raise InputError(f"{source.path} has no database {source.database!r}.") from None
        except lmdb.Error as error:
            raise InputError(f"Cannot read {source.path} as LMDB: {error}.") from None


class Lmdb:
    identity = ""

    def __init__(self, transaction: Any, source: DataSource) -> None:
        self._transaction = transaction
        self._source = source
        self._decode = _DECODERS[source.format]
        if source.decoder:
            self._decode = instantiate(source.decoder, **source.options)

    def newest_mark(self) -> str | None:
        cursor = self._transaction.cursor()
        return cursor.key().hex() if cursor.last() else None

    def count_below(self, mark: str) -> int:
        end = bytes.fromhex(mark)
        keys = self._transaction.cursor().iternext(values=False)
        return sum(1 for _ in takewhile(lambda key: key < end, keys))

    def read(self, start: str | None, end: str | None) -> Iterator[pa.Table]:
        cursor = self._transaction.cursor()
        if not cursor.set_range(bytes.fromhex(start or "")):
            return
        end_key = bytes.fromhex(end or "")
        pairs = takewhile(lambda pair: not end_key or pair[0] < end_key, cursor)
        # Arrays and msgpack grow more than other records when they are decoded.
        for batch in in_batches(pairs, lambda pair: 4 * len(pair[1])):
            yield records_to_table([row for pair in batch for row in self._rows(*pair)])

    def _rows(self, key: bytes, content: bytes) -> list[Record]:
        source = self._source
        try:
            key_cell = _KEY_READERS[source.key_format](key)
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
