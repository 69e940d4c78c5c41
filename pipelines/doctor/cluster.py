"""Checks the cluster's nodes, quotas and retry policy against a spec."""

from typing import Any

import yaml
from kubernetes.utils import parse_quantity

from ...core.errors import first_few
from ...core.spec.cluster import Cluster
from ...core.spec.pods import pod_settings
from . import Finding

_NEWEST_WITHOUT_POLICY = (2, 17)
_RETRY_HINT = 'To retry those too, see "Retries" in docs/clusters.md.'


def _train_requests(cluster: Cluster) -> dict[str, str]:
    gpus = {cluster.gpu_resource: str(cluster.gpus)} if cluster.gpus else {}
    return gpus | pod_settings(cluster, "train").requests


def _step_requests(cluster: Cluster) -> dict[str, str]:
    return pod_settings(cluster, "step").requests


def check_nodes(nodes: list[Any], cluster: Cluster, is_train: bool) -> Finding:
    """Checks that some node could run the train step, or else the other steps."""
    if not nodes:
        return Finding("problem", "The cluster has no nodes. Add one.")
    requests = _train_requests(cluster) if is_train else _step_requests(cluster)
    selector, tolerations = cluster.placement(cluster.gpus if is_train else 0)
    obstacles = {
        node.metadata.name: _obstacles(node, requests, selector, tolerations) for node in nodes
    }
    fitting = [name for name, reasons in obstacles.items() if not reasons]
    if fitting:
        return Finding("ok", f"It can run on {first_few(fitting, 3)}.")

    def distance(node: Any) -> tuple[bool, int]:
        """Ranks nodes with the needed GPUs first, and then by their number of obstacles."""
        has_gpus = cluster.gpu_resource in (node.status.allocatable or {})
        lacks_gpus = cluster.gpu_resource in requests and not has_gpus
        return lacks_gpus, len(obstacles[node.metadata.name])

    closest = min(nodes, key=distance).metadata.name
    return Finding(
        "problem",
        f"No node fits, so the pod would wait forever unless an autoscaler adds one. The closest "
        f"is {closest}, which {'; '.join(obstacles[closest])}.",
    )


def _obstacles(
    node: Any, requests: dict[str, str], selector: dict[str, str], tolerations: list[dict[str, Any]]
) -> list[str]:
    """Returns the reasons why a pod cannot run on a node, as phrases about the node."""
    reasons = []
    conditions = {condition.type: condition.status for condition in node.status.conditions or []}
    if conditions.get("Ready") != "True" or node.spec.unschedulable:
        reasons.append("is not ready, or is cordoned")
    for resource, amount in requests.items():
        allocatable = (node.status.allocatable or {}).get(resource, "0")
        if parse_quantity(allocatable) < parse_quantity(amount):
            fix = "ask for less in the spec's `cluster`"
            if resource not in ("cpu", "memory"):
                fix = "install the device plugin, or set cluster.gpu_resource or cluster.gpus"
            reasons.append(f"has {allocatable} of {resource} where {amount} is needed ({fix})")
    for label, value in selector.items():
        if (node.metadata.labels or {}).get(label) != value:
            reasons.append(f"lacks the label {label}={value} (see cluster.node_selector)")
    for taint in node.spec.taints or []:
        is_tolerated = any(_tolerates(toleration, taint) for toleration in tolerations)
        if taint.effect != "PreferNoSchedule" and not is_tolerated:
            taint_text = f"{taint.key}={taint.value or ''}:{taint.effect}"
            reasons.append(f"has the taint {taint_text} (for train, add it to cluster.tolerations)")
    return reasons


def _tolerates(toleration: dict[str, Any], taint: Any) -> bool:
    return (
        toleration.get("key", taint.key) == taint.key
        and toleration.get("effect", taint.effect) == taint.effect
        and (toleration["operator"] == "Exists" or toleration.get("value") == taint.value)
    )


def check_quotas(quotas: list[Any], cluster: Cluster) -> Finding:
    """Checks that what is left of each resource quota is enough for the largest step."""
    if not quotas:
        return Finding("ok", "The namespace has no quota.")
    for quota in quotas:
        usage = quota.status.used if quota.status else None
        for key, allowed in (quota.spec.hard or {}).items():
            used = (usage or {}).get(key, "0")
            needed = _largest_need(cluster, key)
            if needed and parse_quantity(allowed) - parse_quantity(used) < parse_quantity(needed):
                return Finding(
                    "problem",
                    f"The quota {quota.metadata.name} allows {allowed} of {key}, with {used} in "
                    f"use, and a step needs {needed}. Raise the quota, or ask for less.",
                )
    return Finding("ok", "The quota has room for each step.")


def _largest_need(cluster: Cluster, quota_key: str) -> str | None:
    """Returns the most that any one step counts towards a key such as `requests.cpu`."""
    resource = quota_key.removeprefix("requests.").removeprefix("limits.")
    # A RayJob's workers and head run beside the step's own pod.
    step_pods = cluster.data_pods + 2 if cluster.data_pods > 1 else 1
    if resource == "pods":
        return str(step_pods)
    train, step = _train_requests(cluster), _step_requests(cluster)
    if quota_key.startswith("limits."):
        train |= pod_settings(cluster, "train").limits
        step = pod_settings(cluster, "step").limits
    amounts = [pod[resource] for pod in (train, step) if resource in pod]
    if step_pods > 1 and resource in step:
        total = parse_quantity(step[resource]) * step_pods
        amounts.append(f"{total / 2**20:.0f}Mi" if resource == "memory" else f"{total:f}")
    return max(amounts, key=parse_quantity, default=None)


def check_retry_settings(
    cluster: Cluster, kubeflow_version: tuple[int, int] | None
) -> Finding | None:
    """Returns a finding if this version of Kubeflow refuses or ignores a retry setting."""
    if kubeflow_version is None:
        return None
    product = "Kubeflow Pipelines {}.{}".format(*kubeflow_version)
    if cluster.retry_policy and kubeflow_version <= _NEWEST_WITHOUT_POLICY:
        return Finding(
            "problem",
            f"{product} refuses a pipeline with cluster.retry_policy. Remove it, unless you "
            "compile with --target argo.",
        )
    # 2.5 drops the retries of tasks inside an exit handler's block, where all our steps are.
    if cluster.retries and kubeflow_version == (2, 5):
        return Finding(
            "warning",
            f"{product} does not apply cluster.retries to any step. Upgrade it, "
            "or choose Retry in the UI after a failure.",
        )
    return None


def check_argo_policy(cluster: Cluster, controller_settings: dict[str, str] | None) -> Finding:
    """Checks Argo's retry policy, given the data of its workflow-controller-configmap."""
    if not cluster.retries:
        return Finding("warning", "With cluster.retries: 0, a deleted pod fails the whole run.")
    if controller_settings is None:
        return Finding("unknown", "Argo's workflow-controller-configmap was not found.")
    policy = cluster.retry_policy or _default_policy(controller_settings)
    if policy == "Always":
        return Finding("ok", f"Any failure is retried {cluster.retries} times.")
    if policy == "OnFailure":
        return Finding(
            "warning",
            "Argo's policy is OnFailure: a step that exits with an error is retried, but a "
            f"deleted pod fails the run. {_RETRY_HINT}",
        )
    retried = "a deleted pod" if policy == "OnError" else "only an error of Kubernetes itself"
    return Finding(
        "warning",
        f"Argo's policy is {policy}: {retried} is retried, but not a step that exits with an "
        f"error, runs out of memory or cannot reach the store as its pod starts or ends. "
        f"{_RETRY_HINT}",
    )


def _default_policy(controller_settings: dict[str, str]) -> str:
    # Argo takes its settings either as separate keys, or all together under `config`.
    config = yaml.safe_load(controller_settings.get("config", "")) or {}
    defaults = yaml.safe_load(controller_settings.get("workflowDefaults", ""))
    setting = defaults or config.get("workflowDefaults")
    for key in ("spec", "templateDefaults", "retryStrategy", "retryPolicy"):
        setting = (setting or {}).get(key)
    return setting or "OnFailure"  # Argo's own default
