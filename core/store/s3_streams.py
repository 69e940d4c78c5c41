"""Presents large S3 objects to pyarrow as files.

pyarrow's own S3 client cannot resume an upload after a long outage, or take credentials that
are renewed, so these go through the same connection as every other request.
"""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple
from xml.etree.ElementTree import ParseError

from minio.datatypes import Part
from minio.helpers import DictType

from ..errors import Failure
from .base import temporary_name
from .outages import NoAnswer, without_waiting
from .s3_connection import NoSuchUpload, S3Connection

PART_BYTES = 10 << 20  # S3 allows 10,000 parts, so a file may have about 100 GB
_MAX_READ_AHEAD_BYTES = 512 << 10
_MAX_SEQUENTIAL_READS = 48
#: Tells the object that an upload has made from an older one of the same name and size.
_UPLOAD_HEADER = "x-amz-meta-userfold-upload"


def download(
    connection: S3Connection, key: str, offset: int = 0, length: int = 0
) -> tuple[bytes, str]:
    """Returns the content and the ETag. A length of 0 reads to the end."""

    def request() -> tuple[bytes, str]:
        response = connection.client.get_object(connection.bucket, key, offset, length)
        try:
            return response.read(), response.headers.get("ETag", "")
        finally:
            response.release_conn()

    return connection.send(key, request)


def abort_upload(connection: S3Connection, key: str, upload_id: str) -> None:
    client, bucket = connection.client, connection.bucket
    with suppress(NoSuchUpload):
        connection.send(key, lambda: client._abort_multipart_upload(bucket, key, upload_id))


def _confirmed(etag: str | None) -> str:
    """Only an ETag shows that a write has succeeded. Status 200 does not."""
    if not etag:
        raise NoAnswer("it did not confirm a write")
    return etag


class _SequentialRead(NamedTuple):
    """Tracks reads that followed one another, such as those of one Parquet column."""

    bytes_read: int
    read_ahead: memoryview


class ObjectReader:
    """Reads by ranged requests, and reads ahead where one read continues another.

    It never reads further ahead than the sequence has already read, so at most half is wasted.
    """

    def __init__(self, connection: S3Connection, key: str, size: int) -> None:
        self._connection = connection
        self._key = key
        self._size = size
        self._position = 0
        self._sequential_reads: dict[int, _SequentialRead] = {}  # by their next offset
        self.closed = False

    def read(self, length: int = -1) -> bytes:
        remaining = self._size - self._position
        length = remaining if length < 0 else min(length, remaining)
        if length <= 0:
            return b""
        bytes_read, available = self._sequential_reads.pop(self._position, (0, memoryview(b"")))
        if len(available) < length:
            extra = min(bytes_read, _MAX_READ_AHEAD_BYTES) if length < _MAX_READ_AHEAD_BYTES else 0
            end = self._position + min(length + extra, remaining)
            start = self._position + len(available)
            fetched, _ = download(self._connection, self._key, start, end - start)
            available = memoryview(b"".join([available, fetched]))
        content = available[:length].tobytes()
        self._position += len(content)
        # An empty view would keep the whole download in memory.
        ahead = available[length:] or memoryview(b"")
        self._sequential_reads[self._position] = _SequentialRead(bytes_read + length, ahead)
        if len(self._sequential_reads) > _MAX_SEQUENTIAL_READS:
            del self._sequential_reads[next(iter(self._sequential_reads))]
        return content

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self.closed = True


class ObjectWriter:
    """Uploads in parts, holding one in memory. A smaller file is sent in one request.

    While an upload lasts, a temporary file beside it holds its id and name. That is how an
    abandoned one is found: MinIO cannot list uploads by prefix, and not every account may ask.

    The minio SDK has no public calls for single parts, which is why its version is bounded.
    """

    def __init__(self, connection: S3Connection, key: str) -> None:
        self._connection = connection
        self._key = key
        self._client = connection.client
        self._bucket = connection.bucket
        self._buffer = bytearray()
        self._parts: list[Part] = []
        self._upload_id: str | None = None
        self._marker_name = temporary_name()
        self._marker_key = posixpath.join(posixpath.dirname(key), self._marker_name)
        self._has_failed = False
        self.closed = False

    def write(self, content: bytes) -> int:
        if self._has_failed:  # a Parquet writer still adds its footer as it is closed
            return len(content)
        with self._aborting_on_failure():
            for start in range(0, len(content), PART_BYTES):
                self._buffer += content[start : start + PART_BYTES]
                if len(self._buffer) >= PART_BYTES:
                    self._upload_part()
        return len(content)

    def flush(self) -> None:
        """Does nothing, because S3 takes only whole parts."""

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        if self._has_failed:
            return
        if self._upload_id is None:
            self._put(self._key, bytes(self._buffer))
            return
        with self._aborting_on_failure():
            if self._buffer:
                self._upload_part()
            self._complete()
        self._remove_marker()

    def _put(self, key: str, content: bytes) -> None:
        def request() -> None:
            headers: DictType = {"Content-Type": "application/octet-stream"}
            _confirmed(self._client._put_object(self._bucket, key, content, headers).etag)

        self._connection.send(key, request)

    def _begin(self) -> str:
        headers: DictType = {_UPLOAD_HEADER: self._marker_name}
        self._upload_id = self._connection.send(
            self._key,
            lambda: self._client._create_multipart_upload(self._bucket, self._key, headers),
        )
        self._put(self._marker_key, f"{self._upload_id}\n{posixpath.basename(self._key)}".encode())
        return self._upload_id

    def _upload_part(self) -> None:
        client, bucket, key = self._client, self._bucket, self._key
        upload_id = self._upload_id or self._begin()
        content = bytes(self._buffer[:PART_BYTES])
        number = len(self._parts) + 1

        def request() -> str:
            return _confirmed(client._upload_part(bucket, key, content, None, upload_id, number))

        self._parts.append(Part(number, self._connection.send(key, request)))
        del self._buffer[:PART_BYTES]

    def _complete(self) -> None:
        client, bucket, key = self._client, self._bucket, self._key

        def request() -> None:
            assert self._upload_id
            etag = None
            with suppress(ParseError):  # the reply broke off after its status
                etag = client._complete_multipart_upload(
                    bucket, key, self._upload_id, self._parts
                ).etag
            _confirmed(etag)

        try:
            self._connection.send(key, request)
        except NoSuchUpload:
            # An earlier attempt may have succeeded, and only its reply been lost.
            if not self._is_stored():
                raise

    def _is_stored(self) -> bool:
        with suppress(FileNotFoundError):
            status = self._connection.send(
                self._key, lambda: self._client.stat_object(self._bucket, self._key)
            )
            return (status.metadata or {}).get(_UPLOAD_HEADER) == self._marker_name
        return False

    def _remove_marker(self) -> None:
        key = self._marker_key
        self._connection.send(key, lambda: self._client.remove_object(self._bucket, key))

    @contextmanager
    def _aborting_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._has_failed = True
            if self._upload_id:
                with suppress(Failure), without_waiting():
                    abort_upload(self._connection, self._key, self._upload_id)
                    self._remove_marker()
            raise
