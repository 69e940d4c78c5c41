"""Signing in, and what all requests share: time limits, paging and plain errors."""

import io
import json
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import urllib3
from kfp.client.set_volume_credentials import ServiceAccountTokenVolumeCredentials
from kfp_server_api import ApiException

from ...core.errors import Failure, InputError, network_cause
from ..kfp_patches import Client

_IN_CLUSTER = "http://ml-pipeline.kubeflow.svc.cluster.local:8888"
_TOKEN_FILE = "/var/run/secrets/kubeflow/pipelines/token"
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_MOST_PAGES = 10_000
_SIGN_IN = "Set USERFOLD_TOKEN or USERFOLD_COOKIE; a session cookie expires after a while."


class Refused(Failure):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status
        self.exit_status = 2 if status in (400, 401, 403) else 1


class Kubeflow:
    def __init__(
        self,
        host: str | None,
        namespace: str | None = None,
        ca_file: Path | None = None,
        ui_url: str | None = None,
    ) -> None:
        host = host or (_IN_CLUSTER if os.environ.get("KUBERNETES_SERVICE_HOST") else "")
        if not host.startswith(("http://", "https://")):
            raise InputError(
                "Give Kubeflow's address in --host or KF_PIPELINES_ENDPOINT, such as "
                "https://kubeflow.example.com/pipeline or http://localhost:8080."
            )
        self.host = host.rstrip("/")
        self._ui_url = (ui_url or self.host).rstrip("/")
        self._namespace = namespace
        cookie = os.environ.get("USERFOLD_COOKIE", "").strip()
        if cookie and "=" not in cookie.rstrip("="):
            cookie = f"oauth2_proxy_kubeflow={cookie}"
        token_file = os.environ.get("KF_PIPELINES_SA_TOKEN_PATH", _TOKEN_FILE)
        in_pod = Path(token_file).is_file() and not cookie
        with warnings.catch_warnings(action="ignore"):
            self._client = Client(
                host=self.host,
                existing_token=os.environ.get("USERFOLD_TOKEN", "").strip() or None,
                cookies=cookie or None,
                credentials=ServiceAccountTokenVolumeCredentials(token_file) if in_pod else None,
                ssl_ca_cert=ca_file and str(ca_file),
            )

    @contextmanager
    def calling(self, action: str) -> Iterator[Any]:
        """The client, silenced, with its errors put plainly."""
        try:
            with redirect_stdout(io.StringIO()):
                yield self._client
        except ApiException as error:
            status = error.status or 0
            fix = {401: _SIGN_IN, 403: f"Check --namespace. {_SIGN_IN}"}.get(status, "")
            detail = f"{status} {error.reason}: {_message(error.body)}".rstrip(":. ")
            raise Refused(
                f"Kubeflow would not {action} ({detail}). {fix}".strip(), status
            ) from None
        except urllib3.exceptions.HTTPError as error:
            cause = network_cause(error)
            untrusted = "CERTIFICATE" in cause
            fix = "For a private CA, give --ca-file." if untrusted else "Check --host."
            raise Refused(f"Cannot reach {self.host}: {cause}. {fix}", 0) from None

    @cached_property
    def health(self) -> dict[str, Any]:
        with self.calling("answer") as client:
            reply = client.get_text("/apis/v2beta1/healthz")  # kfp's own call drops the version
        try:
            return json.loads(reply)
        except ValueError:
            raise InputError(
                f"{self.host} answered with a web page rather than the API. If it is a sign-in "
                f"page: {_SIGN_IN} On a full Kubeflow, the address ends in /pipeline."
            ) from None

    @cached_property
    def namespace(self) -> str | None:
        """None on a single-user server, which has no namespaces."""
        if not self.health.get("multi_user"):
            return None
        if not self._namespace and not _NAMESPACE_FILE.exists():
            raise InputError("This Kubeflow has several users. Give yours with --namespace.")
        return self._namespace or _NAMESPACE_FILE.read_text().strip()

    def every(self, what: str, **filters: Any) -> list[Any]:
        """All pages of a list, such as `pipelines` or `recurring_runs`."""
        found, token = [], ""
        with self.calling(f"list {what.replace('_', ' ')}") as client:
            fetch = partial(getattr(client, f"list_{what}"), page_size=100, **filters)
            for _ in range(_MOST_PAGES):
                page = fetch(page_token=token)
                found += getattr(page, what) or []
                if not (token := page.next_page_token):
                    return found
        raise Failure(f"Kubeflow's list of {what} does not end after {_MOST_PAGES:,} pages.")

    def find_or_create(
        self, find: Callable[[], Any], create: Callable[[], Any]
    ) -> tuple[Any, bool]:
        """The object, and whether we made it. A 409 means that someone else just did."""
        if found := find():
            return found, False
        try:
            return create(), True
        except Refused as refusal:
            if refusal.status == 409 and (found := find()):
                return found, False
            raise

    def link(self, page: str) -> str:
        return f"{self._ui_url}/#/{page}"

    @property
    def links_may_lack_a_ui(self) -> bool:
        """Whether links lead to the API server's own service or port, which has no pages."""
        address = urlsplit(self._ui_url)
        return address.port == 8888 or (address.hostname or "").split(".")[0] == "ml-pipeline"

    def read_text(self, path: str, query: dict[str, str] | None = None) -> str | None:
        """The reply to a GET outside the generated client, or None if it is refused."""
        try:
            with self.calling("answer") as client:
                return client.get_text(path, query)
        except Refused:
            return None


def _message(body: str | bytes | None) -> str:
    try:
        reply = json.loads(body or "")
        return str(reply.get("message") or reply.get("error_message") or "")[:500]
    except (ValueError, AttributeError):
        return ""
