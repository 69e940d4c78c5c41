"""Implements `userfold federate server`, which hosts a Flower SuperLink for one run."""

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
from ...core.runs.steps import STEPS
from ...core.store import open_store
from ..local_run.step_log import Listener, StepLog
from .flower_process import flower_environment, free_port, running_flower
from .relay import TlsFiles, running_relay
from .settings import EVENTS_FILE, SETTINGS_FILE, ServerSettings

_START_SECONDS = 180
_APP_PYPROJECT = """\
[project]
name = "userfold"
version = "1.0.0"
[tool.flwr.app]
publisher = "userfold"
[tool.flwr.app.components]
serverapp = "userfold_app:server"
clientapp = "userfold_app:client"
"""
_APP_MODULE = f"""\
from {__package__} import apps
server = apps.server
client = apps.client
"""
_FLOWER_CONFIG = """\
[superlink]
default = "own"
[superlink.own]
address = "127.0.0.1:{port}"
insecure = true
"""


def host_server(
    settings: ServerSettings,
    address: tuple[str, int],
    tls_files: TlsFiles | None,
    token: str,
    listener: Listener,
) -> RunResult:
    """Runs the pipeline once with the sites that connect to `address`, and returns its result."""
    port = free_port()
    log = StepLog(listener)
    superlink_url = f"http://127.0.0.1:{port}"
    with (
        tempfile.TemporaryDirectory(prefix="userfold-", ignore_cleanup_errors=True) as folder,
        running_relay(*address, superlink_url, tls_files=tls_files, required_token=token),
    ):
        scratch = Path(folder)
        (scratch / SETTINGS_FILE).write_bytes(settings.to_bytes())
        with running_flower("flower-superlink", scratch, f"--port={port}") as poll:
            _write_flower_app(scratch, port)
            _wait_until_listening(port, poll)
            _submit_run(scratch)
            _follow_events(scratch / EVENTS_FILE, log, poll)
    run = Run(open_store(settings.store), settings.spec.name, settings.run)
    if log.has_failed or run.outcome() is None:
        raise log.failure()
    return summarise_run(run, STEPS)


def _write_flower_app(scratch: Path, port: int) -> None:
    files = {
        "app/pyproject.toml": _APP_PYPROJECT,
        "app/userfold_app.py": _APP_MODULE,
        "flower/config.toml": _FLOWER_CONFIG.format(port=port),
        EVENTS_FILE: "",
    }
    for name, text in files.items():
        (scratch / name).parent.mkdir(exist_ok=True)
        (scratch / name).write_text(text)


def _wait_until_listening(port: int, poll: Callable[[], None]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while True:
        poll()
        if time.monotonic() > deadline:
            raise Failure(f"Flower's SuperLink did not start listening in {_START_SECONDS} s.")
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
            return


def _submit_run(scratch: Path) -> None:
    result = subprocess.run(
        ["flwr", "run", str(scratch / "app"), "own"],
        env=flower_environment(scratch),
        capture_output=True,
        text=True,
        timeout=_START_SECONDS,
    )
    if result.returncode:
        raise Failure(f"Flower did not start the run.\n{result.stdout}{result.stderr}")


def _follow_events(events: Path, log: StepLog, poll: Callable[[], None]) -> None:
    """Copies the server app's events to the log until the app ends, dies or fails to start."""
    start_deadline = time.monotonic() + _START_SECONDS
    app_pid = None
    with events.open() as stream:
        try:
            while not log.has_ended:
                poll()
                # This is checked before reading, so that a dead app's last events are not lost.
                may_write_more = (
                    _is_alive(app_pid) if app_pid else time.monotonic() < start_deadline
                )
                log.write(stream.read())
                app_pid = app_pid or log.process
                if not may_write_more:
                    return
        except Failure:
            if app_pid:
                with suppress(ProcessLookupError):
                    os.kill(app_pid, signal.SIGKILL)
            raise


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
