"""Starts runs, without changing what the pipeline's run form offers."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from ..compiler.compiled import CompiledPipeline
from .connection import Kubeflow
from .uploading import find_uploaded, pipeline_file


def find_experiment(kubeflow: Kubeflow, name: str) -> Any:
    experiments = kubeflow.list_all("experiments", namespace=kubeflow.namespace)
    return next((experiment for experiment in experiments if experiment.display_name == name), None)


@contextmanager
def run_settings(
    kubeflow: Kubeflow, compiled: CompiledPipeline, service_account: str | None
) -> Iterator[dict[str, Any]]:
    """Yields the arguments that creating a run and creating a schedule have in common.

    They leave caching unset, so that each task's own opt-out applies. A pipeline that has not been
    uploaded is sent in the request, because uploading it would change what the run form offers.
    """

    def create_experiment() -> Any:
        with kubeflow.request("create an experiment") as client:
            return client.create_experiment(compiled.name, namespace=kubeflow.namespace)

    experiment = kubeflow.find_or_create(
        lambda: find_experiment(kubeflow, compiled.name), create_experiment
    ).item
    settings = {"experiment_id": experiment.experiment_id, "service_account": service_account}
    if version := find_uploaded(kubeflow, compiled):
        # The version is pinned, because a schedule that follows the newest one can overlap runs.
        yield settings | {
            "pipeline_id": version.pipeline_id,
            "version_id": version.pipeline_version_id,
        }
    else:
        with pipeline_file(compiled) as file:
            yield settings | {"pipeline_package_path": file}


def start_run(
    kubeflow: Kubeflow, compiled: CompiledPipeline, service_account: str | None, force: bool
) -> str:
    """Starts a run, and returns its id."""
    name = f"{compiled.name} {datetime.now(UTC):%Y-%m-%d %H:%M:%S}"
    with (
        run_settings(kubeflow, compiled, service_account) as settings,
        kubeflow.request("start the run") as client,
    ):
        parameters = {"force": force} if "force" in compiled.defaults else {}
        return client.run_pipeline(job_name=name, params=parameters, **settings).run_id
