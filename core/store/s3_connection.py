"""Sends requests to one S3 server: waits out outages, and explains refusals."""

import os
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import unquote
from xml.etree.ElementTree import ParseError

import urllib3
from minio import Minio
from minio.error import MinioException, S3Error
from urllib3.util import Url

from ..errors import Failure, InputError, StoreUnreachable, network_cause
from .outages import NoAnswer, Server, retry_through_outage
from .s3_settings import S3Settings

Result = TypeVar("Result")

_CONNECT_SECONDS = 5
_READ_SECONDS = 60
_BUSY_STATUSES = (408, 429, 500, 502, 503, 504)
_BUSY_CODES = ("InternalError", "RequestTimeout", "ServiceUnavailable", "SlowDown")
_REFUSED_CREDENTIALS = ("AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch")
_REFUSED_TOKEN = ("ExpiredToken", "InvalidToken", "InvalidTokenId")
_WRONG_REGION = ("AuthorizationHeaderMalformed", "InvalidRegion", "PermanentRedirect")
_ERROR_DOCUMENT = re.compile(rb"\s*(<\?xml[^>]*>)?\s*<Error[\s>]")


class _Client(Minio):
    """S3 may send status 200 before it has copied or assembled a file, and then an error."""

    def _execute(self, method: str, *arguments: Any, **options: Any) -> urllib3.BaseHTTPResponse:
        response = super()._execute(method, *arguments, **options)
        if method in ("PUT", "POST") and _ERROR_DOCUMENT.match(response.data):
            raise S3Error.fromxml(response)
        return response


@lru_cache(8)
def _connection_pool(
    ca_bundle: str | None, proxy: Url | None, read_seconds: float, process: int
) -> urllib3.PoolManager:
    """A store is opened for each read of an input file, so all in a process share connections."""
    options: dict[str, Any] = {
        "maxsize": 8,
        "ca_certs": ca_bundle,
        "timeout": urllib3.Timeout(connect=_CONNECT_SECONDS, read=read_seconds),
        # urllib3 only reports a failure. `send` repeats the request, freshly signed.
        "retries": urllib3.Retry(
            total=None,
            connect=0,
            read=0,
            status=0,
            other=0,
            redirect=3,
            status_forcelist=_BUSY_STATUSES,
            allowed_methods=None,
        ),
    }
    if proxy is None:
        return urllib3.PoolManager(**options)
    headers = urllib3.make_headers(proxy_basic_auth=unquote(proxy.auth) if proxy.auth else None)
    return urllib3.ProxyManager(
        f"{proxy.scheme}://{proxy.netloc}", proxy_headers=headers, **options
    )


class S3Connection:
    """Holds the client for one bucket. Every request goes through `send`."""

    def __init__(self, settings: S3Settings, bucket: str) -> None:
        self.settings = settings
        self.bucket = bucket
        self.http = _connection_pool(settings.ca_bundle, settings.proxy, _READ_SECONDS, os.getpid())
        self._server = Server("The store", f"at {settings.endpoint}", self._give_up)
        scheme, _, host = settings.endpoint.partition("://")
        try:
            self.client = _Client(
                host,
                secure=scheme == "https",
                region=settings.region,
                credentials=settings.credentials,
                http_client=self.http,
            )
        except ValueError as error:
            raise InputError(f"Cannot use AWS_ENDPOINT_URL or AWS_REGION: {error}.") from None

    def send(self, key: str, request: Callable[[], Result]) -> Result:
        """Calls `request`, which must be safe to repeat. A missing key is FileNotFoundError."""
        outcome = retry_through_outage(self._server, lambda: self._attempt(request))
        if isinstance(outcome, S3Error):
            raise self._explain(outcome, f"s3://{self.bucket}/{key}")
        return outcome

    def _attempt(self, request: Callable[[], Result]) -> Result | S3Error:
        """A refusal is returned rather than raised, because it shows that the server is up."""
        endpoint = self.settings.endpoint
        try:
            return request()
        except S3Error as error:
            if error.code in _BUSY_CODES:
                raise NoAnswer(f"it answers {error.code}") from None
            return error
        except urllib3.exceptions.HTTPError as error:
            cause = network_cause(error)
            if "CERTIFICATE_VERIFY_FAILED" in cause or "WRONG_VERSION_NUMBER" in cause:
                raise InputError(
                    f"Cannot make a trusted connection to {endpoint}: {cause}. For a private CA, "
                    "set AWS_CA_BUNDLE. If the server has no TLS, use http://."
                ) from None
            raise NoAnswer(cause) from None
        except (MinioException, ParseError) as error:
            raise InputError(
                f"{endpoint} does not answer as an S3 server does ({str(error)[:120]}). Check "
                "that AWS_ENDPOINT_URL has the port of the S3 API, not of a web console."
                + self._proxy_advice()
            ) from None

    def _give_up(self, cause: NoAnswer, waited: str) -> StoreUnreachable:
        return StoreUnreachable(
            f"Cannot reach the store at {self.settings.endpoint}: {cause}. Gave up after {waited}. "
            "Check AWS_ENDPOINT_URL and that the server is up, then run again: finished work is "
            f"kept.{self._proxy_advice()}"
        )

    def _proxy_advice(self) -> str:
        proxy = self.settings.proxy
        if proxy is None:
            return ""
        return (
            f" Requests go through the proxy {proxy.netloc}. To go round it, add the store's host "
            "to NO_PROXY."
        )

    def _explain(self, error: S3Error, uri: str) -> Exception:
        endpoint = self.settings.endpoint
        code = error.code
        if code == "NoSuchKey":
            return FileNotFoundError(f"{uri} does not exist.")
        if code == "NoSuchUpload":
            return NoSuchUpload(
                f"The upload of {uri} was aborted, perhaps by `userfold forget` or `userfold gc`. "
                "Run again."
            )
        if code == "NoSuchBucket":
            return NoSuchBucket(
                f"There is no bucket {self.bucket!r} at {endpoint}. Create it or correct the URI."
            )
        if code in _REFUSED_CREDENTIALS:
            return AccessDenied(
                f"{endpoint} refused access to {uri} ({code}). Check "
                f"{self.settings.credentials_source} and the account's rights."
            )
        if code in _REFUSED_TOKEN:
            return InputError(f"{endpoint} refused the token ({code}). Renew AWS_SESSION_TOKEN.")
        if code in _WRONG_REGION:
            return InputError(
                f"{endpoint} refused the region {self.settings.region!r} ({error.message}). Set "
                "AWS_REGION to the bucket's region."
            )
        if error.response.status == 507:
            return Failure(
                f"The disk of {endpoint} is full. Make room, perhaps with `userfold gc`, and run "
                "again."
            )
        return Failure(f"{endpoint} refused a request for {uri}: {code}: {error.message}")


class AccessDenied(InputError):
    """The server refuses the credentials, or the account lacks a right."""


class NoSuchBucket(InputError):
    """The store's bucket does not exist."""


class NoSuchUpload(Failure):
    """A multipart upload has been completed or aborted."""
