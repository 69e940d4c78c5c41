"""`userfold federate server`: a SuperLink that lives for one run."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...core.errors import Failure
from ...core.runs.result import RunResult, summarise_run
from ...core.runs.run import Run
from ...core.runs.step_names import STEPS
from ...core.store import open_store
from ..local_run.step_log import Listener, StepLog
from .programs import flower_environment, free_port, running_flower
from .relay import relaying
from .settings import ServerSettings

_START_SECONDS = 180
_APP = """\
[project]
name = "userfold"
version = "1.0.0"
[tool.flwr.app]
publisher = "userfold"
[tool.flwr.app.components]
serverapp = "userfold_app:server"
clientapp = "userfold_app:client"
"""
_MODULE = f"""\
from {__package__} import apps
server = apps.server
client = apps.client
"""
_CONNECTION = """\
[superlink]
default = "own"
[superlink.own]
address = "127.0.0.1:{port}"
insecure = true
"""


def host_server(
    order: ServerSettings,
    address: tuple[str, int],
    identity: tuple[Path, Path] | None,
    token: str,
    listen: Listener,
) -> RunResult:
    port, log = free_port(), StepLog(listen)
    with (
        tempfile.TemporaryDirectory(prefix="userfold-", ignore_cleanup_errors=True) as folder,
        relaying(*address, f"http://127.0.0.1:{port}", identity=identity, demands=token),
    ):
        scratch = Path(folder)
        (scratch / "order.json").write_bytes(order.to_bytes())
        with running_flower("flower-superlink", scratch, f"--port={port}") as check:
            _start_run(scratch, port, check)
            _follow(scratch / "events", log, check)
    run = Run(open_store(order.store), order.spec.name, order.run)
    if log.has_failed or run.outcome() is None:
        raise log.failure()
    return summarise_run(run, STEPS)


def _start_run(scratch: Path, port: int, check: Callable[[], None]) -> None:
    files = {
        "app/pyproject.toml": _APP,
        "app/userfold_app.py": _MODULE,
        "flower/config.toml": _CONNECTION.format(port=port),
        "events": "",
    }
    for name, text in files.items():
        (scratch / name).parent.mkdir(exist_ok=True)
        (scratch / name).write_text(text)
    due = time.monotonic() + _START_SECONDS
    while True:
        check()
        if time.monotonic() > due:
            raise Failure(f"Flower's SuperLink did not start listening in {_START_SECONDS} s.")
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
            break
    command = ["flwr", "run", str(scratch / "app"), "own"]
    done = subprocess.run(
        command,
        env=flower_environment(scratch),
        capture_output=True,
        text=True,
        timeout=_START_SECONDS,
    )
    if done.returncode:
        raise Failure(f"Flower did not start the run.\n{done.stdout}{done.stderr}")


def _follow(events: Path, log: StepLog, check: Callable[[], None]) -> None:
    due, process = time.monotonic() + _START_SECONDS, None
    with events.open() as stream:
        try:
            while not log.has_ended:
                check()
                alive = _is_alive(process) if process else time.monotonic() < due
                log.write(stream.read())
                process = process or log.process
                if not alive:
                    return
        except Failure:
            if process:
                with suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)
            raise


def _is_alive(process: int) -> bool:
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return False
    return True
