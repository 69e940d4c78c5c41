"""Checks that the secret has each database's address, and that the database can be read."""

import os
from collections.abc import Mapping

from ...core.io.databases.database import DatabaseUnreachable
from ...core.io.databases.fetching import connect
from ...core.spec import Spec
from .finding import Finding


def check_sources(spec: Spec, secret: Mapping[str, str], namespace: str) -> Finding:
    """A local variable replaces the secret's, so that a forwarded port can be tested."""
    name = spec.cluster.secret
    for variable in spec.url_variables():
        if not secret.get(variable):
            return Finding(
                "problem",
                f"{name} lacks {variable}, so the first pod would not start. Add the database's "
                f"address with: kubectl edit secret {name} -n {namespace}",
            )
    servers = {key: source for key, source in spec.sources().items() if source.url_variable}
    for key, source in servers.items():
        try:
            with connect(source, key, {**secret, **os.environ}):
                pass
        except DatabaseUnreachable as error:
            return Finding(
                "unknown",
                f"{error} If only pods can reach it, forward its port and set that variable here.",
            )
    return Finding("ok", f"The databases of {', '.join(servers)} can be read.")
