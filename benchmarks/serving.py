"""Times `userfold serve` beside bare onnxruntime, and counts errors across a promotion."""

import http.client
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from userfold.core.inference.bundle import Bundle
from userfold.core.registry.versions import Registry
from userfold.core.spec import parse_spec
from userfold.pipelines import run_pipeline
from userfold.pipelines.demo import DEMO_SPEC, generate_visits

ROUNDS, REQUESTS_A_ROUND, REQUESTS_ACROSS_PROMOTION = 10, 300, 10_000


def train_two_versions(store: str) -> Registry:
    """Version 2 has more features, and so replaces version 1."""
    for overrides in (["features.exclude=[pages, price]"], []):
        spec = parse_spec(DEMO_SPEC, ["train.epochs=3", *overrides])
        run_pipeline(spec, store, data=generate_visits(20_000), progress=False)
    return Registry.existing(store, "demo")


def one_row(bundle: Bundle) -> dict[str, np.ndarray]:
    return {
        spec.name: np.array([[spec.labels[0]]], object) if spec.labels else np.ones((1, 1))
        for spec in bundle.signature.inputs
    }


def request_body(row: dict[str, np.ndarray]) -> str:
    inputs = []
    for name, values in row.items():
        datatype = "BYTES" if values.dtype == object else "FP64"
        inputs.append(
            {"name": name, "shape": [1, 1], "datatype": datatype, "data": values[0].tolist()}
        )
    return json.dumps({"inputs": inputs})


def connect(port: int) -> http.client.HTTPConnection:
    for _ in range(600):
        with suppress(ConnectionRefusedError):
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.connect()
            return connection
        time.sleep(0.1)
    raise SystemExit("The server did not start.")


def milliseconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - started)


def measure(registry: Registry, connection: http.client.HTTPConnection) -> None:
    bundle = registry.bundle(2)
    row = one_row(bundle)

    def ask() -> tuple[int, str | None]:
        connection.request("POST", "/v2/models/demo/infer", request_body(row).encode())
        reply = connection.getresponse()
        return reply.status, json.loads(reply.read()).get("model_version")

    calls = {"onnxruntime": lambda: bundle.session.run(None, row), "userfold serve": ask}
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            times[name] += [milliseconds(call) for _ in range(REQUESTS_A_ROUND)]
    for name, values in times.items():
        median, slowest = np.percentile(values, [50, 99])
        print(f"{name:<16} median {median:.2f} ms, 99th percentile {slowest:.2f} ms")

    answers = Counter[tuple[int, str | None]]()
    for number in range(REQUESTS_ACROSS_PROMOTION):
        if number == REQUESTS_ACROSS_PROMOTION // 5:
            registry.rollback()
        elif number == REQUESTS_ACROSS_PROMOTION // 2:
            registry.promote(2)
        answers[ask()] += 1
    for (status, version), count in answers.items():
        print(f"status {status}, version {version}: {count:,} requests")


def main() -> None:
    with tempfile.TemporaryDirectory() as store:
        registry = train_two_versions(store)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [Path(sys.executable).with_name("userfold"), "serve", "demo", f"--store={store}"]
        with subprocess.Popen([*command, f"--port={port}", "--poll-seconds=0.5"]) as server:
            try:
                measure(registry, connect(port))
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
