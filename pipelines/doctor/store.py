"""Checks the pods' secret, and tries the store and the databases as a run will use them."""

import os
import re
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pyarrow as pa

from ...core.errors import Failure, StoreUnreachable
from ...core.io.databases.database import DatabaseUnreachable
from ...core.io.databases.destination import MARKER_PREFIX
from ...core.io.databases.fetching import connect
from ...core.io.files import search
from ...core.locations import S3
from ...core.scoring.delivery import Delivery, open_table, require_own
from ...core.spec import Spec
from ...core.spec.cluster import CA_BUNDLE, Cluster
from ...core.store import Store
from ...core.store.s3 import S3Store
from ...core.store.s3_streams import PART_BYTES
from . import Finding

_RACES = 10
_RACERS = 4
_CONSEQUENCE = "Two runs at once could then move users between splits or promote over each other."


def check_access(
    spec: Spec, location: str, environment: Mapping[str, str], namespace: str
) -> Finding:
    """Checks that small and multipart files can be written, and that the data exists."""
    store = S3Store(location, environment)
    try:
        with _scratch_folder(store) as folder:
            store.write(f"{folder}/small", b"probe")
            with store.create(f"{folder}/large") as stream:
                stream.write(bytes(PART_BYTES + 1))
            sizes = [entry.size for entry in store.list(folder)]
            if sizes != [PART_BYTES + 1, 5] or store.read(f"{folder}/small") != b"probe":
                return Finding("problem", f"{location} does not give back what was written to it.")
    except StoreUnreachable as error:
        host = urlsplit(environment.get("AWS_ENDPOINT_URL", "")).hostname or ""
        if os.environ.get("KUBERNETES_SERVICE_HOST") or not _is_service_name(host, namespace):
            raise
        return Finding(
            "unknown",
            f"{host} looks like a name inside the cluster, and did not answer from here. Forward "
            f"its port and set AWS_ENDPOINT_URL. ({str(error).partition('. ')[0]})",
        )
    for setting, uri in spec.locations().items():
        bucket, _, path = uri.removeprefix(S3).partition("/")
        bucket_store = S3Store(S3 + bucket, environment)
        if not bucket_store.size(path) and not search(bucket_store, path)[1]:
            return Finding(
                "problem",
                f"The store is writable, but nothing is at {uri}. "
                f"Copy your files there, or correct {setting}.",
            )
    return Finding("ok", f"{location} is writable, and the data is there.")


def check_conditional_writes(location: str, environment: Mapping[str, str]) -> Finding:
    """Checks compare-and-swap, which protects the live version and the users' splits."""
    store = S3Store(location, environment)
    with _scratch_folder(store) as folder:
        path = f"{folder}/pointer"
        if not (store.swap(path, None, b"first") and store.swap(path, b"first", b"second")):
            return Finding(
                "problem",
                "The server refuses a conditional write that should succeed, so no model could "
                "be promoted. Upgrade it, or use another store.",
            )
        if store.write_if(path, b"third", None) or store.write_if(path, b"third", "0" * 32):
            return Finding(
                "problem",
                f"The server ignores the conditions of a write. {_CONSEQUENCE} Upgrade it, or use "
                "another store.",
            )
        faulty_races = sum(
            _count_race_winners(store, f"{folder}/race-{race}") > 1 for race in range(_RACES)
        )
    if faulty_races:
        return Finding(
            "problem",
            f"More than one concurrent writer succeeded in {faulty_races} of {_RACES} tries. "
            f"{_CONSEQUENCE} Upgrade the server, or use another store.",
        )
    return Finding("ok", "Conditional writes work correctly.")


def _count_race_winners(store: S3Store, path: str) -> int:
    """Lets several threads create one file at once, and returns how many succeeded."""
    with ThreadPoolExecutor(_RACERS) as pool:
        return sum(pool.map(lambda n: store.swap(path, None, b"%d" % n), range(_RACERS)))


@contextmanager
def _scratch_folder(store: S3Store) -> Iterator[str]:
    folder = f".doctor/{uuid.uuid4().hex}"
    try:
        yield folder
    except StoreUnreachable:
        raise
    except BaseException:
        with suppress(Failure):  # the first failure is the one to report
            store.delete(folder)
        raise
    store.delete(folder)


def _is_service_name(host: str, namespace: str) -> bool:
    """Returns whether a host name looks like that of a Kubernetes service."""
    if host == "localhost":
        return False
    return ".svc" in host or bool(re.fullmatch(rf"[\w-]+(\.({namespace}|kubeflow))?", host))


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


def check_sources(spec: Spec, secret: Mapping[str, str], namespace: str) -> Finding:
    """A local variable replaces the secret's, so that a forwarded port can be tested."""
    for variable in spec.url_variables(with_destination=False):
        if not secret.get(variable):
            return _lacking(variable, spec, namespace)
    servers = {key: source for key, source in spec.sources().items() if source.url_variable}
    for key, source in servers.items():
        try:
            with connect(source, key, {**secret, **os.environ}):
                pass
        except DatabaseUnreachable as error:
            return _unreachable(error)
    return Finding("ok", f"The databases of {', '.join(servers)} can be read.")


def check_destination(
    spec: Spec, secret: Mapping[str, str], namespace: str, store: Store | None
) -> Finding:
    """Tries the table in a transaction that is rolled back. Only the store knows its owner."""
    destination = spec.scoring.write
    assert destination
    if not destination.url_variable:
        return Finding(
            "warning",
            f"Pods can write to {destination.path} only if it exists on a volume that they mount. "
            "Otherwise write to PostgreSQL, with scoring.write.url_variable.",
        )
    if not secret.get(destination.url_variable):
        return _lacking(destination.url_variable, spec, namespace)
    prefix = Delivery(store, spec.name, destination).marker_prefix() if store else MARKER_PREFIX
    try:
        with open_table(destination, {**secret, **os.environ}) as table:
            if table.columns() is None:
                table.create(prefix, pa.schema([]))
            else:
                require_own(table, prefix)
            table.check_writable()
    except DatabaseUnreachable as error:
        return _unreachable(error)
    return Finding("ok", f"Scores can be written to {destination.describe()}.")


def _lacking(variable: str, spec: Spec, namespace: str) -> Finding:
    name = spec.cluster.secret
    return Finding(
        "problem",
        f"{name} lacks {variable}, so the pod that needs it would not start. Add the database's "
        f"address with: kubectl edit secret {name} -n {namespace}",
    )


def _unreachable(error: DatabaseUnreachable) -> Finding:
    advice = "If only pods can reach it, forward its port and set that variable here."
    return Finding("unknown", f"{error} {advice}")
