"""MinIO and other S3 servers: the minio SDK for small files, pyarrow for streams."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from urllib.parse import urlsplit

import pyarrow as pa
import urllib3
from minio import Minio
from minio.deleteobjects import DeleteObject
from minio.error import MinioException, S3Error
from minio.helpers import check_bucket_name
from pyarrow import fs

from ..errors import Failure, InputError, Unreachable
from ..locations import REQUIRED_VARIABLES, S3
from .base import Entry, Store

# For each request, in both libraries. The pauses between attempts add up to about 15 s.
_ATTEMPTS = 6
_CONNECT_SECONDS = 5
_READ_SECONDS = 60
_MAKE_ROOM = "Make room, perhaps with `userfold gc`, and run again."
_REFUSALS = ("AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch")


class S3Store(Store):
    def __init__(self, root: str, environment: Mapping[str, str] = os.environ) -> None:
        super().__init__(root)
        self._bucket, _, self._prefix = root.removeprefix(S3).partition("/")
        if unset := [name for name in REQUIRED_VARIABLES if not environment.get(name)]:
            raise InputError(f"To reach {root}, set {', '.join(unset)} in the environment.")
        endpoint = urlsplit(environment["AWS_ENDPOINT_URL"].strip())
        if endpoint.scheme not in ("http", "https") or not endpoint.netloc or endpoint.username:
            raise InputError("AWS_ENDPOINT_URL must look like http://host:9000 or https://host.")
        try:
            check_bucket_name(self._bucket, strict=True)
        except ValueError:
            raise InputError(
                f"{self._bucket!r} cannot be a bucket. Use 3 to 63 lower-case letters, digits "
                "and dashes, as in s3://bucket/prefix."
            ) from None
        self._endpoint = endpoint
        self._authority = environment.get("AWS_CA_BUNDLE") or None
        self._account = {
            "access_key": environment["AWS_ACCESS_KEY_ID"].strip(),
            "secret_key": environment["AWS_SECRET_ACCESS_KEY"].strip(),
            "session_token": environment.get("AWS_SESSION_TOKEN") or None,
            "region": environment.get("AWS_REGION") or "us-east-1",
        }
        self._http = urllib3.PoolManager(
            maxsize=8,
            ca_certs=self._authority,
            timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=_READ_SECONDS),
            retries=urllib3.Retry(
                _ATTEMPTS - 1,
                backoff_factor=0.5,
                status_forcelist=(500, 502, 503, 504),
                allowed_methods=None,  # S3's POSTs can be repeated too
            ),
        )
        self._client = Minio(
            endpoint.netloc,
            secure=endpoint.scheme == "https",
            http_client=self._http,
            **self._account,
        )

    @cached_property
    def _streams(self) -> fs.FileSystem:
        # Without this the AWS SDK probes the cloud metadata address as it starts.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        return fs.S3FileSystem(
            endpoint_override=self._endpoint.netloc,
            scheme=self._endpoint.scheme,
            connect_timeout=_CONNECT_SECONDS,
            request_timeout=_READ_SECONDS,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=_ATTEMPTS),
            tls_ca_file_path=self._authority,
            background_writes=False,  # they would queue without bound behind a slow server
            allow_delayed_open=True,
            **self._account,
        )

    def _key(self, path: str) -> str:
        return self.uri(path).removeprefix(S3).partition("/")[2]

    @contextmanager
    def _explained(self, path: str) -> Iterator[None]:
        server = self._endpoint.geturl()
        try:
            yield
        except S3Error as error:
            if error.code == "NoSuchBucket":
                raise InputError(
                    f"There is no bucket {self._bucket!r} at {server}. Create it or mend the URI."
                ) from None
            if error.code in _REFUSALS:
                raise InputError(
                    f"{server} refused access to {self.uri(path)} ({error.code}). Check "
                    "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and the account's rights."
                ) from None
            if error.code == "XMinioStorageFull":
                raise Failure(f"The disk of {server} is full. {_MAKE_ROOM}") from None
            raise Failure(f"{self.uri(path)}: {error.code}: {error.message}") from None
        except FileNotFoundError:
            raise
        except (urllib3.exceptions.HTTPError, MinioException, OSError) as error:
            # A retry error's own text holds the signed URL.
            cause = getattr(error, "reason", None) or type(error).__name__
            cause = error if isinstance(error, OSError) else cause  # pyarrow's
            raise Unreachable(
                f"Cannot reach the store at {server}: {cause}. Check AWS_ENDPOINT_URL and that "
                "the server is up."
            ) from None

    def prepare(self) -> None:
        with self._explained(""):
            try:
                # Asks only about our own prefix, which may be all that the account can see.
                next(self._client.list_objects(self._bucket, self._folder_key("")), None)
            except S3Error as error:
                if error.code != "NoSuchBucket":
                    raise
                try:
                    self._client.make_bucket(self._bucket)
                except S3Error as refusal:
                    if refusal.code != "BucketAlreadyOwnedByYou":
                        raise error from None

    def _folder_key(self, folder: str) -> str:
        key = self._key(folder).rstrip("/")
        return f"{key}/" if key else ""

    def list(self, folder: str, deep: bool = True) -> "list[Entry]":
        root = self._folder_key("")
        with self._explained(folder):
            found = self._client.list_objects(
                self._bucket, self._folder_key(folder), recursive=deep
            )
            return sorted(
                Entry(str(item.object_name).removeprefix(root), item.size or 0)
                for item in found
                if not item.is_dir
            )

    def size(self, path: str) -> int | None:
        if not (key := self._key(path)):
            return None
        with self._explained(path), _unless_missing():
            return self._client.stat_object(self._bucket, key).size

    def version(self, path: str) -> str:
        with self._explained(path):
            return str(self._client.stat_object(self._bucket, self._key(path)).etag)

    def _read_tagged(self, path: str) -> tuple[bytes | None, str]:
        with self._explained(path), _unless_missing():
            response = self._client.get_object(self._bucket, self._key(path))
            try:
                return response.read(), response.headers["ETag"]
            finally:
                response.release_conn()
        return None, ""

    def read(self, path: str) -> bytes | None:
        return self._read_tagged(path)[0]

    def write(self, path: str, content: bytes) -> None:
        with self._explained(path):
            self._client.put_object(
                self._bucket, self._key(path), io.BytesIO(content), len(content)
            )

    def swap(self, path: str, expected: bytes | None, content: bytes) -> bool:
        current, tag = self._read_tagged(path)
        if current != expected:
            return False
        condition = {"If-None-Match": "*"} if current is None else {"If-Match": tag}
        with self._explained(path):
            # The SDK silently drops conditions, so this is a plain PUT. MinIO may hang up
            # after a refusal, so the connection is not reused.
            response = self._http.request(
                "PUT",
                self._client.presigned_put_object(self._bucket, self._key(path)),
                body=content,
                headers={**condition, "Connection": "close"},
            )
        if response.status in (409, 412):
            # A retry is refused too when our own first attempt landed and its reply was lost.
            retried = bool(response.retries and response.retries.history)
            return retried and self.read(path) == content
        if response.status == 507:
            raise Failure(f"The disk of {self._endpoint.geturl()} is full. {_MAKE_ROOM}")
        if response.status != 200:
            raise Failure(f"Cannot write {self.uri(path)}: HTTP status {response.status}.")
        return True

    def open(self, path: str) -> pa.NativeFile:
        with self._explained(path):
            return self._streams.open_input_file(self.uri(path).removeprefix(S3))

    def create(self, path: str) -> pa.NativeFile:
        return self._streams.open_output_stream(self.uri(path).removeprefix(S3), compression=None)

    def delete(self, folder: str) -> None:
        self.remove(entry.path for entry in self.list(folder))

    def folders(self, folder: str) -> "list[str]":
        with self._explained(folder):
            found = self._client.list_objects(self._bucket, self._folder_key(folder))
            return sorted(str(item.object_name).split("/")[-2] for item in found if item.is_dir)

    def remove(self, paths: Iterable[str]) -> None:
        doomed = [DeleteObject(self._key(path)) for path in paths]
        with self._explained(""):
            for error in self._client.remove_objects(self._bucket, doomed):
                raise Failure(f"Cannot delete {error.name}: {error.message}")


@contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except S3Error as error:
        if error.code != "NoSuchKey":
            raise
