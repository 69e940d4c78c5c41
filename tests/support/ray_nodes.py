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

from userfold.core.runs.ray_cluster import NO_USAGE_REPORTS, quiet_home

#: Runs the command that follows in a network that has only loopback, and no name server.
IN_OWN_NETWORK = [
    *("unshare", "--net", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])),
    *("sh", "-c", 'ip link set lo up && mount --bind /dev/null /etc/resolv.conf && exec "$@"', "-"),
]
ADDRESS = "127.0.0.1:6379"
VARIABLES = NO_USAGE_REPORTS | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Otherwise Ray looks for a route to the internet.
    "GRPC_ENABLE_FORK_SUPPORT": "0",  # Otherwise the head's server for ray:// often fails to start.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}
_OBJECT_STORE_BYTES = 100 << 20
#: Adds a node on loopback as `ray.cluster_utils` does, but in a process with its own mounts.
_WORKER = f"""
import signal
from ray._private.node import Node
from ray._private.parameter import RayParams
ports = dict(min_worker_port=0, max_worker_port=0, dashboard_agent_listen_port=0)
sizes = dict(num_cpus=1, object_store_memory={_OBJECT_STORE_BYTES})
node = Node(RayParams(gcs_address="{ADDRESS}", **ports, **sizes))
print("Ray runtime started")
signal.pause()
"""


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
        self._start(
            *(sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block"),
            *("--port=6379", "--include-dashboard=false", "--disable-usage-stats", "--num-cpus=0"),
            *(f"--temp-dir={self.folder}", f"--object-store-memory={_OBJECT_STORE_BYTES}"),
        )

    def add_worker(self, hidden=None):
        """The worker sees an empty folder in place of `hidden`."""
        hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden]
        self.workers.append(self._start(*(hide if hidden else []), sys.executable, "-c", _WORKER))

    def _start(self, *command):
        log = self.folder / f"node-{time.monotonic_ns()}.log"
        variables = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}
        with log.open("w") as output:
            node = psutil.Popen(
                command,
                env=variables | {"PYTHONUNBUFFERED": "1"} | quiet_home(self.folder),
                stdout=output,
                stderr=output,
                cwd=self.folder,
            )
        self.callback(stop, node)
        deadline = time.monotonic() + 120
        while "Ray runtime started" not in log.read_text():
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
