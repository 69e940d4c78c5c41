"""Podman with storage of its own, and an image built without any registry."""

import contextlib
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import torch

from .job import ROOT
from .servers import background, program, unavailable, wait_until

IMAGE = "localhost/userfold:test"
_CACHE = ROOT / ".services/images"
_SETTINGS = """
[containers]
cgroups = "no-conmon"
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    return done.stdout


def _base_system():
    archive = _CACHE / "python.tar"
    if not archive.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        sources = list(Path("/etc/apt/sources.list.d").glob("debian.sources"))
        packages = "--include=python3,python3-venv,ca-certificates"
        draft = _CACHE / "draft.tar"
        _run(program("mmdebstrap"), "--variant=apt", packages, "bookworm", draft, *sources)
        # The official Python images have no bytecode either.
        _run("tar", "--delete", "--wildcards", "-f", draft, "*.pyc")
        draft.rename(archive)
    return archive


def _wheels():
    """Downloaded out here, where pip knows this machine's indexes and certificates."""
    folder, pins = _CACHE / "wheels", ROOT / "constraints.txt"
    wanted = pins.read_text() + (ROOT / "pyproject.toml").read_text()
    downloaded_for = folder / "downloaded-for.txt"
    if not downloaded_for.exists() or downloaded_for.read_text() != wanted:
        packages = [f"{ROOT}[delta,federated,kuberay,lmdb,mlflow,mongodb,sql]", "setuptools"]
        _run(sys.executable, "-m", "pip", "download", "-d", folder, "-c", pins, *packages)
        downloaded_for.write_text(wanted)
    return folder


def fetch_image_parts():
    """Does the slow downloads ahead of the first test that needs the image."""
    _base_system()
    _wheels()


class Podman:
    def __init__(self, folder):
        self.folder = folder
        self.cgroup = f"/userfold-test-{uuid.uuid4().hex[:8]}"
        (folder / "containers.conf").write_text(_SETTINGS)
        self.environment = {"CONTAINERS_CONF": str(folder / "containers.conf")}
        self.command = [program("podman"), "--storage-driver=overlay"]
        self.command += [f"--{name}={folder / name}" for name in ("root", "runroot", "tmpdir")]

    def __call__(self, *arguments):
        return _run(*self.command, *arguments, env=os.environ | self.environment)

    def build(self, file, tag, base, context, *options):
        isolated = ["--pull-never", "--isolation=chroot", "--network=host", "--layers=false"]
        naming = ["-f", file, "-t", tag, f"--build-arg=BASE_IMAGE={base}"]
        self("build", *isolated, *naming, *options, context)

    def confinement(self, memory="4g"):
        """Returns the arguments that run a container as closed as a pod."""
        limits = [f"--memory={memory}", f"--cgroup-parent={self.cgroup}", "--pull=never"]
        closed = ["--read-only", "--read-only-tmpfs=false", "--tmpfs=/tmp", "--cap-drop=all"]
        return ["run", "--rm", "--network=host", *limits, *closed]

    def remove_containers(self):
        self("rm", "--all", "--force")
        for group in Path("/sys/fs/cgroup").glob(f"*{self.cgroup}"):
            with contextlib.suppress(OSError):
                group.rmdir()

    def build_userfold(self):
        self("import", _base_system(), "localhost/base")
        self.build(
            ROOT / "docker/Dockerfile",
            IMAGE,
            "localhost/base",
            ROOT,
            f"--target={'cuda' if torch.version.cuda else 'cpu'}",
            f"--volume={_wheels()}:/wheels:ro",
            "--build-arg=PIP_FIND_LINKS=/wheels",
            "--build-arg=PIP_NO_INDEX=1",
        )


@contextlib.contextmanager
def podman_with_image(folder):
    """Yields the command, and the address of its Docker-compatible service."""
    if os.geteuid() != 0 or sys.version_info[:2] != (3, 11):
        unavailable("the container tests need root, and Debian 12's Python 3.11")
    podman = Podman(folder)
    try:
        podman.build_userfold()
        socket = folder / "api.sock"
        service = [*podman.command, "system", "service", "--time=0", f"unix://{socket}"]
        with background(service, folder / "service.log", podman.environment):
            wait_until(socket.exists, "podman")
            yield podman, f"unix://{socket}"
    finally:
        podman.remove_containers()
        subprocess.run(["umount", folder / "root/overlay"], capture_output=True)
        shutil.rmtree(folder, ignore_errors=True)
