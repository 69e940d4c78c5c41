"""Starts runs, without changing what the pipeline's run form offers."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from ..compiler.compiled import CompiledPipeline
from .connection import Kubeflow
from .uploading import find_uploaded, pipeline_file


def find_experiment(kubeflow: Kubeflow, name: str) -> Any:
    experiments = kubeflow.every("experiments", namespace=kubeflow.namespace)
    return next((found for found in experiments if found.display_name == name), None)


@contextmanager
def run_settings(
    kubeflow: Kubeflow, compiled: CompiledPipeline, account: str | None
) -> Iterator[dict[str, Any]]:
    """What a run and a schedule share. Caching is not mentioned, so the tasks' opt-out holds.

    The form offers the newest version, so a pipeline that is not uploaded goes in the request.
    """

    def create_experiment() -> Any:
        with kubeflow.calling("create an experiment") as client:
            return client.create_experiment(compiled.name, namespace=kubeflow.namespace)

    experiment, _ = kubeflow.find_or_create(
        lambda: find_experiment(kubeflow, compiled.name), create_experiment
    )
    settings = {"experiment_id": experiment.experiment_id, "service_account": account}
    if version := find_uploaded(kubeflow, compiled):
        # Pinned: following the newest version can defeat a schedule's one run at a time.
        yield settings | {
            "pipeline_id": version.pipeline_id,
            "version_id": version.pipeline_version_id,
        }
    else:
        with pipeline_file(compiled) as file:
            yield settings | {"pipeline_package_path": file}


def start_run(
    kubeflow: Kubeflow, compiled: CompiledPipeline, account: str | None, force: bool
) -> str:
    name = f"{compiled.name} {datetime.now(UTC):%Y-%m-%d %H:%M:%S}"
    with (
        run_settings(kubeflow, compiled, account) as settings,
        kubeflow.calling("start the run") as client,
    ):
        return client.run_pipeline(job_name=name, params={"force": force}, **settings).run_id
