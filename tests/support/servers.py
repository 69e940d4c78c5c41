"""Real servers, on free loopback ports."""

import os
import secrets
import shutil
import socket
import ssl
import subprocess
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest


def unavailable(reason):
    stop = pytest.fail if os.environ.get("USERFOLD_REQUIRE_SERVICES") else pytest.skip
    stop(f"{reason}; see docs/contributing.md")


def program(name):
    return shutil.which(name) or unavailable(f"{name} is not on PATH")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(ready, what, seconds=60):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if result := ready():
                return result
        except OSError:
            pass
        time.sleep(0.1)
    pytest.fail(f"gave up waiting for {what}")


@contextmanager
def background(command, log, environment=None, **options):
    with log.open("w") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | (environment or {}), **options
        )
    try:
        yield process
    finally:
        with suppress(psutil.Error):
            for child in (
                psutil.Process(process.pid).children(recursive=True)
                if process.poll() is None
                else ()
            ):
                child.kill()
        process.kill()
        process.wait()


@contextmanager
def minio_server(folder, data=None, like=None, certificate=None):
    """Yields the variables that reach it. With `like`, those of an earlier one."""
    address, password = f"127.0.0.1:{free_port()}", secrets.token_hex(12)
    if like:
        address, password = (
            like["AWS_ENDPOINT_URL"].removeprefix("http://"),
            like["AWS_SECRET_ACCESS_KEY"],
        )
    command = [program("minio"), "server", data or folder / "data", "--address", address, "--quiet"]
    command += ["--certs-dir", folder / "certs"]
    settings = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": password}
    settings |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
    url = f"{'https' if certificate else 'http'}://{address}"
    trust = certificate and ssl.create_default_context(cafile=certificate)
    with background(command, folder / "log", settings):
        health = f"{url}/minio/health/cluster"
        wait_until(lambda: urllib.request.urlopen(health, None, 2, context=trust), "MinIO")
        yield {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": password,
            "AWS_REGION": "us-east-1",
        }


class Restartable:
    """Is killed without warning, and comes back at the same address with the same data."""

    def __init__(self, running):
        """`running()` is a context in which the server runs. What it yields becomes `server`."""
        self._new_server, self._running, self._timer = running, ExitStack(), None
        self.server, self.stopped_at, self.outages = None, None, 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._await_return()
        self._running.close()

    def start(self):
        self.server = self._running.enter_context(self._new_server())

    def stop(self):
        self._await_return()
        self._running.close()
        self.stopped_at, self.outages = time.time(), self.outages + 1

    def go_away_for(self, seconds):
        self.stop()
        self._timer = threading.Timer(seconds, self.start)
        self._timer.start()

    def _await_return(self):
        if self._timer:
            self._timer.join()


class RestartableMinio(Restartable):
    def __init__(self, folder):
        super().__init__(lambda: minio_server(folder, like=self.server))

    @property
    def variables(self):
        return self.server


def self_signed_certificate(folder):
    """For 127.0.0.1, under the names that MinIO looks for. Returns it and its key."""
    folder.mkdir(exist_ok=True)
    certificate, key = folder / "public.crt", folder / "private.key"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key
