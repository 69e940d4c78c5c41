"""Whether nodes and quotas have room for the steps."""

from decimal import Decimal
from typing import Any

from kubernetes.utils import parse_quantity

from ...core.errors import first_few
from ...core.spec.cluster import Cluster
from ...core.spec.pods import pod_settings
from .finding import Finding


def train_needs(cluster: Cluster) -> dict[str, str]:
    gpus = {cluster.gpu_resource: str(cluster.gpus)} if cluster.gpus else {}
    return gpus | pod_settings(cluster, "train").requests


def step_needs(cluster: Cluster) -> dict[str, str]:
    return pod_settings(cluster, "step").requests


def check_nodes(nodes: list[Any], cluster: Cluster, is_train: bool) -> Finding:
    needs = train_needs(cluster) if is_train else step_needs(cluster)
    selector, tolerations = cluster.placement(cluster.gpus if is_train else 0)
    obstacles = {
        node.metadata.name: _obstacles(node, needs, selector, tolerations) for node in nodes
    }
    if fitting := [name for name, found in obstacles.items() if not found]:
        return Finding("ok", f"can run on {first_few(fitting, 3)}")

    def distance(node: Any) -> tuple[bool, int]:
        lacks_gpus = cluster.gpu_resource not in (node.status.allocatable or {})
        return lacks_gpus and cluster.gpu_resource in needs, len(obstacles[node.metadata.name])

    if not nodes:
        return Finding("problem", "The cluster has no nodes. Add one.")
    closest = min(nodes, key=distance).metadata.name
    return Finding(
        "problem",
        f"No node fits, so the pod would wait forever unless an autoscaler adds one. The closest "
        f"is {closest}, which {'; '.join(obstacles[closest])}.",
    )


def _obstacles(
    node: Any, needs: dict[str, str], selector: dict[str, str], tolerations: list[dict[str, Any]]
) -> list[str]:
    found = []
    ready = any(c.type == "Ready" and c.status == "True" for c in node.status.conditions or [])
    if not ready or node.spec.unschedulable:
        found.append("is not ready, or is cordoned")
    for resource, amount in needs.items():
        offered = (node.status.allocatable or {}).get(resource, "0")
        if parse_quantity(offered) < parse_quantity(amount):
            fix = "ask for less in the spec's `cluster`"
            if resource not in ("cpu", "memory"):
                fix = "install the device plugin, or set cluster.gpu_resource or cluster.gpus"
            found.append(f"has {offered} of {resource} where {amount} is needed ({fix})")
    for label, value in selector.items():
        if (node.metadata.labels or {}).get(label) != value:
            found.append(f"lacks the label {label}={value} (see cluster.node_selector)")
    for taint in node.spec.taints or []:
        if taint.effect != "PreferNoSchedule" and not any(_bears(t, taint) for t in tolerations):
            written = f"{taint.key}={taint.value or ''}:{taint.effect}"
            found.append(f"has the taint {written} (cluster.tolerations frees the train step)")
    return found


def _bears(toleration: dict[str, Any], taint: Any) -> bool:
    return (
        toleration.get("key", taint.key) == taint.key
        and toleration.get("effect", taint.effect) == taint.effect
        and (toleration["operator"] == "Exists" or toleration.get("value") == taint.value)
    )


def check_quotas(quotas: list[Any], cluster: Cluster) -> Finding:
    for quota in quotas:
        used = (quota.status and quota.status.used) or {}
        for key, hard in (quota.spec.hard or {}).items():
            resource = key.removeprefix("requests.").removeprefix("limits.")
            pods = [train_needs(cluster), step_needs(cluster)]
            if key.startswith("limits."):
                pods += [
                    pod_settings(cluster, "train").limits,
                    pod_settings(cluster, "step").limits,
                ]
            asked = [({"pods": "1"} | needs).get(resource) for needs in pods]
            most = max(filter(None, asked), key=parse_quantity, default=None)
            left: Decimal = parse_quantity(hard) - parse_quantity(used.get(key, "0"))
            if most and left < parse_quantity(most):
                return Finding(
                    "problem",
                    f"{quota.metadata.name} allows {hard} of {key}, with {used.get(key, 0)} in "
                    f"use, and a step needs {most}. Raise it, or ask for less.",
                )
    return Finding("ok", "has room" if quotas else "none is set")
