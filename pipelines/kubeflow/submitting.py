"""Uploads a compiled pipeline, and starts runs of it.

Only `upload` changes the newest version, which is the one that the run form offers.
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from ...core.errors import Failure
from ..compiler.kubeflow import CompiledPipeline
from .client import Kubeflow, KubeflowError

_MAX_UPLOADS = 3


class Uploaded(NamedTuple):
    """The newest version of a pipeline, and whether this upload created it."""

    pipeline_id: str
    version_id: str
    is_new: bool


@contextmanager
def pipeline_file(compiled: CompiledPipeline) -> Iterator[str]:
    """Yields the path of a temporary YAML file, because the kfp client takes only files."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, f"{compiled.name}.yaml")
        file.write_text(compiled.to_yaml(), encoding="utf-8")
        yield str(file)


def _version_description(compiled: CompiledPipeline) -> str:
    """Identifies the content. A name cannot, as the first version takes the pipeline's name."""
    return f"userfold content {compiled.digest}"


def find_pipeline(kubeflow: Kubeflow, name: str) -> Any:
    # This lists all pipelines, because kfp's look-up by name ignores the namespace.
    pipelines = kubeflow.list_all("pipelines", namespace=kubeflow.namespace)
    return next((pipeline for pipeline in pipelines if pipeline.display_name == name), None)


def list_versions(kubeflow: Kubeflow, pipeline: Any) -> list[Any]:
    """Returns the pipeline's versions, oldest first."""
    versions = kubeflow.list_all("pipeline_versions", pipeline_id=pipeline.pipeline_id)
    return sorted(versions, key=lambda version: version.created_at)


def find_uploaded(kubeflow: Kubeflow, compiled: CompiledPipeline) -> Any:
    """Returns the newest version with exactly this content, or None."""
    pipeline = find_pipeline(kubeflow, compiled.name)
    versions = list_versions(kubeflow, pipeline) if pipeline else []
    matching = [
        version for version in versions if version.description == _version_description(compiled)
    ]
    return matching[-1] if matching else None


def upload(kubeflow: Kubeflow, compiled: CompiledPipeline) -> Uploaded:
    """Uploads the pipeline, unless its newest version already has the same content."""
    name = compiled.name
    description = _version_description(compiled)

    def create_pipeline() -> Any:
        with pipeline_file(compiled) as file, kubeflow.request("upload the pipeline") as client:
            return client.upload_pipeline(file, name, description, kubeflow.namespace)

    pipeline, is_new = kubeflow.find_or_create(
        lambda: find_pipeline(kubeflow, name), create_pipeline
    )
    for upload_count in count():
        versions = list_versions(kubeflow, pipeline)
        # Times are in whole seconds, so several versions may be the newest.
        newest = [version for version in versions if version.created_at == versions[-1].created_at]
        if newest and all(version.description == description for version in newest):
            return Uploaded(pipeline.pipeline_id, newest[-1].pipeline_version_id, is_new)
        if upload_count == _MAX_UPLOADS:
            break
        if upload_count > 0:
            time.sleep(1)
        _add_version(kubeflow, compiled, pipeline, {version.display_name for version in versions})
        is_new = True
    raise Failure(f"Someone else keeps uploading other versions of {name}. Try again.")


def _add_version(
    kubeflow: Kubeflow, compiled: CompiledPipeline, pipeline: Any, used_names: set[str]
) -> None:
    """Uploads a version. Content that was uploaded before gets a number after its name."""
    name = plain_name = f"{compiled.name}-{compiled.digest}"
    for number in count(2):
        if name not in used_names:
            break
        name = f"{plain_name}-{number}"
    try:
        with pipeline_file(compiled) as file, kubeflow.request("upload the version") as client:
            client.upload_pipeline_version(
                file, name, pipeline.pipeline_id, description=_version_description(compiled)
            )
    except KubeflowError as error:
        if error.status != 409:  # a 409 means that someone else has just uploaded the same content
            raise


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

    experiment, _ = kubeflow.find_or_create(
        lambda: find_experiment(kubeflow, compiled.name), create_experiment
    )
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
