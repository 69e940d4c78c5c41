"""Starts real Ray nodes. Ray listens on every interface, so they need a network of their own."""

import contextlib
import os
import secrets
import socket
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import psutil

#: Runs the command that follows in a network that has only a loopback interface.
IN_OWN_NETWORK = [
    *("unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "-"),
]
ADDRESS = "127.0.0.1:6379"
VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}


def has_own_network():
    addresses = psutil.net_if_addrs().items()
    return all(
        name == "lo" or each.family != socket.AF_INET for name, own in addresses for each in own
    )


class Nodes(contextlib.ExitStack):
    """A head without CPUs, and workers with one each. None has this process's AWS variables."""

    def __init__(self):
        super().__init__()
        assert has_own_network()
        self.enter_context(mock.patch.dict(os.environ, VARIABLES))
        self.folder = Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir="/tmp"))
        )
        self.workers = []

    def start_head(self):
        options = [
            "--head",
            "--port=6379",
            "--include-dashboard=false",
            f"--temp-dir={self.folder}",
        ]
        self._start([], *options, "--num-cpus=0")

    def add_worker(self, hidden=None):
        """The worker sees an empty folder in place of `hidden`."""
        hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden]
        self.workers.append(
            self._start(hide if hidden else [], f"--address={ADDRESS}", "--num-cpus=1")
        )

    def _start(self, prefix, *options):
        log = self.folder / f"node-{time.monotonic_ns()}.log"
        variables = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}
        ray = [
            sys.executable,
            "-m",
            "ray.scripts.scripts",
            "start",
            "--block",
            "--disable-usage-stats",
        ]
        with log.open("w") as output:
            node = psutil.Popen(
                [*prefix, *ray, f"--object-store-memory={100 << 20}", *options],
                env=variables | {"PYTHONUNBUFFERED": "1"},
                stdout=output,
                stderr=output,
                cwd=self.folder,
            )
        self.callback(stop, node)
        deadline = time.monotonic() + 120
        while "--block" not in log.read_text():
            assert node.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        return node


def stop(node):
    """Kills a node with all its processes, as a lost machine would."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [node, *node.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    node.wait()
