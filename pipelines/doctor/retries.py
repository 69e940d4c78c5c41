"""Which failed steps this cluster would retry."""

import yaml

from ...core.spec.cluster import Cluster
from .finding import Finding

_NEWEST_WITHOUT_POLICY = (2, 17)
_CHANGE = 'To retry those too, see "Retries" in docs/kubeflow.md.'


def check_retry_settings(cluster: Cluster, kubeflow: tuple[int, int] | None) -> Finding | None:
    """Returns what Kubeflow's version alone shows to be wrong."""
    if kubeflow is None:
        return None
    version = "Kubeflow Pipelines {}.{}".format(*kubeflow)
    if cluster.retry_policy and kubeflow <= _NEWEST_WITHOUT_POLICY:
        return Finding(
            "problem",
            f"{version} refuses a pipeline with cluster.retry_policy. Remove it, unless you "
            "compile with --target argo.",
        )
    if cluster.retries and kubeflow == (2, 5):
        return Finding(
            "warning",
            f"{version} does not apply cluster.retries to train, evaluate or export. Upgrade it, "
            "or choose Retry in the UI after a failure.",
        )
    return None


def check_argo_policy(cluster: Cluster, controller_settings: dict[str, str] | None) -> Finding:
    """`controller_settings` is the data of Argo's workflow-controller-configmap."""
    if not cluster.retries:
        return Finding("warning", "With cluster.retries: 0, a deleted pod fails the whole run.")
    if controller_settings is None:
        return Finding("unknown", "Argo's workflow-controller-configmap was not found.")
    policy = cluster.retry_policy or _default_policy(controller_settings)
    if policy == "Always":
        return Finding("ok", f"any failure is retried {cluster.retries} times")
    if policy == "OnFailure":
        return Finding(
            "warning",
            "Argo's policy is OnFailure: a step that exits with an error is retried, but a "
            f"deleted pod fails the run. {_CHANGE}",
        )
    retried = "a deleted pod" if policy == "OnError" else "only an error of Kubernetes itself"
    return Finding(
        "warning",
        f"Argo's policy is {policy}: {retried} is retried, but not a step that exits with an "
        f"error, runs out of memory or finds the store away as its pod starts or ends. {_CHANGE}",
    )


def _default_policy(controller_settings: dict[str, str]) -> str:
    # Argo takes its settings either as separate keys, or all together under `config`.
    together = yaml.safe_load(controller_settings.get("config", "")) or {}
    found = yaml.safe_load(controller_settings.get("workflowDefaults", ""))
    found = found or together.get("workflowDefaults")
    for key in ("spec", "templateDefaults", "retryStrategy", "retryPolicy"):
        found = (found or {}).get(key)
    return found or "OnFailure"  # Argo's own default
