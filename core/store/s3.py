"""Implements the store on MinIO, SeaweedFS, Amazon S3 or another S3 server."""

import os
import posixpath
import random
import re
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any

import pyarrow as pa
from minio.commonconfig import CopySource
from minio.datatypes import ListMultipartUploadsResult, Object, Upload
from minio.deleteobjects import DeleteObject
from minio.error import S3Error
from minio.helpers import check_bucket_name

from ..errors import Failure, InputError, StoreUnreachable
from ..locations import S3
from .base import Entry, Store, UnfinishedWrite, is_temporary
from .s3_connection import AccessDenied, NoSuchBucket, S3Connection
from .s3_settings import read_s3_settings
from .s3_streams import ObjectReader, ObjectWriter, abort_upload, download

_OLDEST_SAFE_SEAWEEDFS = (4, 18)
_LOCK_SECONDS = 30  # An older lock file was left by a writer that has been killed.


def _modified_at(item: Object) -> float:
    return item.last_modified.timestamp() if item.last_modified else 0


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

    def _path(self, key: str | None) -> str:
        return str(key).removeprefix(self._folder_key(""))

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
        return sorted(
            Entry(self._path(item.object_name), item.size or 0)
            for item in self._list_objects(folder, deep)
            if not item.is_dir and not is_temporary(str(item.object_name))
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

    def _writer(self, path: str) -> ObjectWriter:
        self._written.add(path)
        return ObjectWriter(self._connection, self._key(path))

    def write(self, path: str, content: bytes) -> None:
        writer = self._writer(path)
        writer.write(content)
        writer.close()

    def swap(self, path: str, expected: bytes | None, content: bytes) -> bool:
        with self._locked(path) if self._needs_lock_files else nullcontext():
            current, etag = self._read_with_etag(path)
            if current != expected:
                return False
            return self.write_if(path, content, None if current is None else etag)

    @cached_property
    def _needs_lock_files(self) -> bool:
        """Older SeaweedFS checks a write's condition, but may let two racing writers both win."""
        match = re.match(r"SeaweedFS.* (\d+)\.(\d+)", self.server_name())
        return match is not None and (int(match[1]), int(match[2])) < _OLDEST_SAFE_SEAWEEDFS

    @contextmanager
    def _locked(self, path: str) -> Iterator[None]:
        """Each writer adds a lock file, and goes ahead only if it then sees no other."""
        folder, name = posixpath.split(path)
        prefix = posixpath.join(folder, f".{name}.lock-")
        lock = prefix + uuid.uuid4().hex
        while True:
            self.write(lock, b"locked")
            try:
                if self._is_only_lock(lock, prefix):
                    yield
                    return
            finally:
                self.remove([lock])
            time.sleep(random.uniform(0, 0.3))

    def _is_only_lock(self, lock: str, prefix: str) -> bool:
        key = self._key(prefix)
        items = self._send(key, lambda: [*self._client.list_objects(self._bucket, key)])
        times = {self._path(item.object_name): _modified_at(item) for item in items}
        now = times.pop(lock, 0)  # by the server's clock
        abandoned = [other for other in times if now - times[other] > _LOCK_SECONDS]
        self.remove(abandoned)
        return len(abandoned) == len(times)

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
        key = self._key(".probe")  # The name is in any reply, whether or not there is a file.

        def request() -> str:
            try:
                response = self._client._execute("HEAD", self._bucket, key)
            except S3Error as error:
                response = error.response
            return response.headers.get("Server", "")

        return self._send(key, request)

    def open(self, path: str) -> pa.NativeFile:
        reader = ObjectReader(self._connection, self._key(path), self._stat(path).size or 0)
        return pa.PythonFile(reader, "r")

    def create(self, path: str) -> pa.NativeFile:
        return pa.PythonFile(self._writer(path), "w")

    def copy(self, source: str, destination: str) -> None:
        original, key = CopySource(self._bucket, self._key(source)), self._key(destination)
        self._written.add(destination)
        self._send(key, lambda: self._client.copy_object(self._bucket, key, original))

    def delete(self, folder: str) -> None:
        items = self._list_objects(folder, deep=True)
        self.discard(self._marked_uploads(items))
        self.remove(self._path(item.object_name) for item in items if not item.is_dir)

    def remove(self, paths: Iterable[str]) -> None:
        paths = [*paths]
        self._written.difference_update(paths)
        objects = [DeleteObject(self._key(path)) for path in paths]
        errors = self._send("", lambda: [*self._client.remove_objects(self._bucket, objects)])
        if errors:
            raise Failure(f"Cannot delete {errors[0].name}: {errors[0].message}")

    def unfinished_writes(self, folder: str) -> "list[UnfinishedWrite]":
        writes = self._marked_uploads(self._list_objects(folder, deep=True))
        marked = {write.upload_id for write in writes}
        for upload in self._uploads_below(self._folder_key(folder)):
            if upload.upload_id not in marked:
                started_at = upload.initiated_time.timestamp() if upload.initiated_time else 0
                path = self._path(upload.object_name)
                writes.append(UnfinishedWrite(path, started_at, upload.upload_id))
        return writes

    def _marked_uploads(self, items: "list[Object]") -> "list[UnfinishedWrite]":
        """Returns the uploads that `ObjectWriter` has marked, each followed by its marker."""
        writes = []
        for item in items:
            marker = self._path(item.object_name)
            content = self.read(marker) if is_temporary(marker) else None
            if content is None:
                continue
            started_at = _modified_at(item)
            # A folder store's own temporary file may have been copied into the bucket.
            if match := re.fullmatch(rb"([!-~]+)\n([^/\n]+)", content):
                path = posixpath.join(posixpath.dirname(marker), match[2].decode())
                writes.append(UnfinishedWrite(path, started_at, match[1].decode()))
            writes.append(UnfinishedWrite(marker, started_at))
        return writes

    def _uploads_below(self, prefix: str) -> "list[Upload]":
        """Also finds uploads without a marker, if the account may list them."""
        if prefix and (uploads := self._listed_uploads(prefix)):
            return uploads
        # MinIO lists the uploads of one exact key, or else those of all buckets together.
        keys = {upload.object_name for upload in self._listed_uploads("")}
        return [
            upload
            for key in sorted(keys)
            if key.startswith(prefix)
            for upload in self._listed_uploads(key)
            if upload.object_name == key
        ]

    def _listed_uploads(self, prefix: str) -> "list[Upload]":
        uploads: dict[str | None, Upload] = {}
        after: dict[str, Any] = {}

        def next_page() -> ListMultipartUploadsResult:
            return self._client._list_multipart_uploads(self._bucket, prefix=prefix, **after)

        with suppress(AccessDenied):
            while True:
                page = self._send(prefix, next_page)
                new = [upload for upload in page.uploads if upload.upload_id not in uploads]
                uploads |= {upload.upload_id: upload for upload in new}
                if not new or not page.is_truncated:
                    break
                after = {"key_marker": new[-1].object_name, "upload_id_marker": new[-1].upload_id}
        return [*uploads.values()]

    def discard(self, writes: Iterable[UnfinishedWrite]) -> None:
        for write in writes:
            if write.upload_id:
                abort_upload(self._connection, self._key(write.path), write.upload_id)
            else:
                self.remove([write.path])
