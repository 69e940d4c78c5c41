"""Runs `doctor`'s checks on the cluster, the store and Kubeflow."""

import base64
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import urllib3
import yaml
from kubernetes import client

from ...core.errors import Failure
from ...core.kubernetes_api import REQUEST_TIMEOUT, connect, read_or_none, unreachable
from ...core.locations import S3
from ...core.spec import Spec
from ...core.spec.cluster import CA_BUNDLE
from ...core.store.s3 import S3Store
from ..kubeflow.client import Kubeflow
from . import Finding
from .cluster import (
    check_argo_policy,
    check_nodes,
    check_quotas,
    check_retry_settings,
)
from .jobs import check_kuberay, check_trainer
from .store import (
    check_access,
    check_conditional_writes,
    check_destination,
    check_secret,
    check_sources,
)

_OLDEST_BACKEND = (2, 5)
_PULL_SECRET_TYPES = ("kubernetes.io/dockerconfigjson", "kubernetes.io/dockercfg")


class Doctor:
    """Checks what one spec needs, as far as the user's permissions allow."""

    def __init__(
        self,
        spec: Spec,
        store: str,
        namespace: str | None,
        context: str | None,
        kubeflow: Kubeflow | None,
    ) -> None:
        self._spec = spec
        self._store = store
        self._kubeflow = kubeflow
        self._api = connect(context)
        self._core = client.CoreV1Api(self._api)
        self._namespace = namespace or "kubeflow"
        # Earlier checks set these for later ones.
        self._pod_environment: dict[str, str] | None = None
        self._store_answered = False
        self._version: tuple[int, int] | None = None

    def findings(self) -> Iterator[tuple[str, Finding]]:
        """Runs the checks in order, and yields each one's name and finding."""
        cluster = self._spec.cluster
        checks: dict[str, Callable[[], Finding]] = {
            "namespace": self._check_namespace,
            "secret": self._check_secret,
            "account": self._check_account,
            "store": self._check_store,
            "swaps": self._check_conditional_writes,
            "artifacts": self._check_launcher,
            "train step": lambda: check_nodes(self._nodes, cluster, is_train=True),
            "other steps": lambda: check_nodes(self._nodes, cluster, is_train=False),
            "quota": lambda: check_quotas(
                self._core.list_namespaced_resource_quota(self._namespace, **REQUEST_TIMEOUT).items,
                cluster,
            ),
            "Kubeflow": self._check_version,
            "retries": self._check_retries,
        }
        if self._spec.url_variables(with_destination=False):
            checks["sources"] = lambda: check_sources(
                self._spec, self._read_secret(cluster.secret) or {}, self._namespace
            )
        if self._spec.scoring.write:
            checks["delivery"] = self._check_destination
        if cluster.nodes > 1:
            checks["Trainer"] = lambda: check_trainer(self._api, cluster, self._namespace)
        if cluster.data_pods > 1:
            checks["KubeRay"] = lambda: check_kuberay(self._api, cluster, self._namespace)
        if cluster.image_pull_secrets:
            checks["pull secrets"] = self._check_pull_secrets
        for name, check in checks.items():
            yield name, self._run_check(check)

    def _run_check(self, check: Callable[[], Finding]) -> Finding:
        host = self._api.configuration.host
        try:
            return check()
        except client.ApiException as error:
            if error.status != 403:
                raise Failure(
                    f"{host} answered {error.status} {error.reason}. Check that kubectl works."
                ) from None
            return Finding("unknown", "You lack permission. See manifests/doctor-role.yaml.")
        except urllib3.exceptions.HTTPError as error:
            raise unreachable(host, error) from None
        except Failure as failure:
            return Finding("problem", str(failure))

    @cached_property
    def _nodes(self) -> list[Any]:
        return self._core.list_node(**REQUEST_TIMEOUT).items

    def _check_namespace(self) -> Finding:
        if read_or_none(self._core.read_namespace, self._namespace):
            return Finding("ok", self._namespace)
        return Finding(
            "problem", f"There is no namespace {self._namespace!r}. Give yours in --namespace."
        )

    def _read_secret(self, name: str) -> dict[str, str] | None:
        secret = read_or_none(self._core.read_namespaced_secret, name, self._namespace)
        if secret is None:
            return None
        encoded = secret.data or {}
        return {key: base64.b64decode(encoded[key]).decode(errors="replace") for key in encoded}

    def _check_secret(self) -> Finding:
        cluster = self._spec.cluster
        values = self._read_secret(cluster.secret)
        finding = check_secret(values, cluster, self._namespace)
        if finding.state != "problem":
            self._pod_environment = {key: (values or {})[key] for key in cluster.used_secret_keys()}
        return finding

    def _check_pull_secrets(self) -> Finding:
        names = self._spec.cluster.image_pull_secrets
        for name in names:
            secret = read_or_none(self._core.read_namespaced_secret, name, self._namespace)
            if secret is None or secret.type not in _PULL_SECRET_TYPES:
                return Finding(
                    "problem",
                    f"There is no secret {name} for a registry in {self._namespace}. Make it with "
                    "`kubectl create secret docker-registry`, or fix cluster.image_pull_secrets.",
                )
        return Finding("ok", ", ".join(names))

    def _check_account(self) -> Finding:
        name = self._spec.cluster.service_account
        if not name:
            return Finding(
                "ok", "Kubeflow's default is used. Argo alone needs the one in manifests/."
            )
        if read_or_none(self._core.read_namespaced_service_account, name, self._namespace):
            return Finding("ok", name)
        return Finding("problem", f"There is no service account {name}. Apply manifests/.")

    @contextmanager
    def _store_environment(self) -> Iterator[dict[str, str]]:
        """Yields the pods' store settings. A local AWS_ENDPOINT_URL replaces the pods' own."""
        environment = dict(self._pod_environment or {})
        with tempfile.TemporaryDirectory(prefix="userfold-") as folder:
            if CA_BUNDLE in environment:
                Path(folder, "ca.pem").write_text(environment[CA_BUNDLE])
                environment[CA_BUNDLE] = str(Path(folder, "ca.pem"))
            if endpoint := os.environ.get("AWS_ENDPOINT_URL"):
                environment["AWS_ENDPOINT_URL"] = endpoint
            if "AWS_ACCESS_KEY_ID" not in environment:
                environment = dict(os.environ) | environment
            yield environment

    def _check_destination(self) -> Finding:
        secret = self._read_secret(self._spec.cluster.secret) or {}
        if not self._store_answered:
            return check_destination(self._spec, secret, self._namespace, store=None)
        with self._store_environment() as environment:
            store = S3Store(self._store, environment)
            return check_destination(self._spec, secret, self._namespace, store)

    def _check_store(self) -> Finding:
        places = [self._store, *self._spec.locations().values()]
        local_paths = [path for path in places if not path.startswith(S3)]
        if local_paths:
            return Finding("problem", f"Pods cannot see {local_paths[0]}. Use an s3:// URI.")
        if self._pod_environment is None:
            return Finding("unknown", "The store cannot be tested without the secret.")
        with self._store_environment() as environment:
            finding = check_access(self._spec, self._store, environment, self._namespace)
        self._store_answered = finding.state != "unknown"
        return finding

    def _check_conditional_writes(self) -> Finding:
        if not self._store_answered:
            return Finding("unknown", "Conditional writes cannot be tested without the store.")
        with self._store_environment() as environment:
            return check_conditional_writes(self._store, environment)

    def _check_launcher(self) -> Finding:
        """Checks the separate credentials with which KFP's launcher stores artifacts."""
        read = self._core.read_namespaced_config_map
        launcher = read_or_none(read, "kfp-launcher", self._namespace)
        launcher_settings = launcher.data if launcher else None
        providers = yaml.safe_load((launcher_settings or {}).get("providers", "")) or {}
        for provider in ("minio", "s3"):
            settings = (providers.get(provider) or {}).get("default") or {}
            reference = (settings.get("credentials") or {}).get("secretRef")
            if not reference:
                continue
            name = reference.get("secretName", "")
            values = self._read_secret(name) or {}
            for key in (reference.get("accessKeyKey"), reference.get("secretKeyKey")):
                if not values.get(key):
                    return Finding(
                        "problem",
                        f"The ConfigMap kfp-launcher takes {key} from the secret {name}, which "
                        "does not have it, so every step would fail. Correct one of the two.",
                    )
        return Finding("ok", "No credentials that kfp-launcher refers to are missing.")

    @cached_property
    def _kubeflow_tag(self) -> str:
        if self._kubeflow:
            health = self._kubeflow.health  # of the API server, or of the UI's
            return health.get("tag_name") or health.get("apiServerTagName", "")
        read = client.AppsV1Api(self._api).read_namespaced_deployment
        server = read_or_none(read, "ml-pipeline", "kubeflow")
        return server.spec.template.spec.containers[0].image.rpartition(":")[2] if server else ""

    def _check_version(self) -> Finding:
        match = re.match(r"v?(\d+)\.(\d+)", self._kubeflow_tag)
        if not match:
            return Finding("unknown", "Its version is not known. Give --host, unless you use Argo.")
        self._version = (int(match[1]), int(match[2]))
        if self._version < _OLDEST_BACKEND:
            return Finding(
                "problem", f"Pipelines {self._kubeflow_tag} is too old. Upgrade to 2.5 or newer."
            )
        return Finding("ok", f"Pipelines {self._kubeflow_tag}")

    def _check_retries(self) -> Finding:
        cluster = self._spec.cluster
        read = self._core.read_namespaced_config_map
        if finding := check_retry_settings(cluster, self._version):
            return finding
        for namespace in ("kubeflow", "argo", self._namespace):
            if settings := read_or_none(read, "workflow-controller-configmap", namespace):
                return check_argo_policy(cluster, settings.data or {})
        return check_argo_policy(cluster, None)
