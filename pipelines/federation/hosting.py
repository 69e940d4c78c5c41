"""Hosts Flower's SuperLink for the server, or its SuperNode for a site, for the length of one run.

They listen on loopback, with telemetry off. Flower starts the apps as processes of their own, so a
command talks to its app through files in a scratch folder.
"""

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

from ...core.documents import Document
from ...core.errors import Failure, InputError
from ...core.locations import absolute
from ...core.progress import EVENTS_VARIABLE
from ...core.runs.result import RunResult, summarise_run
from ...core.runs.run import Run
from ...core.runs.steps import STEPS
from ...core.signals import on_stop_signals
from ...core.spec import Spec
from ...core.store import open_store
from ..local_run.runner import Listener, StepLog
from .relay import TlsFiles, TokenRefused, running_relay
from .site import DONE_FILE, Site

_TOKEN_VARIABLE = "USERFOLD_FEDERATION_TOKEN"
_SCRATCH_VARIABLE = "USERFOLD_FEDERATION_SCRATCH"

SETTINGS_FILE = "settings.json"  # the command writes the app's settings here
EVENTS_FILE = "events"  # the server's app appends its progress events here
ERRORS_FILE = "errors"  # a site's app appends its error messages here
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
_REPLY_SECONDS = 5  # for a SuperNode to pass on its app's last answer


class ServerSettings(Document):
    """Holds the arguments of `userfold federate server` that its app needs."""

    spec: Spec
    store: str
    run: str
    force: bool
    sites: int  # how many must join
    wait: float  # how many seconds they have to join


def command_folder() -> Path:
    """Returns the scratch folder of the command that started this app."""
    return Path(os.environ[_SCRATCH_VARIABLE])


def require_trainable_at_sites(spec: Spec) -> None:
    if not spec.train.federated:
        raise InputError("The spec is not federated. Add train: {federated: {rounds: 20}}.")
    if spec.data.samples or spec.split.folds or spec.train.federated.partition:
        raise InputError(
            "Training across real sites does not support data.samples, split.folds or "
            "train.federated.partition. Remove them from the spec."
        )


def read_token(insecure: bool) -> str:
    token = os.environ.get(_TOKEN_VARIABLE, "").strip()
    if (not token and not insecure) or not token.isascii():
        raise InputError(
            f"Set {_TOKEN_VARIABLE} to the same ASCII secret on the server and at every site. "
            "`openssl rand -hex 20` generates one."
        )
    return token


def host_server(
    settings: ServerSettings,
    address: tuple[str, int],
    tls_files: TlsFiles | None,
    token: str,
    listener: Listener,
) -> RunResult:
    """Runs the pipeline once with the sites that connect to `address`, and returns its result."""
    port = _free_port()
    log = StepLog(listener)
    superlink_url = f"http://127.0.0.1:{port}"
    with (
        tempfile.TemporaryDirectory(prefix="userfold-", ignore_cleanup_errors=True) as folder,
        running_relay(*address, superlink_url, tls_files=tls_files, required_token=token),
    ):
        scratch = Path(folder)
        (scratch / SETTINGS_FILE).write_bytes(settings.to_bytes())
        with _running_flower("flower-superlink", scratch, f"--port={port}") as poll:
            _write_flower_app(scratch, port)
            _wait_until_listening(port, poll)
            _submit_run(scratch)
            _follow_events(scratch / EVENTS_FILE, log, poll)
    run = Run(open_store(settings.store), settings.spec.name, settings.run)
    if log.has_failed or run.outcome() is None:
        raise log.failure()
    return summarise_run(run, STEPS)


def host_site(
    name: str, spec: Spec, store: str, server: str, ca_file: Path | None, token: str, wait: float
) -> None:
    """Answers the server until its run is over. It gives up after `wait` seconds of silence."""
    relay_errors: list[Exception] = []
    deadline = time.monotonic() + wait

    def extend_deadline() -> None:
        nonlocal deadline
        deadline = time.monotonic() + wait

    with (
        tempfile.TemporaryDirectory(prefix="userfold-", ignore_cleanup_errors=True) as folder,
        running_relay(
            "127.0.0.1",
            0,
            server,
            verify=ssl.create_default_context(cafile=ca_file),
            upstream_token=token,
            on_error=relay_errors.append,
            on_reply=extend_deadline,
        ) as relay_port,
    ):
        scratch = Path(folder)
        site = Site(name=name, spec=spec, store=absolute(store), scratch=folder)
        (scratch / SETTINGS_FILE).write_bytes(site.to_bytes())
        arguments = [f"--superlink=127.0.0.1:{relay_port}", f"--port={_free_port()}"]
        with _running_flower("flower-supernode", scratch, *arguments) as poll:
            while not (scratch / DONE_FILE).exists():
                while relay_errors:
                    _raise_if_permanent(relay_errors.pop(), server)
                if (scratch / ERRORS_FILE).exists():
                    time.sleep(_REPLY_SECONDS)
                    raise Failure((scratch / ERRORS_FILE).read_text().strip())
                if time.monotonic() > deadline:
                    raise Failure(
                        f"{server} has not answered for {wait:,.0f} seconds. Check --server and "
                        "that the server is running, or raise --wait."
                    )
                poll()
            time.sleep(_REPLY_SECONDS)


def _flower_environment(scratch: Path) -> dict[str, str]:
    """Returns the environment variables for Flower's programs and the apps that they start."""
    return os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}",
        "FLWR_HOME": str(scratch / "flower"),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "NO_PROXY": ",".join(filter(None, [os.environ.get("NO_PROXY"), "127.0.0.1"])),
        _SCRATCH_VARIABLE: str(scratch),
        EVENTS_VARIABLE: "1",
    }


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def _running_flower(program: str, scratch: Path, *arguments: str) -> Iterator[Callable[[], None]]:
    """Runs one of Flower's programs for the length of the block.

    It yields a function for polling loops, which sleeps briefly and then raises if the program
    has exited or a stop signal has arrived.
    """
    log = scratch / "flower.log"
    stopping = threading.Event()
    command = [program, "--insecure", "--host=127.0.0.1", *arguments]
    with log.open("w") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=_flower_environment(scratch)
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
        env=_flower_environment(scratch),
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


def _raise_if_permanent(error: Exception, server: str) -> None:
    """Raises for a wrong token or certificate. Other errors may pass once the server is up."""
    if isinstance(error, TokenRefused):
        raise InputError(
            f"{server} refused the token. Set {_TOKEN_VARIABLE} to the server's value."
        )
    if "SSL" in str(error):
        raise InputError(
            f"Cannot make a trusted TLS connection to {server}: {error}. Check --ca-file and the "
            "host name."
        )
