"""Makes a compiled pipeline the newest version, which is the one that the run form offers."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from ...core.errors import Failure
from ..compiler.compiled import CompiledPipeline
from .connection import Kubeflow, Refused

_MOST_UPLOADS = 3


class Uploaded(NamedTuple):
    pipeline_id: str
    version_id: str
    is_new: bool


@contextmanager
def pipeline_file(compiled: CompiledPipeline) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, f"{compiled.name}.yaml")
        file.write_text(compiled.to_yaml(), encoding="utf-8")
        yield str(file)


def _content_mark(compiled: CompiledPipeline) -> str:
    """The first version takes the pipeline's name, so its description identifies the content."""
    return f"userfold content {compiled.digest}"


def find_pipeline(kubeflow: Kubeflow, name: str) -> Any:
    # By listing, because look-up by name ignores the namespace.
    pipelines = kubeflow.every("pipelines", namespace=kubeflow.namespace)
    return next((found for found in pipelines if found.display_name == name), None)


def list_versions(kubeflow: Kubeflow, pipeline: Any) -> list[Any]:
    """The oldest first."""
    versions = kubeflow.every("pipeline_versions", pipeline_id=pipeline.pipeline_id)
    return sorted(versions, key=lambda version: version.created_at)


def find_uploaded(kubeflow: Kubeflow, compiled: CompiledPipeline) -> Any:
    """The newest version with this very content, or None."""
    pipeline = find_pipeline(kubeflow, compiled.name)
    versions = list_versions(kubeflow, pipeline) if pipeline else []
    same = [version for version in versions if version.description == _content_mark(compiled)]
    return same[-1] if same else None


def upload(kubeflow: Kubeflow, compiled: CompiledPipeline) -> Uploaded:
    name, mark = compiled.name, _content_mark(compiled)

    def create_pipeline() -> Any:
        with pipeline_file(compiled) as file, kubeflow.calling("take the pipeline") as client:
            return client.upload_pipeline(file, name, mark, kubeflow.namespace)

    pipeline, is_new = kubeflow.find_or_create(
        lambda: find_pipeline(kubeflow, name), create_pipeline
    )
    for uploads in count():
        versions = list_versions(kubeflow, pipeline)
        # Times are in whole seconds, so several versions may be the newest.
        newest = [version for version in versions if version.created_at == versions[-1].created_at]
        if newest and all(version.description == mark for version in newest):
            return Uploaded(pipeline.pipeline_id, newest[-1].pipeline_version_id, is_new)
        if uploads == _MOST_UPLOADS:
            break
        time.sleep(1 if uploads else 0)
        _add_version(kubeflow, compiled, pipeline, {version.display_name for version in versions})
        is_new = True
    raise Failure(f"Someone else keeps uploading other versions of {name}. Try again.")


def _add_version(
    kubeflow: Kubeflow, compiled: CompiledPipeline, pipeline: Any, taken: set[str]
) -> None:
    """A spec that is gone back to is uploaded again under another name, to be the newest."""
    name = plain_name = f"{compiled.name}-{compiled.digest}"
    for number in count(2):
        if name not in taken:
            break
        name = f"{plain_name}-{number}"
    try:
        with pipeline_file(compiled) as file, kubeflow.calling("take the version") as client:
            client.upload_pipeline_version(
                file, name, pipeline.pipeline_id, description=_content_mark(compiled)
            )
    except Refused as refusal:
        if refusal.status != 409:  # which means that someone else just uploaded the same
            raise
