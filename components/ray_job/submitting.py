"""In the step's own pod, submits the RayJob, shows its log, and takes over its artifacts."""

import json
import os
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from ...core.errors import Failure, InputError
from ...core.runs.cluster_job import ClusterJob
from ...core.runs.run import Run
from ...core.runs.task import running_task
from ...core.spec import Spec
from ...core.spec.pods import RAY_JOB_VARIABLE
from .exchange import LOG_FILE, RESULT_FILE, ArtifactCopy, StepRequest, StepResult
from .manifest import RAY_JOB, manifest

#: The last comes with `ray[default]`, without which Ray's pods never become ready.
_NEEDED_MODULES = ("ray", "aiohttp_cors")


def run_as_ray_job(component: str, arguments: dict[str, Any], run: Run, spec: Spec) -> bool | None:
    """Has the same effects as `run_step`, and returns the step's decision."""
    artifacts = {name: value for name, value in arguments.items() if hasattr(value, "metadata")}
    request = StepRequest(
        component=component,
        model_name=run.name,
        run_id=run.id,
        values={name: value for name, value in arguments.items() if name not in artifacts},
        artifacts={name: ArtifactCopy.of(artifact) for name, artifact in artifacts.items()},
    )
    job = ClusterJob(RAY_JOB, run, component)
    database_variables = json.loads(os.environ[RAY_JOB_VARIABLE])
    with running_task(component) as task:
        task.join(run)
        ray_job = manifest(job, spec.cluster, _ray_version(), database_variables)
        with job.completed(ray_job, request.to_bytes(), _LogFollower(job).show_new_lines):
            result = run.store.find(job.path(RESULT_FILE), StepResult)
        if result is None:
            raise Failure(f"The {job} was stopped before it had a result. Run again.")
        for name, artifact in result.artifacts.items():
            artifact.write_to(artifacts[name])
    return result.decision


def _ray_version() -> str:
    """The job's pods have this pod's image."""
    if not all(map(find_spec, _NEEDED_MODULES)):
        raise InputError(
            "cluster.data_pods needs ray[default] in the image. Build it from docker/Dockerfile, "
            "or install userfold's `kuberay` extra in it."
        )
    return version("ray")


class _LogFollower:
    """Prints the job's log as this step's, where Kubeflow's UI and `submit --wait` look."""

    def __init__(self, job: ClusterJob) -> None:
        self._job = job
        self._shown = ""

    def show_new_lines(self) -> None:
        log = (self._job.run.store.read(self._job.path(LOG_FILE)) or b"").decode()
        print(log.removeprefix(self._shown), end="", flush=True)
        self._shown = log
