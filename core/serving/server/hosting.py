"""Runs the server until it is told to stop, and looks for new versions beside it."""

import logging
import socket
import threading

import uvicorn

from ...errors import InputError
from ...registry.versions import Registry
from .app import make_app
from .live_model import LiveModel

_logger = logging.getLogger("userfold.serve")


def serve_model(
    name: str, store: str, host: str, port: int, max_request_bytes: int, poll_seconds: float
) -> None:
    if "@" in name:
        raise InputError(
            "`serve` follows the live version, so it takes a name without @. To change the "
            f"version, run: userfold models promote {name}"
        )
    model = LiveModel(Registry.existing(store, name))
    logging.basicConfig(format="%(asctime)s %(message)s")
    _logger.setLevel(logging.INFO)
    config = uvicorn.Config(
        make_app(model, max_request_bytes),
        log_level="warning",
        access_log=False,
        timeout_keep_alive=75,  # longer than a proxy's, which then never uses a closed connection
    )
    with _listen(host, port) as listener:
        model.refresh()
        if model.current is None and model.problem is None:
            _logger.info("No version of %s is live. The server is not ready until one is.", name)
        address = f"[{host}]" if ":" in host else host
        _logger.info(
            "Listening on http://%s:%d/v2/models/%s", address, listener.getsockname()[1], name
        )
        stopping = threading.Event()

        def follow_live_version() -> None:
            while not stopping.wait(poll_seconds):
                model.refresh()

        threading.Thread(target=follow_live_version, daemon=True).start()
        try:
            uvicorn.Server(config).run([listener])
        finally:
            stopping.set()


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Change --host or --port."
        ) from None
    # Otherwise each response, which is written in two parts, waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
