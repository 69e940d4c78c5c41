"""A real SeaweedFS, on free loopback ports."""

import io
import secrets
import socket
from contextlib import ExitStack, contextmanager
from pathlib import Path

import minio
import urllib3

from .servers import background, program, wait_until

PORT_FLAGS = [
    f"-{server}.{port}"
    for server in ("master", "volume", "filer", "s3")
    for port in ("port", "port.grpc")
]


def free_ports():
    """A different free port for each of the server's listeners, by flag."""
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in PORT_FLAGS]
        return {flag: p.getsockname()[1] for flag, p in zip(PORT_FLAGS, probes, strict=True)}


def s3_client(address, access_key=None, secret_key=None):
    """A client that tries each request once. Without keys, it is anonymous."""
    pool = urllib3.PoolManager(retries=False, timeout=30, maxsize=4)
    return minio.Minio(
        address, access_key, secret_key, secure=False, region="us-east-1", http_client=pool
    )


def accepts_writes(client):
    """Writes twice: 4.18 takes a first write, and then no more until it is 15 seconds old."""
    try:
        if not client.bucket_exists("ready"):
            client.make_bucket("ready")
        for name in ("first", "second"):
            client.put_object("ready", name, io.BytesIO(b"probe"), 5)
    except (minio.error.MinioException, urllib3.exceptions.HTTPError):
        return False
    return True


@contextmanager
def weed(command, ports, log, environment):
    """Runs a server on those ports, and then removes the sockets that it leaves in /tmp."""
    command = [*command, *(f"{flag}={port}" for flag, port in ports.items())]
    try:
        with background(command, log, environment) as process:
            yield process
    finally:
        for port in ports.values():
            for file in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                file.unlink(missing_ok=True)


@contextmanager
def seaweedfs_server(folder, program_path=None):
    """Yields the variables that reach it."""
    ports, password = free_ports(), secrets.token_hex(12)
    address, data = f"127.0.0.1:{ports['-s3.port']}", folder / "data"
    data.mkdir(parents=True, exist_ok=True)
    command = [program_path or program("weed"), "-logtostderr", "server", "-s3", f"-dir={data}"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0"]
    command += ["-master.telemetry=false", "-master.peers=none", "-volume.minFreeSpace=0"]
    # Each bucket takes volumes of its own: one at a time here, in place of seven.
    command += ["-volume.max=10000", "-master.volumeSizeLimitMB=1024"]
    growth = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
    keys = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": password}
    with weed(command, ports, folder / "log", keys | growth):
        client = s3_client(address, "tester", password)
        wait_until(lambda: accepts_writes(client), "SeaweedFS")
        yield keys | {"AWS_ENDPOINT_URL": f"http://{address}", "AWS_REGION": "us-east-1"}
