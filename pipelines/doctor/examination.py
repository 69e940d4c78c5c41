"""Looks at the cluster, the store and Kubeflow, as far as we are allowed to."""

import base64
import os
import re
import uuid
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import urllib3
from kubernetes import client

from ...core.cluster_api import QUICKLY, connect
from ...core.errors import Failure
from ...core.locations import S3, SECRET_KEYS
from ...core.spec import Spec
from ...core.store.s3 import S3Store
from ...core.tables.files import search
from ..kubeflow.connection import Kubeflow
from .capacity import check_nodes, check_quotas
from .finding import Finding

_OLDEST_BACKEND = (2, 5)


class Examination:
    def __init__(
        self,
        spec: Spec,
        store: str,
        namespace: str | None,
        context: str | None,
        kubeflow: Kubeflow | None,
    ) -> None:
        self._spec, self._store, self._kubeflow = spec, store, kubeflow
        self._api = connect(context)
        self._core = client.CoreV1Api(self._api)
        self._namespace = namespace or "kubeflow"
        self._credentials: dict[str, str] = {}

    def findings(self) -> Iterator[tuple[str, Finding]]:
        cluster = self._spec.cluster
        checks: dict[str, Callable[[], Finding]] = {
            "namespace": self._check_namespace,
            "secret": self._check_secret,
            "account": self._check_account,
            "store": self._check_store,
            "train step": lambda: check_nodes(self._nodes, cluster, is_train=True),
            "other steps": lambda: check_nodes(self._nodes, cluster, is_train=False),
            "quota": lambda: check_quotas(
                self._core.list_namespaced_resource_quota(self._namespace, **QUICKLY).items,
                cluster,
            ),
            "Kubeflow": self._check_version,
        }
        for name, check in checks.items():
            yield name, self._attempt(check)

    def _attempt(self, check: Callable[[], Finding]) -> Finding:
        host = self._api.configuration.host
        try:
            return check()
        except client.ApiException as error:
            if error.status != 403:
                raise Failure(
                    f"{host} answered {error.status} {error.reason}. Try kubectl."
                ) from None
            return Finding("unknown", "You may not read this. See manifests/doctor-role.yaml.")
        except urllib3.exceptions.HTTPError:
            raise Failure(f"Cannot reach Kubernetes at {host}. Check --context.") from None
        except Failure as failure:
            return Finding("problem", str(failure))

    @cached_property
    def _nodes(self) -> list[Any]:
        return self._core.list_node(**QUICKLY).items

    def _check_namespace(self) -> Finding:
        if _unless_absent(self._core.read_namespace, self._namespace):
            return Finding("ok", self._namespace)
        return Finding("problem", f"There is no {self._namespace!r}. Give yours in --namespace.")

    def _check_secret(self) -> Finding:
        name = self._spec.cluster.secret
        secret = _unless_absent(self._core.read_namespaced_secret, name, self._namespace)
        data = (secret and secret.data) or {}
        if lacking := [key for key in SECRET_KEYS if not data.get(key)]:
            fault = f"{name} lacks {', '.join(lacking)}" if secret else f"There is no {name}"
            keys = " ".join(f"--from-literal={key}=..." for key in SECRET_KEYS)
            command = f"kubectl create secret generic {name} -n {self._namespace} {keys}"
            return Finding("problem", f"{fault}. Make it with: {command}")
        self._credentials = {key: base64.b64decode(data[key]).decode() for key in SECRET_KEYS}
        return Finding("ok", f"{name} has all keys")

    def _check_account(self) -> Finding:
        if not (name := self._spec.cluster.service_account):
            return Finding("ok", "Kubeflow's own is used; Argo alone needs that of manifests/")
        if _unless_absent(self._core.read_namespaced_service_account, name, self._namespace):
            return Finding("ok", name)
        return Finding("problem", f"There is no service account {name}. Apply manifests/.")

    def _check_store(self) -> Finding:
        data, places = self._spec.data.path, [self._store, *self._spec.locations().values()]
        if local := next((path for path in places if not path.startswith(S3)), None):
            return Finding("problem", f"Pods cannot see {local}. Use an s3:// URI.")
        if not self._credentials:
            return Finding("unknown", "It cannot be tried without the secret.")
        # The pods' own keys, at an address that works from here if one is given.
        from_here = {key: os.environ.get(key) for key in ("AWS_ENDPOINT_URL", "AWS_CA_BUNDLE")}
        environment = self._credentials | {key: value for key, value in from_here.items() if value}
        host = urlsplit(environment["AWS_ENDPOINT_URL"]).hostname or ""
        internal = re.fullmatch(
            rf"(?!localhost$)[\w-]+(\.({self._namespace}|kubeflow))?(\.svc.*)?", host
        )
        if (internal or ".svc" in host) and not os.environ.get("KUBERNETES_SERVICE_HOST"):
            fix = "Forward its port and set AWS_ENDPOINT_URL."
            return Finding("unknown", f"{host} is reachable only inside the cluster. {fix}")
        store, probe = S3Store(self._store, environment), f".doctor/{uuid.uuid4().hex}"
        store.write(f"{probe}/probe", b"")
        store.delete(probe)
        bucket, _, path = data.removeprefix(S3).partition("/")
        holder = S3Store(S3 + bucket, environment)
        if not holder.size(path) and not search(holder, path)[1]:
            return Finding(
                "problem", f"It is writable, but nothing is at {data}. Copy the data there."
            )
        return Finding("ok", f"{self._store} is writable, and the data is there")

    def _check_version(self) -> Finding:
        if self._kubeflow:
            tag = self._kubeflow.health.get("tag_name", "")
        else:
            read = client.AppsV1Api(self._api).read_namespaced_deployment
            server = _unless_absent(read, "ml-pipeline", "kubeflow")
            tag = server.spec.template.spec.containers[0].image.rpartition(":")[2] if server else ""
        if not (version := re.match(r"v?(\d+)\.(\d+)", tag)):
            return Finding("unknown", "Its version is not known. Try --host; on Argo, never mind.")
        if (int(version[1]), int(version[2])) < _OLDEST_BACKEND:
            return Finding("problem", f"Pipelines {tag} is too old. Upgrade to 2.5 or newer.")
        return Finding("ok", f"Pipelines {tag}")


def _unless_absent(read: Callable[..., Any], *names: str) -> Any:
    try:
        return read(*names, **QUICKLY)
    except client.ApiException as error:
        if error.status != 404:
            raise
        return None
