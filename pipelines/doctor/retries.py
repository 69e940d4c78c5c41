"""Checks which failed steps this cluster would retry."""

import yaml

from ...core.spec.cluster import Cluster
from .finding import Finding

_NEWEST_WITHOUT_POLICY = (2, 17)
_RETRY_HINT = 'To retry those too, see "Retries" in docs/clusters.md.'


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
