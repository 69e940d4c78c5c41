"""The server's Prometheus metrics."""

import threading

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from .live_model import LiveModel

_SECONDS_BUCKETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 5)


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
