"""Times each step's own command in the image, and what `userfold verify` costs while it waits.

`verify` runs against the tests' stand-in for Kubeflow, which starts each step in a new read-only
container with the default CPU limit. Before each, the image's files are dropped from the page
cache. This needs what the container tests need, and USERFOLD_TEST_DATA.
"""

import argparse
import compileall
import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
from measuring import USERFOLD

from userfold.core.spec.cluster import Cluster
from userfold.core.spec.pods import pod_settings
from userfold.core.store import open_store

ROOT = Path(__file__).parents[1]
LAYERS = ("cli", "components", "core", "pipelines")
MARK = "measured "
#: Runs in the container, so that the time to start the container is not counted.
STOPWATCH = f"""
import json, os, resource, subprocess, sys, time
started, figures = time.perf_counter(), {{"imports": []}}
step = subprocess.Popen(
    sys.argv[1:], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
    env=os.environ | {{"PYTHONPROFILEIMPORTTIME": "1"}},
)
for line in step.stdout:
    if line.startswith("import time:"):
        if line.split()[-1] in ("torch", "duckdb", "ray"):
            figures["imports"].append(line.split()[-1])
        continue
    if line.startswith("start: "):
        figures |= {{"step": line.split()[1], "start": time.perf_counter() - started}}
    print(line, end="")
status = step.wait()
cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
print({MARK!r} + json.dumps(figures | {{"total": time.perf_counter() - started, "cpu": cpu}}))
sys.exit(status)
"""


def drop_from_page_cache(folder: Path) -> None:
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):  # a link
                descriptor = os.open(
                    Path(parent, name), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                )
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
                os.close(descriptor)


@contextlib.contextmanager
def engine(kept_folder: Path | None) -> Iterator[tuple[Any, list[str]]]:
    """Yields podman with the image, and the options that give an older image today's code."""
    from support.containers import Podman, podman_with_image

    if kept_folder is None:
        with podman_with_image(Path(tempfile.mkdtemp(prefix="pod-"))) as (podman, _):
            yield podman, []
        return
    kept_folder.mkdir(parents=True, exist_ok=True)
    podman = Podman(kept_folder)
    if "userfold" not in podman("images"):
        podman.build_userfold()
    for layer in LAYERS:
        compileall.compile_dir(ROOT / layer, quiet=1)
    package = "/opt/venv/lib/python3.11/site-packages/userfold"
    try:
        yield podman, [f"--volume={ROOT / layer}:{package}/{layer}:ro" for layer in LAYERS]
    finally:
        podman.remove_containers()


def follow(verify: psutil.Popen, runs: dict[str, Any]) -> str:
    """Waits for the command, and describes its CPU time before and while the steps ran."""
    samples, total = [], 0.0
    while verify.poll() is None:
        with contextlib.suppress(psutil.Error):
            total = sum(verify.cpu_times()[:2])
        if any(run.running_step for run in list(runs.values())):
            samples.append((time.perf_counter(), total))
        time.sleep(0.1)
    if verify.returncode:
        sys.exit("verify failed.")
    (first_time, first_cpu), (last_time, last_cpu) = samples[0], samples[-1]
    waited = last_time - first_time
    return (
        f"verify itself: {total:.1f} s of CPU, of which {first_cpu:.1f} s before the first step. "
        f"Waiting for {waited:.0f} s took {(last_cpu - first_cpu) / waited:.1%} of a core."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep or find the image")
    parser.add_argument("--warm", action="store_true", help="leave the page cache alone")
    options = parser.parse_args()
    sys.path.append(str(ROOT / "tests"))
    from support.containers import IMAGE
    from support.kubeflow import Backend, serving
    from support.servers import minio_server
    from support.workflows import Execution

    contract = Path(os.environ["USERFOLD_TEST_DATA"], "contracts/kfp-api.swagger.json")
    backend = Backend(json.loads(contract.read_text()))
    cpus = pod_settings(Cluster.model_validate({}), "step").limits["cpu"]
    with (
        engine(options.keep) as (podman, mounts),
        tempfile.TemporaryDirectory() as scratch,
        minio_server(Path(scratch)) as secret,
        serving(backend) as host,
    ):

        def launch(image: str, command: list[str], variables: dict[str, str], folder: Path) -> Any:
            if not options.warm:
                drop_from_page_cache(podman.folder / "root/overlay")
            flags = [f"--cpus={cpus}", f"--volume={folder}:{folder}", *mounts]
            flags += [f"--env={name}" for name in variables]
            stopwatch = ["python3", "-S", "-c", STOPWATCH]
            return [*podman.command, *podman.confinement(), *flags, image, *stopwatch, *command]

        os.environ.update(secret | podman.environment | {"USERFOLD_TOKEN": "right"})
        open_store("s3://userfold").prepare()
        pods = Path(scratch, "pods")
        backend.start = lambda run, pipeline: Execution(run, pipeline, pods, secret, launch)
        arguments = ["verify", f"--image={IMAGE}", f"--host={host}", "--namespace=team"]
        summary = follow(psutil.Popen([USERFOLD, *arguments]), backend.workflows)

    print("\n| Step | Until its work starts | In all | CPU | Imports |\n|---|---|---|---|---|")
    [run] = backend.workflows.values()
    for log in run.logs.values():
        step = json.loads(log.rpartition(MARK)[2].splitlines()[0])
        times = " | ".join(f"{step[key]:.1f} s" for key in ("start", "total", "cpu"))
        print(f"| {step['step']} | {times} | {', '.join(step['imports'])} |")
    print(f"\n{summary}")


if __name__ == "__main__":
    main()
