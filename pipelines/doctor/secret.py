"""Whether the store's secret gives the pods what they need."""

from ...core.spec.cluster import CA_BUNDLE, Cluster
from .finding import Finding


def check_secret(values: dict[str, str] | None, cluster: Cluster, namespace: str) -> Finding:
    """`values` is the secret's content, or None if there is no such secret."""
    name, used = cluster.secret, cluster.used_secret_keys()
    if lacking := [key for key in used if not (values or {}).get(key)]:
        fault = f"There is no {name}" if values is None else f"{name} lacks {', '.join(lacking)}"
        keys = " ".join(f"--from-literal={key}=..." for key in used if key != CA_BUNDLE)
        if CA_BUNDLE in used:
            keys += f" --from-file={CA_BUNDLE}=ca.pem"
        return Finding(
            "problem",
            f"{fault}. List only its keys in cluster.secret_keys, or make it with: kubectl create "
            f"secret generic {name} -n {namespace} {keys}",
        )
    values = values or {}
    needed = [key for key in ("AWS_SESSION_TOKEN", CA_BUNDLE) if values.get(key)]
    if unused := [key for key in needed if key not in used]:
        return Finding(
            "problem",
            f"{name} has {' and '.join(unused)}, which pods would not get. Set "
            f"cluster.secret_keys: [{', '.join([*used, *unused])}].",
        )
    if CA_BUNDLE in used and "BEGIN CERTIFICATE" not in values[CA_BUNDLE]:
        return Finding(
            "problem",
            f"{CA_BUNDLE} in {name} must hold the certificates themselves. Add it with "
            f"--from-file={CA_BUNDLE}=ca.pem.",
        )
    if "AWS_SESSION_TOKEN" in used:
        return Finding(
            "warning",
            f"The session token in {name} will expire, and runs will then fail. For a schedule, "
            "give the service account a role instead.",
        )
    if "AWS_ACCESS_KEY_ID" not in used:
        return Finding(
            "unknown",
            "Pods get no keys, so they need a role, which cannot be tried from here. The store is "
            "tried with your own credentials; `userfold verify` tries the pods'.",
        )
    return Finding("ok", f"{name} has all keys")
