"""Real servers, on free loopback ports."""

import os
import secrets
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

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
def background(command, log, environment=None):
    with log.open("w") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | (environment or {})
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
def minio_server(folder, data=None, like=None):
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
    with background(command, folder / "log", settings):
        health = f"http://{address}/minio/health/cluster"
        wait_until(lambda: urllib.request.urlopen(health, timeout=2).status == 200, "MinIO")
        yield {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": password,
            "AWS_REGION": "us-east-1",
        }
