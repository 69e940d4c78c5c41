"""The HTTP server of `userfold serve`: the Open Inference Protocol's routes, and Prometheus's."""

import logging
import socket
import threading
import time
from importlib.metadata import version as installed_version

import uvicorn
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
)
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ...errors import Failure, InputError
from ...registry.versions import Registry
from .live_model import LiveModel, LoadedVersion
from .protocol import decode_request

#: A request this small is answered sooner than it could be handed to a thread.
_SMALL_REQUEST_BYTES = 16_384
_SECONDS_BUCKETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 5)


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


def make_app(model: LiveModel, max_request_bytes: int) -> Starlette:
    endpoints = _Endpoints(model, max_request_bytes)
    routes = []
    for prefix in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        routes += [
            Route(f"{prefix}/infer", endpoints.infer, methods=["POST"]),
            Route(f"{prefix}/ready", endpoints.model_ready),
            Route(prefix, endpoints.model_metadata),
        ]
    routes += [
        Route("/v2", endpoints.server_metadata),
        Route("/v2/health/live", endpoints.live),
        Route("/v2/health/ready", endpoints.ready),
        Route("/metrics", endpoints.metrics),
    ]
    return Starlette(
        routes=routes, exception_handlers=dict.fromkeys([HTTPException, 500], _as_json)
    )


async def _as_json(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code)
    return JSONResponse({"error": "The server failed. Its log has the cause."}, 500)


class _Endpoints:
    def __init__(self, model: LiveModel, max_request_bytes: int) -> None:
        self._model = model
        self._max_request_bytes = max_request_bytes
        self._metrics = ServerMetrics(model)

    async def live(self, request: Request) -> Response:
        return JSONResponse({"live": True})

    async def ready(self, request: Request) -> Response:
        is_ready = self._model.current is not None
        return JSONResponse({"ready": is_ready}, 200 if is_ready else 503)

    async def server_metadata(self, request: Request) -> Response:
        return JSONResponse(
            {"name": "userfold", "version": installed_version("userfold"), "extensions": []}
        )

    async def model_ready(self, request: Request) -> Response:
        return JSONResponse({"name": self._find_version(request).name, "ready": True})

    async def model_metadata(self, request: Request) -> Response:
        return JSONResponse(self._find_version(request).metadata())

    async def metrics(self, request: Request) -> Response:
        return Response(
            await run_in_threadpool(self._metrics.render), media_type=CONTENT_TYPE_LATEST
        )

    async def infer(self, request: Request) -> Response:
        started, status = time.perf_counter(), 500
        try:
            body = await self._read_body(request)
            loaded = self._find_version(request)
            json_length = request.headers.get("inference-header-content-length")
            if len(body) <= _SMALL_REQUEST_BYTES and not loaded.takes_raw_rows:
                response = _answer(loaded, body, json_length)
            else:
                response = await run_in_threadpool(_answer, loaded, body, json_length)
            status = 200
            return response
        except HTTPException as error:
            status = error.status_code
            raise
        finally:
            self._metrics.count_request(status, time.perf_counter() - started)

    def _find_version(self, request: Request) -> LoadedVersion:
        name, loaded = self._model.name, self._model.current
        if request.path_params["name"] != name:
            raise HTTPException(404, f"This server has only the model {name!r}.")
        if loaded is None:
            raise HTTPException(503, f"No version of {name} is loaded yet.")
        if request.path_params.get("version", str(loaded.number)) != str(loaded.number):
            raise HTTPException(
                404, f"Only version {loaded.number} is live. Leave the version out to follow it."
            )
        return loaded

    async def _read_body(self, request: Request) -> bytes:
        body = bytearray()
        try:
            async for piece in request.stream():
                body += piece
                if len(body) > self._max_request_bytes:
                    raise HTTPException(
                        413,
                        f"The request has more than {self._max_request_bytes:,} bytes. Send fewer "
                        "rows, or raise --max-request-mb.",
                    )
        except ClientDisconnect:
            raise HTTPException(400, "The request was cut short.") from None
        return bytes(body)


def _answer(loaded: LoadedVersion, body: bytes, json_length: str | None) -> Response:
    try:
        return JSONResponse(loaded.infer(decode_request(body, json_length)))
    except InputError as error:
        raise HTTPException(400, str(error)) from None
    except Failure as error:  # a table that the request left out is in a store that is away
        raise HTTPException(503, str(error)) from None


class ServerMetrics:
    def __init__(self, model: LiveModel) -> None:
        self._model = model
        self._registry = registry = CollectorRegistry()
        self._lock = threading.Lock()
        self._requests = Counter(
            "userfold_requests", "Inference requests, by HTTP status.", ["code"], registry=registry
        )
        self._seconds = Histogram(
            "userfold_request_seconds",
            "The time to answer an inference request.",
            buckets=_SECONDS_BUCKETS,
            registry=registry,
        )
        self._version = Gauge(
            "userfold_model_version", "The version being served, or 0.", registry=registry
        )
        self._is_following = Gauge(
            "userfold_store_readable", "Whether the live version can be read.", registry=registry
        )
        self._shares = Gauge(
            "userfold_unusable_input_share",
            "The share of a feature's values that this version could not use.",
            ["column", "kind"],
            registry=registry,
        )

    def count_request(self, status: int, seconds: float) -> None:
        self._requests.labels(status).inc()
        self._seconds.observe(seconds)

    def render(self) -> bytes:
        with self._lock:
            loaded = self._model.current
            self._version.set(loaded.number if loaded else 0)
            self._is_following.set(self._model.problem is None)
            self._shares.clear()
            for column, shares in loaded.graph.input_shares().items() if loaded else []:
                for kind, share in shares.model_dump().items():
                    self._shares.labels(column, kind).set(share)
            return generate_latest(self._registry)
