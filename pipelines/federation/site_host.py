"""`userfold federate client`: a SuperNode that lives for one run."""

import ssl
import tempfile
import time
from pathlib import Path

from ...core.errors import Failure, InputError
from ...core.locations import absolute
from ...core.spec import Spec
from .programs import free_port, running_flower
from .relay import relaying
from .site import Site

_REPLY_SECONDS = 5  # for a SuperNode to pass on its app's last answer


def host_site(
    name: str, spec: Spec, store: str, server: str, authority: Path | None, token: str
) -> None:
    """Answers the server until its run is over. It waits for a server that is not up yet."""
    troubles: list[Exception | int] = []
    trust = ssl.create_default_context(cafile=authority)
    with (
        tempfile.TemporaryDirectory(prefix="userfold-", ignore_cleanup_errors=True) as folder,
        relaying(
            "127.0.0.1", 0, server, trust=trust, presents=token, on_trouble=troubles.append
        ) as port,
    ):
        scratch = Path(folder)
        site = Site(name=name, spec=spec, store=absolute(store), scratch=folder)
        (scratch / "order.json").write_bytes(site.to_bytes())
        link = [f"--superlink=127.0.0.1:{port}", f"--port={free_port()}"]
        with running_flower("flower-supernode", scratch, *link) as check:
            while not (scratch / "done").exists():
                while troubles:
                    _explain(troubles.pop(), server)
                if (scratch / "faults").exists():
                    time.sleep(_REPLY_SECONDS)
                    raise Failure((scratch / "faults").read_text().strip())
                check()
            time.sleep(_REPLY_SECONDS)


def _explain(trouble: Exception | int, server: str) -> None:
    if isinstance(trouble, int):
        raise InputError(f"{server} refused the token. Set USERFOLD_FEDERATION_TOKEN as it has it.")
    if "SSL" in str(trouble):
        raise InputError(
            f"No trusted TLS with {server}: {trouble}. Check --ca-file and the host name."
        )
