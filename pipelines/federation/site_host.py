"""Implements `userfold federate client`, which hosts a Flower SuperNode for one run."""

import ssl
import tempfile
import time
from pathlib import Path

from ...core.errors import Failure, InputError
from ...core.locations import absolute
from ...core.spec import Spec
from .flower_process import free_port, running_flower
from .relay import TokenRefused, running_relay
from .settings import DONE_FILE, ERRORS_FILE, SETTINGS_FILE
from .site import Site

_REPLY_SECONDS = 5  # for a SuperNode to pass on its app's last answer


def host_site(
    name: str, spec: Spec, store: str, server: str, ca_file: Path | None, token: str, wait: float
) -> None:
    """Answers the server until its run is over. It gives up after `wait` seconds of silence."""
    relay_errors: list[Exception] = []
    deadline = time.monotonic() + wait

    def extend_deadline() -> None:
        nonlocal deadline
        deadline = time.monotonic() + wait

    with (
        tempfile.TemporaryDirectory(prefix="userfold-", ignore_cleanup_errors=True) as folder,
        running_relay(
            "127.0.0.1",
            0,
            server,
            verify=ssl.create_default_context(cafile=ca_file),
            upstream_token=token,
            on_error=relay_errors.append,
            on_reply=extend_deadline,
        ) as relay_port,
    ):
        scratch = Path(folder)
        site = Site(name=name, spec=spec, store=absolute(store), scratch=folder)
        (scratch / SETTINGS_FILE).write_bytes(site.to_bytes())
        arguments = [f"--superlink=127.0.0.1:{relay_port}", f"--port={free_port()}"]
        with running_flower("flower-supernode", scratch, *arguments) as poll:
            while not (scratch / DONE_FILE).exists():
                while relay_errors:
                    _raise_if_permanent(relay_errors.pop(), server)
                if (scratch / ERRORS_FILE).exists():
                    time.sleep(_REPLY_SECONDS)
                    raise Failure((scratch / ERRORS_FILE).read_text().strip())
                if time.monotonic() > deadline:
                    raise Failure(
                        f"{server} has not answered for {wait:,.0f} seconds. Check --server and "
                        "that the server is running, or raise --wait."
                    )
                poll()
            time.sleep(_REPLY_SECONDS)


def _raise_if_permanent(error: Exception, server: str) -> None:
    """Raises for a wrong token or certificate. Other errors may pass once the server is up."""
    if isinstance(error, TokenRefused):
        raise InputError(
            f"{server} refused the token. Set USERFOLD_FEDERATION_TOKEN to the server's value."
        )
    if "SSL" in str(error):
        raise InputError(
            f"Cannot make a trusted TLS connection to {server}: {error}. Check --ca-file and the "
            "host name."
        )
