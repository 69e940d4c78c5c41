"""Starts and ends Flower's own programs, for `userfold federate`."""

import os
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...core.errors import Failure, InputError
from ...core.locations import absolute
from ...core.progress import EVENTS_VARIABLE
from ...core.signals import on_stop_signals
from ...core.spec import Spec
from ...core.step_names import STEPS
from ..result import RunResult, read_result
from ..step_log import Listener, StepLog
from .orders import ORDER_VARIABLE, ServerOrder
from .relay import relaying
from .site import Site

_START_SECONDS = 180
_REPLY_SECONDS = 5  # for a SuperNode to pass on its app's last answer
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


def _environment(scratch: Path) -> dict[str, str]:
    return os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}",
        "FLWR_HOME": str(scratch / "flower"),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "NO_PROXY": ",".join(filter(None, [os.environ.get("NO_PROXY"), "127.0.0.1"])),
        ORDER_VARIABLE: str(scratch / "order.json"),
        EVENTS_VARIABLE: "1",
    }


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def _flower(program: str, scratch: Path, *arguments: str) -> Iterator[Callable[[], None]]:
    """Yields a check that fails once the program has ended, or we are told to stop."""
    log, stopping = scratch / "flower.log", threading.Event()
    command = [program, "--insecure", "--host=127.0.0.1", *arguments]
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=_environment(scratch))

    def check() -> None:
        time.sleep(0.1)
        if stopping.is_set():
            raise Failure("Stopped. Finished rounds are kept.")
        if process.poll() is not None:
            raise Failure(f"{program} ended early.\n{log.read_text()[-2000:]}")

    try:
        with on_stop_signals(stopping.set):
            yield check
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        process.kill()


def host_server(
    order: ServerOrder,
    address: tuple[str, int],
    identity: tuple[Path, Path] | None,
    token: str,
    listen: Listener,
) -> RunResult:
    port, log = _free_port(), StepLog(listen)
    with (
        tempfile.TemporaryDirectory(prefix="userfold-", ignore_cleanup_errors=True) as folder,
        relaying(*address, f"http://127.0.0.1:{port}", identity=identity, demands=token),
    ):
        scratch = Path(folder)
        (scratch / "order.json").write_bytes(order.to_bytes())
        with _flower("flower-superlink", scratch, f"--port={port}") as check:
            _start_run(scratch, port, check)
            _follow(scratch / "events", log, check)
    result = None if log.has_failed else read_result(order.store, order.spec.name, order.run, STEPS)
    if result is None or not result.reason:
        raise log.failure()
    return result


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
    while True:
        check()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
            break
    command = ["flwr", "run", str(scratch / "app"), "own"]
    done = subprocess.run(
        command, env=_environment(scratch), capture_output=True, text=True, timeout=_START_SECONDS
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


def host_site(
    name: str, spec: Spec, store: str, server: str, authority: Path | None, token: str
) -> None:
    """Answers the server until its run is over. It waits for a server that is not up yet."""
    troubles: list[Exception | int] = []
    trust = ssl.create_default_context(cafile=authority)
    with (
        tempfile.TemporaryDirectory(prefix="userfold-", ignore_cleanup_errors=True) as folder,
        relaying(
            "127.0.0.1", 0, server, trust=trust, presents=token, on_trouble=troubles.append
        ) as port,
    ):
        scratch = Path(folder)
        site = Site(name=name, spec=spec, store=absolute(store), scratch=folder)
        (scratch / "order.json").write_bytes(site.to_bytes())
        link = [f"--superlink=127.0.0.1:{port}", f"--port={_free_port()}"]
        with _flower("flower-supernode", scratch, *link) as check:
            while not (scratch / "done").exists():
                while troubles:
                    _explain(troubles.pop(), server)
                if (scratch / "faults").exists():
                    time.sleep(_REPLY_SECONDS)
                    raise Failure((scratch / "faults").read_text().strip())
                check()
            time.sleep(_REPLY_SECONDS)


def _explain(trouble: Exception | int, server: str) -> None:
    if isinstance(trouble, int):
        raise InputError(f"{server} refused the token. Set USERFOLD_FEDERATION_TOKEN as it has it.")
    if "SSL" in str(trouble):
        raise InputError(
            f"No trusted TLS with {server}: {trouble}. Check --ca-file and the host name."
        )
