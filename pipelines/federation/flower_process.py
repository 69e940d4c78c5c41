"""Starts and stops Flower's SuperLink and SuperNode, on loopback and with telemetry off."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...core.errors import Failure
from ...core.progress import EVENTS_VARIABLE
from ...core.signals import on_stop_signals
from .settings import SCRATCH_VARIABLE


def flower_environment(scratch: Path) -> dict[str, str]:
    """Returns the environment variables for Flower's programs and the apps that they start."""
    return os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}",
        "FLWR_HOME": str(scratch / "flower"),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "NO_PROXY": ",".join(filter(None, [os.environ.get("NO_PROXY"), "127.0.0.1"])),
        SCRATCH_VARIABLE: str(scratch),
        EVENTS_VARIABLE: "1",
    }


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running_flower(program: str, scratch: Path, *arguments: str) -> Iterator[Callable[[], None]]:
    """Runs one of Flower's programs for the length of the block.

    It yields a function for polling loops, which sleeps briefly and then raises if the program
    has exited or a stop signal has arrived.
    """
    log = scratch / "flower.log"
    stopping = threading.Event()
    command = [program, "--insecure", "--host=127.0.0.1", *arguments]
    with log.open("w") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=flower_environment(scratch)
        )

    def poll() -> None:
        time.sleep(0.1)
        if stopping.is_set():
            raise Failure("The run was stopped. Its finished rounds are kept.")
        if process.poll() is not None:
            raise Failure(f"{program} exited early. Its log ends with:\n{log.read_text()[-2000:]}")

    try:
        with on_stop_signals(stopping.set):
            yield poll
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        process.kill()
