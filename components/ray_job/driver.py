"""The RayJob's entry point, which runs the step on the cluster's head."""

import io
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from typing import Any

from ...core.errors import Failure, failure_with_status
from ...core.runs.cluster_job import POLL_SECONDS, REQUEST_FILE, ClusterJob
from ...core.runs.ray_cluster import using_ray
from ...core.runs.run import Run
from ...core.runs.task import RunningTask, exiting_on_failure
from ...core.store import open_store
from ...core.store.outages import waiting_for_store, without_waiting
from .. import run_step
from .exchange import LOG_FILE, RESULT_FILE, ArtifactCopy, StepRequest, StepResult
from .manifest import RAY_JOB


@dataclass
class _Artifact:
    path: str
    metadata: dict[str, Any] = field(default_factory=dict)


def main(location: str, folder: str) -> None:
    """Runs the request in the job's folder of the store at `location`."""
    with exiting_on_failure(RunningTask("ray-job")), waiting_for_store():
        store = open_store(location)
        request = store.load(f"{folder}/{REQUEST_FILE}", StepRequest)
        job = ClusterJob(RAY_JOB, request.run_in(store), request.component)
        job.end_if_orphaned()
        with job.reporting_failure(request.component), _copying_log(job), using_ray("auto"):
            result = _run(request, job.run)
        store.write(job.path(RESULT_FILE), result.to_bytes())


def _run(request: StepRequest, run: Run) -> StepResult:
    with tempfile.TemporaryDirectory() as scratch:
        artifacts = {name: _Artifact(f"{scratch}/{name}") for name in request.artifacts}
        for name, artifact in artifacts.items():
            request.artifacts[name].write_to(artifact)
        try:
            returned = run_step(request.component, **request.values, **artifacts)
        except (SystemExit, Exception) as error:
            # The step has recorded why, in words that hold no user's id.
            failure = run.failure()
            if failure is None:
                raise
            if isinstance(error, Exception):
                traceback.print_exc(file=sys.stdout)
            raise failure_with_status(failure.status, failure.message) from None
        return StepResult(
            decision=returned if isinstance(returned, bool) else None,
            artifacts={name: ArtifactCopy.of(artifact) for name, artifact in artifacts.items()},
        )


class _Log(io.StringIO):
    """Keeps what is printed, and passes it on to Ray's own log."""

    def write(self, text: str) -> int:
        print(text, end="", file=sys.__stdout__, flush=True)
        return super().write(text)


@contextmanager
def _copying_log(job: ClusterJob) -> Iterator[None]:
    """Keeps a copy of the standard output in the store, for the waiting step to show."""
    log, has_ended = _Log(), threading.Event()

    def upload() -> None:
        job.run.store.write(job.path(LOG_FILE), log.getvalue().encode(errors="replace"))

    def keep_uploading() -> None:
        while not has_ended.wait(POLL_SECONDS):
            with suppress(Failure, OSError), without_waiting():
                upload()

    uploader = threading.Thread(target=keep_uploading, daemon=True)
    uploader.start()
    try:
        with redirect_stdout(log):
            yield
    finally:
        has_ended.set()
        uploader.join()
        upload()


if __name__ == "__main__":
    main(*sys.argv[1:])
