"""Writes the RayJob, and reads its status."""

import shlex
from typing import Any

from ...core.images import CONTAINER_SECURITY
from ...core.kubernetes_api import ResourceKind
from ...core.runs.cluster_job import ClusterJob, JobKind, JobState
from ...core.runs.ray_cluster import CLUSTER_CONFIG_FILE, EMPTY_CLUSTER_CONFIG, NO_USAGE_REPORTS
from ...core.runs.steps import memory_setting
from ...core.spec.cluster import Cluster
from ...core.spec.pods import PodSettings, deadline_seconds, job_pod, pod_settings

#: The network policy selects by the first. The head's service selects by KubeRay's own values of
#: the second and of `app.kubernetes.io/name`, so `cluster.pod_labels` must not change them.
_LABELS = {"userfold/job": "ray", "app.kubernetes.io/created-by": "kuberay-operator"}
#: Before 1.6, KubeRay's own probes would call wget, which the image lacks.
_HEALTH_CHECK = {"httpGet": {"path": "/api/healthz", "port": 52365}, "timeoutSeconds": 5}
_HOME = "/tmp"  # as in docker/Dockerfile: no other folder can be written to
_CONFIG_ANNOTATION = "userfold/ray-config"
_CONFIG_VOLUME = "userfold-ray-config"


def _read_state(status: dict[str, Any]) -> JobState:
    phase = status.get("jobDeploymentStatus", "")
    cluster_status = status.get("rayClusterStatus", {})
    text = phase
    if desired := cluster_status.get("desiredWorkerReplicas"):
        text += f", {cluster_status.get('readyWorkerReplicas', 0)} of {desired} workers ready"
    failure = None
    if phase in ("Failed", "ValidationFailed"):
        failure = status.get("message") or status.get("reason", "")
        if status.get("reason") == "AppFailed":  # other failures are reported by the step itself
            failure += f"\nIf its head ran out of memory, raise {memory_setting('ray')}."
    return JobState(text, phase == "Running", phase == "Complete", failure)


RAY_JOB = JobKind(
    name="RayJob",
    resource=ResourceKind("ray.io", "v1", "rayjobs", "manifests/components/ray"),
    controller="KubeRay",
    too_old="This KubeRay is too old: its RayJob has no `authOptions`, so whoever reaches Ray's "
    "ports could run code with the store's keys. Upgrade to KubeRay 1.5.1 or newer, or set "
    "cluster.data_pods: 1.",
    read_state=_read_state,
)


def manifest(
    job: ClusterJob, cluster: Cluster, ray_version: str, database_variables: list[str]
) -> dict[str, Any]:
    """Returns the RayJob, whose pods each get the settings of the step's own pod."""
    settings = pod_settings(cluster, "step").with_variables(NO_USAGE_REPORTS)
    head = {
        # Its memory is for the step and for Ray's own servers, so no task runs there.
        "rayStartParams": {"num-cpus": "0", "disable-usage-stats": "true"},
        "template": _head_pod(cluster, settings.with_secret_keys(database_variables)),
    }
    workers = {
        "groupName": "workers",
        **dict.fromkeys(["replicas", "minReplicas", "maxReplicas"], cluster.data_pods),
        "rayStartParams": {},
        "template": _pod(cluster, settings, automountServiceAccountToken=False),
    }
    command = ["python3", "-m", "userfold.components.ray_job.driver"]
    spec = {
        "entrypoint": shlex.join([*command, job.run.store.root, job.folder]),  # a shell runs it
        "submissionMode": "HTTPMode",  # which needs no further pod
        "shutdownAfterJobFinishes": True,
        "rayClusterSpec": {
            "rayVersion": ray_version,
            "authOptions": {"mode": "token"},
            "headGroupSpec": head,
            "workerGroupSpecs": [workers],
        },
    }
    if deadline := deadline_seconds(cluster, job.key):
        spec["activeDeadlineSeconds"] = deadline
    return job.manifest(cluster, spec)


def _head_pod(cluster: Cluster, settings: PodSettings) -> dict[str, Any]:
    """Its home gets the file that keeps Ray from asking metadata servers, from an annotation."""
    pod = _pod(cluster, settings.with_variables({"HOME": _HOME}))
    pod["metadata"]["annotations"][_CONFIG_ANNOTATION] = EMPTY_CLUSTER_CONFIG
    field = {"fieldPath": f"metadata.annotations['{_CONFIG_ANNOTATION}']"}
    items = [{"path": CLUSTER_CONFIG_FILE, "fieldRef": field}]
    pod["spec"]["volumes"].append({"name": _CONFIG_VOLUME, "downwardAPI": {"items": items}})
    mount = {"mountPath": f"{_HOME}/{CLUSTER_CONFIG_FILE}", "subPath": CLUSTER_CONFIG_FILE}
    pod["spec"]["containers"][0]["volumeMounts"].append({"name": _CONFIG_VOLUME, **mount})
    return pod


def _pod(cluster: Cluster, settings: PodSettings, **fields: Any) -> dict[str, Any]:
    """KubeRay adds the command, the token and a /dev/shm in memory."""
    container = {
        "name": "ray",
        "image": cluster.step_image,
        "env": settings.container_env(),
        "resources": settings.container_resources(),
        "volumeMounts": settings.container_mounts(),
        "securityContext": CONTAINER_SECURITY,
        "readinessProbe": _HEALTH_CHECK | {"periodSeconds": 5, "failureThreshold": 10},
        "livenessProbe": _HEALTH_CHECK | {"periodSeconds": 5, "failureThreshold": 120},
    }
    return job_pod(cluster, settings, _LABELS, containers=[container], **fields)
