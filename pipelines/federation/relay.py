"""Carries Flower's traffic between machines, with TLS and a shared token.

A SuperLink serves sites on the same port that starts runs, and by default asks nobody who they
are. Whoever reached it could run code at every site. So it stays on loopback, and only the
sites' routes are passed on.
"""

import hmac
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ...core.errors import InputError

_TOKEN = "x-userfold-token"
_OWN_HEADERS = (
    "host",
    "content-length",
    "content-encoding",
    "transfer-encoding",
    "connection",
    _TOKEN,
)


@contextmanager
def relaying(
    host: str,
    port: int,
    upstream: str,
    *,
    identity: tuple[Path, Path] | None = None,
    trust: ssl.SSLContext | bool = True,
    demands: str = "",
    presents: str = "",
    on_trouble: Callable[[Exception | int], None] = lambda trouble: None,
) -> Iterator[int]:
    """Yields the port. `identity` is a certificate and its key; the others are tokens."""
    client = httpx.AsyncClient(base_url=upstream, verify=trust, timeout=120, trust_env=False)

    async def forward(request: Request) -> Response:
        if not hmac.compare_digest(request.headers.get(_TOKEN, "").encode(), demands.encode()):
            return Response(status_code=407)
        if not (action := request.path_params["action"]).replace("-", "").isalpha():
            return Response(status_code=404)
        headers = {k: v for k, v in request.headers.items() if k not in _OWN_HEADERS}
        try:
            reply = await client.post(
                f"/v1/fleet/{action}",
                content=await request.body(),
                headers=headers | {_TOKEN: presents},
            )
        except httpx.HTTPError as error:
            on_trouble(error)
            return Response(status_code=503)
        if reply.status_code == 407:
            on_trouble(reply.status_code)
        headers = {k: v for k, v in reply.headers.items() if k not in _OWN_HEADERS}
        return Response(reply.content, reply.status_code, headers)

    certificate, key = identity or (None, None)
    app = Starlette(routes=[Route("/v1/fleet/{action}", forward, methods=["POST"])])
    settings = uvicorn.Config(
        app,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        log_level="critical",
        timeout_graceful_shutdown=2,
    )
    try:
        settings.load()
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except ssl.SSLError:
        raise InputError(
            f"{certificate} and {key} are not a PEM certificate and its key."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Change --listen."
        ) from None
    server = uvicorn.Server(settings)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield listener.getsockname()[1]
    finally:
        server.should_exit = True
        thread.join()
