"""Checks whether the store's secret gives the pods what they need."""

from ...core.spec.cluster import CA_BUNDLE, Cluster
from .finding import Finding


def check_secret(values: dict[str, str] | None, cluster: Cluster, namespace: str) -> Finding:
    """`values` is the secret's content, or None if there is no such secret."""
    name = cluster.secret
    used_keys = cluster.used_secret_keys()
    missing = [key for key in used_keys if not (values or {}).get(key)]
    if missing:
        fault = (
            f"There is no secret {name}" if values is None else f"{name} lacks {', '.join(missing)}"
        )
        keys = " ".join(f"--from-literal={key}=..." for key in used_keys if key != CA_BUNDLE)
        if CA_BUNDLE in used_keys:
            keys += f" --from-file={CA_BUNDLE}=ca.pem"
        return Finding(
            "problem",
            f"{fault}. Set cluster.secret_keys to the keys that it has, or create it with: "
            f"kubectl create secret generic {name} -n {namespace} {keys}",
        )
    values = values or {}
    needed = [key for key in ("AWS_SESSION_TOKEN", CA_BUNDLE) if values.get(key)]
    omitted = [key for key in needed if key not in used_keys]
    if omitted:
        return Finding(
            "problem",
            f"{name} has {' and '.join(omitted)}, which pods would not get. Set "
            f"cluster.secret_keys: [{', '.join([*used_keys, *omitted])}].",
        )
    if CA_BUNDLE in used_keys and "BEGIN CERTIFICATE" not in values[CA_BUNDLE]:
        return Finding(
            "problem",
            f"{CA_BUNDLE} in {name} must hold the certificates themselves. Add it with "
            f"--from-file={CA_BUNDLE}=ca.pem.",
        )
    if "AWS_SESSION_TOKEN" in used_keys:
        return Finding(
            "warning",
            f"The session token in {name} will expire, and runs will then fail. For a schedule, "
            "give the service account a role instead.",
        )
    if "AWS_ACCESS_KEY_ID" not in used_keys:
        return Finding(
            "unknown",
            "Pods get no keys, so they need a role, which cannot be tested from here. The store is "
            "tested with your own credentials. Run `userfold verify` to test the pods' role.",
        )
    return Finding("ok", f"{name} has all the keys that pods need.")
