"""Connects and signs in to Kubeflow, and handles paging and errors for all requests."""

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

_REQUEST_SECONDS = (10, 120)  # to connect, and to answer
_IN_CLUSTER_HOST = "http://ml-pipeline.kubeflow.svc.cluster.local:8888"
_TOKEN_FILE = "/var/run/secrets/kubeflow/pipelines/token"
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_MAX_PAGES = 10_000
NO_LINKS_HINT = (
    "For links to Kubeflow's UI, give its address in --ui-url or KF_PIPELINES_UI_ENDPOINT."
)
_SIGN_IN_HINT = "Set USERFOLD_TOKEN or USERFOLD_COOKIE, or renew the cookie if it has expired."


class _Client(kfp.Client):
    """The stock client, with a time limit on requests and no surprises in its constructor.

    It uses kfp's internals, so check it on a kfp upgrade.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # The stock client offers no time limit, and would wait forever.
        self._api_client: Any = self._healthz_api.api_client
        send = self._api_client.request

        def send_with_time_limit(*arguments: Any, **keywords: Any) -> Any:
            return send(*arguments, **keywords | {"_request_timeout": _REQUEST_SECONDS})

        self._api_client.request = send_with_time_limit

    def get_kfp_healthz(self, sleep_duration: int = 0) -> Any:
        """Only the constructor calls this, and the stock one retries a 401 for 25 s."""
        return SimpleNamespace(multi_user=False)

    def get_user_namespace(self) -> None:
        """The stock one would take a namespace from a file that an earlier program saved."""

    def get_text(self, path: str, query: dict[str, str] | None = None) -> str:
        """Returns the raw reply to a GET, for what the generated client leaves out."""
        reply = self._api_client.call_api(
            path,
            "GET",
            query_params=query,
            auth_settings=["Bearer"],
            _preload_content=False,
            _return_http_data_only=True,
        )
        return reply.data.decode(errors="replace")


class KubeflowError(Failure):
    """A request failed. `status` is the HTTP status, or 0 if the server was not reached."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status
        self.exit_status = 2 if status in (400, 401, 403) else 1


class Kubeflow:
    """A connection to one Kubeflow Pipelines server."""

    def __init__(
        self,
        host: str | None,
        namespace: str | None = None,
        ca_file: Path | None = None,
        ui_url: str | None = None,
    ) -> None:
        if not host and os.environ.get("KUBERNETES_SERVICE_HOST"):
            host = _IN_CLUSTER_HOST
        if not host or not host.startswith(("http://", "https://")):
            raise InputError(
                "Give Kubeflow's address in --host or KF_PIPELINES_ENDPOINT, such as "
                "https://kubeflow.example.com/pipeline or http://localhost:8080."
            )
        self.host = host.rstrip("/")
        self._ui_url = (ui_url or "").rstrip("/")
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
                ssl_ca_cert=str(ca_file) if ca_file else None,
            )

    @contextmanager
    def request(self, action: str) -> Iterator[Any]:
        """Yields the kfp client, hides what it prints, and turns its errors into KubeflowError.

        `action` completes the sentence "Kubeflow refused to ...".
        """
        try:
            with redirect_stdout(io.StringIO()):
                yield self._client
        except ApiException as error:
            status = error.status or 0
            fix = {401: _SIGN_IN_HINT, 403: f"Check --namespace. {_SIGN_IN_HINT}"}.get(status, "")
            detail = f"{status} {error.reason}: {_error_message(error.body)}".rstrip(":. ")
            raise KubeflowError(
                f"Kubeflow refused to {action} ({detail}). {fix}".strip(), status
            ) from None
        except urllib3.exceptions.HTTPError as error:
            cause = network_cause(error)
            untrusted = "CERTIFICATE" in cause
            fix = "For a private CA, give --ca-file." if untrusted else "Check --host."
            raise KubeflowError(f"Cannot reach {self.host}: {cause}. {fix}", 0) from None

    @cached_property
    def health(self) -> dict[str, Any]:
        """This is the health check's reply, which gives the server's version and user mode."""
        with self.request("answer") as client:
            reply = client.get_text("/apis/v2beta1/healthz")  # kfp's own call drops the version
        try:
            return json.loads(reply)
        except ValueError:
            raise InputError(
                f"{self.host} answered with a web page rather than the API. On a full Kubeflow, "
                "the address ends in /pipeline. If the page is a sign-in page, you need to sign "
                f"in. {_SIGN_IN_HINT}"
            ) from None

    @cached_property
    def namespace(self) -> str | None:
        """This is the user's namespace, or None on a single-user server, which has none."""
        if not self.health.get("multi_user"):
            return None
        if not self._namespace and not _NAMESPACE_FILE.exists():
            raise InputError("This Kubeflow is multi-user. Give your namespace with --namespace.")
        return self._namespace or _NAMESPACE_FILE.read_text().strip()

    def list_all(self, resource: str, **filters: Any) -> list[Any]:
        """Returns the items of all pages of a list, such as `pipelines` or `recurring_runs`."""
        items = []
        page_token = ""
        with self.request(f"list {resource.replace('_', ' ')}") as client:
            fetch_page = partial(getattr(client, f"list_{resource}"), page_size=100, **filters)
            for _ in range(_MAX_PAGES):
                page = fetch_page(page_token=page_token)
                items += getattr(page, resource) or []
                page_token = page.next_page_token
                if not page_token:
                    return items
        raise Failure(f"Kubeflow's list of {resource} does not end after {_MAX_PAGES:,} pages.")

    def find_or_create(
        self, find: Callable[[], Any], create: Callable[[], Any]
    ) -> tuple[Any, bool]:
        """Returns the object that `find` finds or else `create` makes, and whether it is new."""
        existing = find()
        if existing:
            return existing, False
        try:
            return create(), True
        except KubeflowError as error:
            if error.status == 409:  # someone else has just created it
                existing = find()
            if not existing:
                raise
            return existing, False

    @cached_property
    def ui_url(self) -> str | None:
        """This is the UI's address, or None if only the API service's is known."""
        if self._ui_url and self._ui_url != self.host:
            is_api_service = (urlsplit(self._ui_url).hostname or "").split(".")[0] == "ml-pipeline"
            return None if is_api_service else self._ui_url
        # A forwarded port may lead to either, so the address alone does not tell.
        front_page = self.read_text("/") or ""
        return self.host if "<html" in front_page.lower() else None

    def link(self, page: str) -> str | None:
        """Returns the URL of a page of Kubeflow's UI, if its address is known."""
        return self.ui_url and f"{self.ui_url}/#/{page}"

    def read_text(self, path: str, query: dict[str, str] | None = None) -> str | None:
        """Sends a GET that the generated client lacks. Returns the reply, or None on failure."""
        try:
            with self.request("answer") as client:
                return client.get_text(path, query)
        except KubeflowError:
            return None


def _error_message(body: str | bytes | None) -> str:
    try:
        reply = json.loads(body or "")
        return str(reply.get("message") or reply.get("error_message") or "")[:500]
    except (ValueError, AttributeError):
        return ""
