"""Writes a compiled pipeline for Kubeflow, for its Kubernetes API, or for Argo alone."""

from pathlib import Path
from typing import Any

import yaml

from ...core.errors import InputError, did_you_mean
from ...core.spec import Spec
from .argo import cron_workflow, workflow_template
from .compiled import CompiledPipeline

TARGETS = ("kfp", "kubernetes", "argo")


def write_pipeline(
    compiled: CompiledPipeline, spec: Spec, output: str | Path, target: str, cron: str | None
) -> None:
    if target not in TARGETS:
        raise InputError(f"There is no target {target!r}. {did_you_mean(target, TARGETS)}")
    if cron and target != "argo":
        raise InputError(
            "--cron is for --target argo. On Kubeflow, use `userfold schedule create`."
        )
    if target == "kfp":
        text = compiled.to_yaml()
    elif target == "kubernetes":
        text = yaml.safe_dump_all(_kubernetes_objects(compiled))
    else:
        objects = [workflow_template(compiled, spec)]
        if cron:
            objects.append(cron_workflow(compiled.name, cron))
        text = yaml.safe_dump_all(objects, sort_keys=False)
    Path(output).parent.mkdir(parents=True, exist_ok=True)
    Path(output).write_text(text, encoding="utf-8")


def _kubernetes_objects(compiled: CompiledPipeline) -> list[dict[str, Any]]:
    # Versions are immutable, so other content must have another name.
    version_name = f"{compiled.name}-{compiled.digest}"
    version = {
        "pipelineName": compiled.name,
        "pipelineSpec": compiled.pipeline,
        "platformSpec": compiled.platform,
    }
    return [
        _kubeflow_object("Pipeline", compiled.name, {}),
        _kubeflow_object("PipelineVersion", version_name, version),
    ]


def _kubeflow_object(kind: str, name: str, fields: dict[str, Any]) -> dict[str, Any]:
    return {
        "apiVersion": "pipelines.kubeflow.org/v2beta1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"displayName": name, **fields},
    }
