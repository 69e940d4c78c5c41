"""Signing in, and what all requests share: time limits, paging and plain errors."""

import io
import json
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

import kfp
import urllib3
from kfp.client.set_volume_credentials import ServiceAccountTokenVolumeCredentials
from kfp_server_api import ApiException

from ...core.errors import Failure, InputError, network_cause

_IN_CLUSTER = "http://ml-pipeline.kubeflow.svc.cluster.local:8888"
_TOKEN_FILE = "/var/run/secrets/kubeflow/pipelines/token"
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_SECONDS = (10, 120)  # to connect, and to answer
_MOST_PAGES = 10_000
_SIGN_IN = "Set USERFOLD_TOKEN or USERFOLD_COOKIE; a session cookie expires after a while."


class Refused(Failure):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status
        self.exit_status = 2 if status in (400, 401, 403) else 1


class _Client(kfp.Client):
    """Without the stock client's 25 s of retries on a 401, or a namespace from a saved file."""

    def get_kfp_healthz(self, sleep_duration: int = 0) -> Any:
        return SimpleNamespace(multi_user=False)  # only the constructor asks; see `health`

    def get_user_namespace(self) -> None:
        return None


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
            self._client = _Client(
                host=self.host,
                existing_token=os.environ.get("USERFOLD_TOKEN", "").strip() or None,
                cookies=cookie or None,
                credentials=ServiceAccountTokenVolumeCredentials(token_file) if in_pod else None,
                ssl_ca_cert=ca_file and str(ca_file),
            )
        # The client offers no time limit, and would wait forever.
        api = self._client._healthz_api.api_client
        send = api.request
        api.request = lambda *parts, **more: send(*parts, **more | {"_request_timeout": _SECONDS})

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
            # Raw, because the generated model leaves out the version.
            reply = client._healthz_api.healthz_service_get_healthz(_preload_content=False)
        try:
            return json.loads(reply.data)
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
                reply = client._healthz_api.api_client.call_api(
                    path,
                    "GET",
                    query_params=query,
                    auth_settings=["Bearer"],
                    _preload_content=False,
                    _return_http_data_only=True,
                )
                return reply.data.decode(errors="replace")
        except Refused:
            return None


def _message(body: str | bytes | None) -> str:
    try:
        reply = json.loads(body or "")
        return str(reply.get("message") or reply.get("error_message") or "")[:500]
    except (ValueError, AttributeError):
        return ""
