"""Implements the store on MinIO, SeaweedFS, Amazon S3 or another S3 server."""

import io
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

import pyarrow as pa
from minio.commonconfig import CopySource
from minio.datatypes import Object
from minio.deleteobjects import DeleteObject
from minio.error import S3Error
from minio.helpers import check_bucket_name

from ..errors import Failure, InputError, StoreUnreachable
from ..locations import S3
from .base import Entry, Store
from .s3_connection import NoSuchBucket, S3Connection
from .s3_settings import read_s3_settings
from .s3_streams import ObjectReader, ObjectWriter, download


class S3Store(Store):
    """Keeps files under a prefix of a bucket, with conditional writes for compare-and-swap."""

    def __init__(self, root: str, environment: Mapping[str, str] = os.environ) -> None:
        super().__init__(root)
        self._bucket = root.removeprefix(S3).partition("/")[0]
        settings = read_s3_settings(root, environment)
        try:
            check_bucket_name(self._bucket, strict=True)
        except ValueError:
            raise InputError(
                f"{self._bucket!r} is not a valid bucket name. Use 3 to 63 lower-case letters, "
                "digits and dashes, as in s3://bucket/prefix."
            ) from None
        self._connection = S3Connection(settings, self._bucket)
        self._client = self._connection.client
        self._send = self._connection.send

    def _key(self, path: str) -> str:
        return self.uri(path).removeprefix(S3).partition("/")[2]

    def _folder_key(self, folder: str) -> str:
        key = self._key(folder).rstrip("/")
        return f"{key}/" if key else ""

    def prepare(self) -> None:
        # Asks only about our own prefix, which may be all that the account can see.
        prefix = self._folder_key("")
        try:
            self._send(prefix, lambda: next(self._client.list_objects(self._bucket, prefix), None))
        except NoSuchBucket as missing:
            try:
                self._send("", lambda: self._client.make_bucket(self._bucket))
            except StoreUnreachable:
                raise
            except Failure as refusal:
                if "BucketAlready" not in str(refusal):  # or another run just made it
                    raise missing from None

    def _list_objects(self, folder: str, deep: bool) -> "list[Object]":
        prefix = self._folder_key(folder)
        return self._send(
            prefix, lambda: [*self._client.list_objects(self._bucket, prefix, recursive=deep)]
        )

    def list(self, folder: str, deep: bool = True) -> "list[Entry]":
        root = self._folder_key("")
        return sorted(
            Entry(str(item.object_name).removeprefix(root), item.size or 0)
            for item in self._list_objects(folder, deep)
            if not item.is_dir
        )

    def folders(self, folder: str) -> "list[str]":
        items = self._list_objects(folder, deep=False)
        return sorted(str(item.object_name).split("/")[-2] for item in items if item.is_dir)

    def _stat(self, path: str) -> Object:
        key = self._key(path)
        return self._send(key, lambda: self._client.stat_object(self._bucket, key))

    def size(self, path: str) -> int | None:
        if not self._key(path):
            return None
        with suppress(FileNotFoundError):
            return self._stat(path).size
        return None

    def version(self, path: str) -> str:
        status = self._stat(path)
        etag = str(status.etag)
        # A multipart ETag ends in -PARTS. On older SeaweedFS it does not depend on the content.
        if "-" in etag and status.last_modified:
            return f"{etag}-{status.last_modified:%Y%m%dT%H%M%S}"
        return etag

    def _read_with_etag(self, path: str) -> tuple[bytes | None, str]:
        with suppress(FileNotFoundError):
            return download(self._connection, self._key(path))
        return None, ""

    def read(self, path: str) -> bytes | None:
        return self._read_with_etag(path)[0]

    def write(self, path: str, content: bytes) -> None:
        key = self._key(path)
        self._send(
            key,
            lambda: self._client.put_object(self._bucket, key, io.BytesIO(content), len(content)),
        )

    def swap(self, path: str, expected: bytes | None, content: bytes) -> bool:
        current, etag = self._read_with_etag(path)
        if current != expected:
            return False
        return self.write_if(path, content, None if current is None else etag)

    def write_if(self, path: str, content: bytes, etag: str | None) -> bool:
        """Writes only if the object has this ETag, or is absent if `etag` is None."""
        if etag is None:
            return self._conditional_put(path, content, {"If-None-Match": "*"})
        # The standard quotes an ETag. Ceph and DigitalOcean match only the bare one.
        bare = etag.strip('"')
        return any(
            self._conditional_put(path, content, {"If-Match": spelling})
            for spelling in (f'"{bare}"', bare)
        )

    def _conditional_put(self, path: str, content: bytes, condition: dict[str, str]) -> bool:
        key = self._key(path)
        attempts = 0

        def request() -> bool:
            nonlocal attempts
            attempts += 1
            # The SDK silently drops conditions, so this is a plain PUT. MinIO may hang up
            # after a refusal, so the connection is not reused.
            response = self._connection.http.request(
                "PUT",
                self._client.presigned_put_object(self._bucket, key),
                body=content,
                headers={**condition, "Connection": "close"},
            )
            if response.status not in (200, 409, 412):
                raise S3Error.fromxml(response)
            return response.status == 200

        if self._send(key, request):
            return True
        # A repeat is refused too when our own first attempt landed and its reply was lost.
        return attempts > 1 and self.read(path) == content

    def server_name(self) -> str:
        """Returns what the server calls itself, such as `SeaweedFS 30GB 4.18`."""
        endpoint = self._connection.settings.endpoint
        http = self._connection.http
        response = self._send("", lambda: http.request("HEAD", f"{endpoint}/{self._bucket}"))
        return response.headers.get("Server", "")

    def open(self, path: str) -> pa.NativeFile:
        reader = ObjectReader(self._connection, self._key(path), self._stat(path).size or 0)
        return pa.PythonFile(reader, "r")

    def create(self, path: str) -> pa.NativeFile:
        return pa.PythonFile(ObjectWriter(self._connection, self._key(path)), "w")

    def copy(self, source: str, destination: str) -> None:
        original, key = CopySource(self._bucket, self._key(source)), self._key(destination)
        self._send(key, lambda: self._client.copy_object(self._bucket, key, original))

    def delete(self, folder: str) -> None:
        self.remove(entry.path for entry in self.list(folder))

    def remove(self, paths: Iterable[str]) -> None:
        objects = [DeleteObject(self._key(path)) for path in paths]
        errors = self._send("", lambda: [*self._client.remove_objects(self._bucket, objects)])
        if errors:
            raise Failure(f"Cannot delete {errors[0].name}: {errors[0].message}")
