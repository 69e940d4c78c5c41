"""What a step's pod gets from the `cluster` section, on Kubeflow, on Argo and in a job."""

import math
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple

from ..images import POD_SECURITY
from .cluster import CA_BUNDLE, Cluster
from .durations import parse_duration
from .operations import NOTIFY_URL, NOTIFY_URL_FILE
from .section import parse_size

#: `light` is for a pod that only looks things up, or watches a TrainJob. `closing` is a light pod
#: that also sends notifications.
PodKind = Literal["train", "step", "light", "closing"]

#: A pod with this variable ends its step after that time.
TIME_LIMIT_VARIABLE = "USERFOLD_TIME_LIMIT"
#: A pod with this variable hands its step to a RayJob, unless there is nothing to compute.
#: The value lists, in JSON, the keys of the secret that the job needs for databases.
RAY_JOB_VARIABLE = "USERFOLD_RAY_JOB"
#: Kubernetes counts from before the image is pulled, and a step needs time to stop by itself.
_DEADLINE_GRACE_SECONDS = 600
#: The exit task waits for the store, and must still notify afterwards.
_SHORTEST_CLOSING_SECONDS = 1800
_SECRET_FOLDER = "/etc/userfold/store"
_SECRET_VOLUME = "userfold-secret"
_DEFAULT_CPU_LIMIT = "2"
_DEFAULT_CPU_REQUESTS = {"train": "500m", "step": "250m", "light": "100m", "closing": "100m"}
_LIGHT_MEMORY_REQUEST = "512Mi"


class ScratchVolume(NamedTuple):
    """An emptyDir volume."""

    name: str
    path: str
    medium: str | None = None
    size_limit: str | None = None


class PodSettings(NamedTuple):
    requests: dict[str, str]
    limits: dict[str, str]
    secret: str
    secret_variables: dict[str, str]  # the variable that each key of the secret becomes
    secret_folder: str | None  # where the secret is mounted, if it has a file that is needed
    variables: dict[str, str]
    scratch_volumes: list[ScratchVolume]

    def with_gpus(self, resource: str, count: str) -> "PodSettings":
        return self._replace(limits=self.limits | {resource: count})

    def with_variables(self, variables: dict[str, str]) -> "PodSettings":
        return self._replace(variables=self.variables | variables)

    def with_secret_keys(self, keys: list[str]) -> "PodSettings":
        return self._replace(secret_variables=self.secret_variables | {key: key for key in keys})

    def container_resources(self) -> dict[str, dict[str, str]]:
        return {"requests": self.requests, "limits": self.limits}

    def container_env(self) -> list[dict[str, Any]]:
        env: list[dict[str, Any]] = []
        for key, name in self.secret_variables.items():
            source = {"secretKeyRef": {"name": self.secret, "key": key}}
            env.append({"name": name, "valueFrom": source})
        return env + [{"name": name, "value": value} for name, value in self.variables.items()]

    def container_mounts(self) -> list[dict[str, str]]:
        mounts = [
            {"name": volume.name, "mountPath": volume.path} for volume in self.scratch_volumes
        ]
        if self.secret_folder:
            mounts.append({"name": _SECRET_VOLUME, "mountPath": self.secret_folder})
        return mounts

    def pod_volumes(self) -> list[dict[str, Any]]:
        volumes: list[dict[str, Any]] = []
        for volume in self.scratch_volumes:
            options = {"medium": volume.medium, "sizeLimit": volume.size_limit}
            empty_dir = {key: value for key, value in options.items() if value}
            volumes.append({"name": volume.name, "emptyDir": empty_dir})
        if self.secret_folder:
            # The files that variables name, and not the rest of the secret.
            paths = map(PurePosixPath, self.variables.values())
            keys = [path.name for path in paths if str(path.parent) == self.secret_folder]
            items = [{"key": key, "path": key} for key in keys]
            secret = {"secretName": self.secret, "items": items, "optional": True}
            volumes.append({"name": _SECRET_VOLUME, "secret": secret})
        return volumes


def pod_settings(cluster: Cluster, kind: PodKind) -> PodSettings:
    """Returns a pod's settings, without its GPUs."""
    cpu = cluster.cpu if kind == "train" else cluster.step_cpu
    memory = cluster.memory if kind == "train" else cluster.step_memory
    limits = {"cpu": cpu or _DEFAULT_CPU_LIMIT, "memory": memory}
    requests = {"cpu": cpu or _DEFAULT_CPU_REQUESTS[kind], "memory": memory}
    if kind in ("light", "closing"):
        requests["cpu"] = min(_DEFAULT_CPU_REQUESTS[kind], limits["cpu"], key=_parse_cores)
        requests["memory"] = min(_LIGHT_MEMORY_REQUEST, memory, key=parse_size)
    scratch_volumes = [ScratchVolume("userfold-tmp", "/tmp")]
    if kind == "train":  # torch's processes exchange tensors through it
        shared = ScratchVolume("userfold-shm", "/dev/shm", "Memory", cluster.shared_memory)
        scratch_volumes.append(shared)
    # Libraries read certificates only from a file, so that key is mounted.
    keys = cluster.used_secret_keys()
    variables = {CA_BUNDLE: f"{_SECRET_FOLDER}/{CA_BUNDLE}"} if CA_BUNDLE in keys else {}
    # The secret may lack this key, and a pod that takes it as a variable would then not start.
    if kind == "closing" and keys:
        variables[NOTIFY_URL_FILE] = f"{_SECRET_FOLDER}/{NOTIFY_URL}"
    return PodSettings(
        requests=requests,
        limits=limits,
        secret=cluster.secret,
        secret_variables={key: key for key in keys if key != CA_BUNDLE},
        secret_folder=_SECRET_FOLDER if variables else None,
        variables=variables,
        scratch_volumes=scratch_volumes,
    )


def deadline_seconds(cluster: Cluster, step: str) -> int | None:
    """Returns when Kubernetes kills a pod whose step has not kept to its time limit."""
    limit = cluster.time_limit_of(step)
    if limit is None:
        return None
    seconds = math.ceil(parse_duration(limit)) + _DEADLINE_GRACE_SECONDS
    return max(seconds, _SHORTEST_CLOSING_SECONDS) if step == "conclude" else seconds


def job_pod(
    cluster: Cluster, settings: PodSettings, labels: dict[str, str], **fields: Any
) -> dict[str, Any]:
    """Returns the template of a pod of a TrainJob or a RayJob. `fields` go into its `spec`."""
    # Istio's sidecar would outlive the work, and come between the job's pods. Its label takes
    # precedence, and older versions know only the annotation.
    no_sidecar = {"sidecar.istio.io/inject": "false"}
    return {
        "metadata": cluster.pod_metadata(labels | no_sidecar, dict(no_sidecar)),
        "spec": {
            "serviceAccountName": cluster.service_account or "userfold",
            "securityContext": POD_SECURITY,
            "volumes": settings.pod_volumes(),
            **cluster.pull_secrets(),
            **fields,
        },
    }


def _parse_cores(amount: str) -> float:
    return int(amount[:-1]) / 1000 if amount.endswith("m") else float(amount)
