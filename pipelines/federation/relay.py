"""Carries Flower's traffic between machines, with TLS and a shared token.

A SuperLink serves sites on the same port that starts runs, and by default it has no
authentication. Anyone who reached it could run code at every site. It therefore stays on
loopback, and this relay forwards only the routes that sites use.
"""

import hmac
import socket
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ...core.errors import InputError

_TOKEN_HEADER = "x-userfold-token"
_BAD_TOKEN_STATUS = 407
_UNFORWARDED_HEADERS = (
    "host",
    "content-length",
    "content-encoding",
    "transfer-encoding",
    "connection",
    _TOKEN_HEADER,
)

#: The paths of a PEM certificate and of its private key.
TlsFiles = tuple[Path, Path]


class TokenRefused(Exception):
    """The upstream relay did not accept the token."""


@contextmanager
def running_relay(
    host: str,
    port: int,
    upstream: str,
    *,
    tls_files: TlsFiles | None = None,
    verify: ssl.SSLContext | bool = True,
    required_token: str = "",
    upstream_token: str = "",
    on_error: Callable[[Exception], None] = lambda error: None,
    on_reply: Callable[[], None] = lambda: None,
) -> Iterator[int]:
    """Forwards requests to `upstream` for the length of the block, and yields the bound port.

    Callers must send `required_token`. The relay itself sends `upstream_token`, and checks the
    upstream's certificate with `verify`. `on_error` is called when forwarding fails, and
    `on_reply` when the upstream answers.
    """
    client = httpx.AsyncClient(base_url=upstream, verify=verify, timeout=120, trust_env=False)

    async def forward(request: Request) -> Response:
        token = request.headers.get(_TOKEN_HEADER, "")
        if not hmac.compare_digest(token.encode(), required_token.encode()):
            return Response(status_code=_BAD_TOKEN_STATUS)
        action = request.path_params["action"]
        if not action.replace("-", "").isalpha():
            return Response(status_code=404)
        try:
            reply = await client.post(
                f"/v1/fleet/{action}",
                content=await request.body(),
                headers=_forwarded_headers(request.headers) | {_TOKEN_HEADER: upstream_token},
            )
        except httpx.HTTPError as error:
            on_error(error)
            return Response(status_code=503)
        if reply.status_code == _BAD_TOKEN_STATUS:
            on_error(TokenRefused())
        elif not reply.is_server_error:
            on_reply()
        return Response(reply.content, reply.status_code, _forwarded_headers(reply.headers))

    app = Starlette(routes=[Route("/v1/fleet/{action}", forward, methods=["POST"])])
    with _serving(app, host, port, tls_files) as bound_port:
        yield bound_port


def _forwarded_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _UNFORWARDED_HEADERS}


@contextmanager
def _serving(app: Starlette, host: str, port: int, tls_files: TlsFiles | None) -> Iterator[int]:
    """Serves the app from a background thread, and yields the bound port."""
    certificate, key = tls_files or (None, None)
    config = uvicorn.Config(
        app,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        log_level="critical",
        timeout_graceful_shutdown=2,
    )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        config.load()
        listener = socket.create_server((host, port), family=family)
    except ssl.SSLError:
        raise InputError(
            f"{certificate} and {key} are not a PEM certificate and its key. "
            "Check --cert and --key."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Change --listen."
        ) from None
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield listener.getsockname()[1]
    finally:
        server.should_exit = True
        thread.join()
