"""Reads a MongoDB collection's documents.

This uses PyMongo itself. PyMongoArrow fixes the schema from the first documents, and each of its
releases works with only one release of Arrow.
"""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID

import bson
import pyarrow as pa
import pymongo
from bson import json_util
from bson.codec_options import CodecOptions, DatetimeConversion
from bson.errors import BSONError
from pymongo import errors
from pymongo.collection import Collection

from ...documents import fingerprint
from ...errors import Failure, InputError, did_you_mean
from ...spec.source import DataSource
from ..formats.records import columns_to_table, to_columns
from .database import (
    CONNECT_SECONDS,
    DatabaseUnreachable,
    RecordDatabase,
    cannot_connect,
    connection_lost,
    in_batches,
    query_timed_out,
    sign_in_refused,
    tls_refused,
)

_SERVER = "MongoDB"
_AUTHENTICATION_FAILED = 18
_TIME_LIMIT_EXCEEDED = 50
#: The server is shutting down, has stepped down, or has dropped the cursor or the operation.
_INTERRUPTED = {43, 91, 175, 189, 237, 262, 11600, 11601, 11602}
#: A router cannot reach one of its shards.
_SHARD_UNREACHABLE = {6, 7, 89, 133, 9001}
_SILENCE_SECONDS = 1800
_DOCUMENTS_IN_REPLY = 10_000
_EXACT_JSON = json_util.CANONICAL_JSON_OPTIONS.with_options(
    uuid_representation=bson.UuidRepresentation.STANDARD
)
_DECODING = CodecOptions(
    uuid_representation=bson.UuidRepresentation.STANDARD,
    datetime_conversion=DatetimeConversion.DATETIME_CLAMP,
)


@contextmanager
def open_mongodb(source: DataSource, address: str) -> Iterator["MongoDb"]:
    variable, was_connected = source.url_variable, False
    try:
        with _client(address, variable) as client:
            client.admin.command("ping")
            was_connected = True
            yield MongoDb(_find_collection(client, source), source)
    except errors.PyMongoError as error:
        raise _explain(error, variable, was_connected) from None


def _explain(error: errors.PyMongoError, variable: str | None, was_connected: bool) -> Failure:
    if _is_failed_lookup(error):
        cause = f"Cannot look up the mongodb+srv host of {variable} in DNS"
        return DatabaseUnreachable(cause, "Check its spelling, and the DNS server.", False)
    if isinstance(error, errors.ConfigurationError):
        return InputError(
            f"The driver cannot use the {_SERVER} server in {variable}. Check the address's "
            "options, and that the driver supports the server's version."
        )
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return tls_refused(_SERVER, variable)
    if isinstance(error, errors.OperationFailure):
        reason = (error.details or {}).get("errmsg")
        if error.code == _AUTHENTICATION_FAILED:
            return sign_in_refused(_SERVER, variable)
        if error.code == _TIME_LIMIT_EXCEEDED:
            return query_timed_out(_SERVER, "it took too long", "the server's time limit")
        if error.code not in _INTERRUPTED | _SHARD_UNREACHABLE:
            return InputError(
                f"{_SERVER} refused the query: {reason}. Check the filter, and that the user in "
                f"{variable} may read the collection."
            )
    return connection_lost(_SERVER) if was_connected else cannot_connect(_SERVER, variable)


def _is_failed_lookup(error: Exception) -> bool:
    """The driver reports an error of its DNS library as one of configuration."""
    return type(error.__context__).__module__.startswith("dns.")


def _client(address: str, variable: str | None) -> pymongo.MongoClient:
    """The driver's own errors and warnings may quote the address."""
    limits = {"serverSelectionTimeoutMS": CONNECT_SECONDS, "socketTimeoutMS": _SILENCE_SECONDS}
    options: dict[str, Any] = {
        name: seconds * 1000 for name, seconds in limits.items() if name not in address
    }
    try:
        if not address.startswith("mongodb"):  # The driver would take it for a host.
            raise ValueError
        with warnings.catch_warnings(action="ignore"):
            return pymongo.MongoClient(address, **options)
    except OSError:  # it reads the certificate files
        raise tls_refused(_SERVER, variable) from None
    except (errors.ConfigurationError, ValueError) as error:
        if _is_failed_lookup(error):
            raise
        raise InputError(
            f"{variable} must have the form mongodb://user:password@host/database, with characters "
            "such as @ and / in a password written as %40 and %2F."
        ) from None


def _find_collection(client: pymongo.MongoClient, source: DataSource) -> Collection:
    try:
        database = client.get_database(source.database, _DECODING)
    except errors.ConfigurationError:
        raise InputError(f"{source.url_variable} names no database. Set `database`.") from None
    names = database.list_collection_names(authorizedCollections=True, nameOnly=True)
    if source.collection not in names:
        raise InputError(
            f"The database {database.name!r} has no collection {source.collection!r}. "
            f"{did_you_mean(source.collection or '', names)}".strip()
        )
    return database[source.collection]


class MongoDb(RecordDatabase[bytes]):
    def __init__(self, collection: Collection, source: DataSource) -> None:
        super().__init__()
        self._collection = collection
        self._growing = source.growing or ""
        try:
            self._filter = json_util.loads(json.dumps(source.filter))
        except (BSONError, ValueError, TypeError) as error:
            raise InputError(
                f"The filter is not valid Extended JSON: {error}. Write a date as "
                "{$date: '2025-01-31T00:00:00Z'}."
            ) from None
        self._projection = None
        if source.fields:
            self._projection = {"_id": False} | dict.fromkeys(source.fields, True)
        self.identity = fingerprint(collection.full_name)

    def newest_mark(self) -> str | None:
        stages = [
            {"$match": {"$and": [self._filter, {self._growing: {"$ne": None}}]}},
            {"$sort": {self._growing: pymongo.DESCENDING}},
            {"$limit": 1},
            {"$project": {"mark": f"${self._growing}"}},
        ]
        newest = next(self._collection.aggregate(stages), None)
        if newest is None and self._collection.find_one(self._filter):
            raise InputError(f"No document has the field {self._growing!r}, which `growing` names.")
        if newest and isinstance(newest["mark"], list):
            raise InputError("`growing` names a field of arrays. Choose one with single values.")
        return json_util.dumps(newest["mark"], json_options=_EXACT_JSON) if newest else None

    def _between(self, start: str | None, end: str | None) -> dict[str, Any]:
        conditions = [self._filter]
        if start:
            lowest = json_util.loads(start, json_options=_EXACT_JSON)
            # Unlike $gte, this also matches a value that is missing or of another type.
            conditions.append({self._growing: {"$not": {"$lt": lowest}}})
            if end:  # so the range is empty if its ends have different types
                conditions.append({self._growing: {"$gte": lowest}})
        if end:
            highest = json_util.loads(end, json_options=_EXACT_JSON)
            conditions.append({self._growing: {"$lt": highest}})
        return {"$and": conditions}

    def count(self, start: str | None, end: str) -> int:
        return self._collection.count_documents(self._between(start, end))

    def _batches(self, start: str | None, end: str | None) -> Iterator[list[bytes]]:
        replies = self._collection.find_raw_batches(
            self._between(start, end), self._projection, batch_size=_DOCUMENTS_IN_REPLY
        )
        return in_batches(replies, len)

    def _record_bytes(self, batch: list[bytes]) -> list[bytes]:
        """The server's own $toHashedIndexKey would not do: it takes 2.3 and 2.9 for equal."""
        documents = []
        for reply in batch:
            start = 0
            while start < len(reply):  # A document begins with its length.
                end = start + int.from_bytes(reply[start : start + 4], "little")
                documents.append(reply[start:end])
                start = end
        return documents

    def _to_table(self, batch: list[bytes]) -> pa.Table:
        columns = to_columns(bson.decode_all(b"".join(batch), _DECODING))
        return columns_to_table({name: _plain(values) for name, values in columns.items()})


def _plain(values: list[Any]) -> list[Any]:
    """Converts BSON's own types, such as ObjectId, to Python's."""
    if _CONVERSIONS.keys().isdisjoint(map(type, values)):
        return values
    return [_CONVERSIONS.get(type(value), lambda same: same)(value) for value in values]


def _from_decimal(value: bson.Decimal128) -> int | float:
    number = value.to_decimal()
    return int(number) if number.is_finite() and number == int(number) else float(number)


_CONVERSIONS: dict[type, Any] = {
    bson.ObjectId: str,
    UUID: str,
    bson.Int64: int,
    bson.Decimal128: _from_decimal,
    bson.Binary: bytes,
    bson.Timestamp: bson.Timestamp.as_datetime,
}
