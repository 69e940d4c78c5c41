"""Reaching Kubernetes: from inside a pod, or through a kubeconfig."""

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


def own_namespace() -> str:
    if _in_pod():
        return _POD_NAMESPACE.read_text().strip()
    _, active = config.list_kube_config_contexts(os.environ.get("KUBECONFIG"))
    return active["context"].get("namespace", "default")


def pod_owner_references() -> list[dict[str, str]]:
    """What this pod belongs to. Empty outside a pod, or without the right to look."""
    try:
        pods = client.CoreV1Api(connect())
        pod: Any = pods.read_namespaced_pod(
            os.environ.get("HOSTNAME", "-"), own_namespace(), **REQUEST_TIMEOUT
        )
    except (client.ApiException, urllib3.exceptions.HTTPError):
        return []
    return [
        {"apiVersion": of.api_version, "kind": of.kind, "name": of.name, "uid": of.uid}
        for of in pod.metadata.owner_references or []
    ]


def unreachable(host: str, error: urllib3.exceptions.HTTPError) -> Failure:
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
    group: str
    version: str
    plural: str
    role: str  # the folder of manifests/ that grants what we need


class CustomObjects:
    """Custom objects of one kind, in one namespace."""

    def __init__(self, kind: ResourceKind, namespace: str | None = None) -> None:
        self._kind, self._api = kind, client.CustomObjectsApi(connect())
        self.namespace = namespace or own_namespace()
        self._where = (kind.group, kind.version, self.namespace, kind.plural)

    @contextmanager
    def _explained(self, *tolerated: int) -> Iterator[None]:
        what = f"{self._kind.plural} in {self.namespace}"
        try:
            yield
        except client.ApiException as error:
            if error.status in tolerated:
                return
            if error.status == 403:
                raise InputError(
                    f"This account may not use {what}. Apply {self._kind.role}, and run as the "
                    "service account that it names."
                ) from None
            if error.status == 404:
                raise InputError(f"There are no {what}. Install {self._kind.group}.") from None
            if error.status == 400 and "unknown field" in str(error.body):
                raise UnknownField(json.loads(error.body or "{}").get("message")) from None
            raise Failure(f"Kubernetes refused a change to {what}: {error.body}") from None
        except urllib3.exceptions.HTTPError as error:
            raise unreachable(self._api.api_client.configuration.host, error) from None

    def get(self, name: str) -> dict[str, Any] | None:
        with self._explained(404):
            return self._api.get_namespaced_custom_object(*self._where, name, **REQUEST_TIMEOUT)

    def patch(self, name: str, change: dict[str, Any]) -> None:
        with self._explained():
            self._api.patch_namespaced_custom_object(*self._where, name, change, **REQUEST_TIMEOUT)

    def create(self, manifest: dict[str, Any]) -> None:
        with self._explained(409):  # an earlier attempt's request may land late
            # By default, Kubernetes silently drops the fields that it does not know.
            self._api.create_namespaced_custom_object(
                *self._where, manifest, field_validation="Strict", **REQUEST_TIMEOUT
            )

    def delete(self, name: str) -> None:
        with self._explained(404):
            self._api.delete_namespaced_custom_object(*self._where, name, **REQUEST_TIMEOUT)
