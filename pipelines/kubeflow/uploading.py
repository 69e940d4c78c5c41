"""Creates the pipeline or adds a version, unless that content is there already."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from ..compiled import Compiled
from .connection import Kubeflow


class Uploaded(NamedTuple):
    name: str
    pipeline_id: str
    version_id: str
    is_new: bool
    is_newest: bool


def upload(kubeflow: Kubeflow, compiled: Compiled) -> Uploaded:
    name, namespace = compiled.name, kubeflow.namespace
    # The first version takes the pipeline's name and description, so the mark goes there.
    description = f"userfold content {compiled.digest}"

    def find_pipeline() -> Any:
        # By listing, because look-up by name ignores the namespace.
        pipelines = kubeflow.every("pipelines", namespace=namespace)
        return next((found for found in pipelines if found.display_name == name), None)

    def versions() -> list[Any]:
        return kubeflow.every("pipeline_versions", pipeline_id=pipeline.pipeline_id)

    def find_version() -> Any:
        return next((found for found in versions() if found.description == description), None)

    def create_pipeline() -> Any:
        with kubeflow.calling("take the pipeline") as client:
            return client.upload_pipeline(str(file), name, description, namespace)

    def create_version() -> Any:
        with kubeflow.calling("take the version") as client:
            return client.upload_pipeline_version(
                str(file),
                f"{name}-{compiled.digest}",
                pipeline.pipeline_id,
                description=description,
            )

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, f"{name}.yaml")
        file.write_text(compiled.to_yaml(), encoding="utf-8")
        pipeline, new_pipeline = kubeflow.find_or_create(find_pipeline, create_pipeline)
        version, new_version = kubeflow.find_or_create(find_version, create_version)
    is_newest = all(other.created_at <= version.created_at for other in versions())
    is_new = new_pipeline or new_version
    return Uploaded(name, pipeline.pipeline_id, version.pipeline_version_id, is_new, is_newest)
