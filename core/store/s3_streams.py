"""Presents large S3 objects to pyarrow as files.

pyarrow's own S3 client cannot resume an upload after a long outage, or take credentials that
are renewed, so these go through the same connection as every other request.
"""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import cast
from xml.etree.ElementTree import ParseError

from minio.datatypes import Part
from minio.helpers import DictType

from ..errors import Failure
from .base import temporary_name
from .outages import NoAnswer, without_waiting
from .s3_connection import NoSuchUpload, S3Connection

PART_BYTES = 10 << 20  # S3 allows 10,000 parts, so a file may have about 100 GB
_READ_AHEAD_GROWTH = 4  # times what a sequence has read so far
_MAX_READ_AHEAD_BYTES = 8 << 20
_ALL_READ_AHEAD_BYTES = 64 << 20  # for one open file
_MAX_SEQUENCES = 128
_NOTHING = memoryview(b"")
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


@dataclass
class _Sequence:
    """Tracks reads that follow one another, such as those of one Parquet column."""

    start: int
    position: int
    ahead: memoryview = _NOTHING  # what has been fetched from `position` on
    read_at: int = 0  # how much of the file had been read, when this was last continued

    def take(self, length: int) -> memoryview:
        content = self.ahead[:length]
        # An empty view would keep the whole download in memory.
        self.ahead = self.ahead[length:] or _NOTHING
        self.position += len(content)
        return content


class ObjectReader:
    """Reads by ranged requests, and reads ahead where one read continues another.

    A request costs as much as a few megabytes do, so the read-ahead grows quickly. It ends where
    another sequence began, and all sequences share a limit.
    """

    def __init__(self, connection: S3Connection, key: str, size: int) -> None:
        self._connection = connection
        self._key = key
        self._size = size
        self._position = 0
        self._sequences: list[_Sequence] = []
        self._bytes_read = 0
        self.closed = False

    def read(self, length: int = -1) -> bytes | memoryview:
        """Returns a view where it can, which Arrow takes without a copy."""
        remaining = self._size - self._position
        length = remaining if length < 0 else min(length, remaining)
        if length <= 0:
            return b""
        sequence = self._current_sequence()
        content = sequence.take(length)
        if missing := length - len(content):
            end = max(self._position + length, self._end_of_read_ahead(sequence, missing))
            start = sequence.position
            fetched, _ = download(self._connection, self._key, start, end - start)
            sequence.ahead = memoryview(fetched)
            rest = sequence.take(missing)
            content = b"".join([content, rest]) if content else rest
        self._position += len(content)
        self._bytes_read += len(content)
        sequence.read_at = self._bytes_read
        return content

    def _current_sequence(self) -> _Sequence:
        """Returns the sequence that has reached the position, or else begins one."""
        position, oldest = self._position, self._bytes_read - _ALL_READ_AHEAD_BYTES
        self._sequences = [other for other in self._sequences if other.read_at >= oldest]
        for sequence in self._sequences:
            if sequence.position == position:
                return sequence
        sequence = _Sequence(position, position)
        for other in self._sequences:
            if 0 < (skipped := position - other.position) < len(other.ahead):
                # The other one has fetched beyond its column, but may yet need the first bytes.
                other.ahead, sequence.ahead = other.ahead[:skipped], other.ahead[skipped:]
        self._sequences = [*self._sequences[1 - _MAX_SEQUENCES :], sequence]
        return sequence

    def _end_of_read_ahead(self, sequence: _Sequence, missing: int) -> int:
        extra = min(
            _READ_AHEAD_GROWTH * (self._position - sequence.start),
            _MAX_READ_AHEAD_BYTES,
            _ALL_READ_AHEAD_BYTES // len(self._sequences),
        )
        later_starts = [other.start for other in self._sequences if other.start > self._position]
        return min(sequence.position + missing + extra, self._size, *later_starts)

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
        self._buffer = bytearray()  # It grows to the size of a part, and then holds each in turn.
        self._filled = 0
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
            rest = memoryview(content).cast("B")  # Arrow's buffers hold signed bytes.
            while rest:
                piece, rest = rest[: PART_BYTES - self._filled], rest[PART_BYTES - self._filled :]
                if self._parts:
                    memoryview(self._buffer)[self._filled : self._filled + len(piece)] = piece
                else:
                    self._buffer += piece
                self._filled += len(piece)
                if self._filled == PART_BYTES:
                    self._upload_part()
        return len(content)

    def _buffered(self) -> bytes:
        # The SDK only hashes and sends what it is given, so a view will do.
        return cast(bytes, memoryview(self._buffer)[: self._filled])

    def flush(self) -> None:
        """Does nothing, because S3 takes only whole parts."""

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        if self._has_failed:
            return
        if self._upload_id is None:
            self._put(self._key, self._buffered())
            return
        with self._aborting_on_failure():
            if self._filled:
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
        content = self._buffered()
        number = len(self._parts) + 1

        def request() -> str:
            return _confirmed(client._upload_part(bucket, key, content, None, upload_id, number))

        self._parts.append(Part(number, self._connection.send(key, request)))
        self._filled = 0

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
