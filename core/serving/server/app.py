"""The routes of the Open Inference Protocol, and of Prometheus."""

import time
from importlib.metadata import version as installed_version

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ...errors import Failure, InputError
from .live_model import LiveModel, LoadedVersion
from .metrics import ServerMetrics
from .protocol import decode_request

#: A request this small is answered sooner than it could be handed to a thread.
_SMALL_REQUEST_BYTES = 16_384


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
            if len(body) <= _SMALL_REQUEST_BYTES and not loaded.takes_events:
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
