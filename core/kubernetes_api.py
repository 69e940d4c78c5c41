"""Connects to the Kubernetes API, from inside a pod or through a kubeconfig."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import urllib3
from kubernetes import client, config

from .errors import Failure, InputError, network_cause

REQUEST_TIMEOUT: dict[str, Any] = {"_request_timeout": 15}
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def _in_pod() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST") and not os.environ.get("KUBECONFIG"))


def connect(context: str | None = None) -> client.ApiClient:
    settings = client.Configuration()
    settings.retries = 1
    try:
        if _in_pod():
            config.load_incluster_config(settings)
        else:
            config.load_kube_config(os.environ.get("KUBECONFIG"), context, settings)
    except config.ConfigException as error:
        raise InputError(f"Cannot find a cluster: {error} Set KUBECONFIG.") from None
    return client.ApiClient(settings)


def _own_namespace() -> str:
    """Returns the namespace of this pod, or else of the kubeconfig's current context."""
    if _in_pod():
        return _POD_NAMESPACE.read_text().strip()
    _, active = config.list_kube_config_contexts(os.environ.get("KUBECONFIG"))
    return active["context"].get("namespace", "default")


def pod_owner_references() -> list[dict[str, str]]:
    """Returns this pod's owners, or nothing outside a pod or without permission to read it."""
    try:
        pods = client.CoreV1Api(connect())
        pod: Any = pods.read_namespaced_pod(
            os.environ.get("HOSTNAME", "-"), _own_namespace(), **REQUEST_TIMEOUT
        )
    except (client.ApiException, urllib3.exceptions.HTTPError):
        return []
    return [
        {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": owner.uid}
        for owner in pod.metadata.owner_references or []
    ]


def unreachable(host: str, error: urllib3.exceptions.HTTPError) -> Failure:
    """Returns the error to raise when the API server does not answer."""
    return Failure(
        f"Cannot reach Kubernetes at {host}: {network_cause(error)}. Check your kubeconfig and "
        "its context, for example with `kubectl get pods`."
    )


def read_or_none(read: Callable[..., Any], *names: str) -> Any:
    """Calls one of the client's `read_` methods, and returns None if there is no such object."""
    try:
        return read(*names, **REQUEST_TIMEOUT)
    except client.ApiException as error:
        if error.status != 404:
            raise
        return None


class UnknownField(InputError):
    """The cluster's definition of a custom object lacks a field that we set."""


class ResourceKind(NamedTuple):
    """Identifies a kind of custom resource."""

    group: str
    version: str
    plural: str
    role: str  # the folder of manifests/ that grants access to it


class CustomObjects:
    """Reads and changes the custom objects of one kind in one namespace."""

    def __init__(self, kind: ResourceKind, namespace: str | None = None) -> None:
        self._kind = kind
        self._api = client.CustomObjectsApi(connect())
        self.namespace = namespace or _own_namespace()
        self._collection = (kind.group, kind.version, self.namespace, kind.plural)

    @contextmanager
    def _translating_errors(self, *ignored_statuses: int) -> Iterator[None]:
        """Turns the client's exceptions into errors that say what to do."""
        objects = f"{self._kind.plural} in {self.namespace}"
        try:
            yield
        except client.ApiException as error:
            if error.status in ignored_statuses:
                return
            if error.status == 403:
                raise InputError(
                    f"This account may not use {objects}. Apply {self._kind.role}, and run as the "
                    "service account that it names."
                ) from None
            if error.status == 404:
                raise InputError(
                    f"The cluster does not offer {objects}. Install {self._kind.group}."
                ) from None
            if error.status == 400 and "unknown field" in str(error.body):
                raise UnknownField(json.loads(error.body or "{}").get("message")) from None
            raise Failure(f"Kubernetes refused a change to {objects}: {error.body}") from None
        except urllib3.exceptions.HTTPError as error:
            raise unreachable(self._api.api_client.configuration.host, error) from None

    def get(self, name: str) -> dict[str, Any] | None:
        with self._translating_errors(404):
            return self._api.get_namespaced_custom_object(
                *self._collection, name, **REQUEST_TIMEOUT
            )

    def patch(self, name: str, change: dict[str, Any]) -> None:
        with self._translating_errors():
            self._api.patch_namespaced_custom_object(
                *self._collection, name, change, **REQUEST_TIMEOUT
            )

    def create(self, manifest: dict[str, Any]) -> None:
        with self._translating_errors(409):  # an earlier attempt's request may land late
            # By default, Kubernetes silently drops the fields that it does not know.
            self._api.create_namespaced_custom_object(
                *self._collection, manifest, field_validation="Strict", **REQUEST_TIMEOUT
            )

    def delete(self, name: str) -> None:
        with self._translating_errors(404):
            self._api.delete_namespaced_custom_object(*self._collection, name, **REQUEST_TIMEOUT)
