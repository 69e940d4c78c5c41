"""Compiles the pipeline for Kubeflow, for its Kubernetes API, or for Argo alone."""

from pathlib import Path
from typing import Any

import yaml

from ...core.errors import InputError, did_you_mean
from ...core.locations import DEFAULT_CLUSTER_STORE, absolute
from ...core.spec import Spec
from .argo import cron_workflow, workflow_template
from .compiled import CompiledPipeline
from .definition import define_pipeline

TARGETS = ("kfp", "kubernetes", "argo")


def compile_pipeline(
    spec: Spec,
    output: str | Path,
    *,
    store: str = DEFAULT_CLUSTER_STORE,
    target: str = "kfp",
    cron: str | None = None,
) -> None:
    """Write YAML with the spec baked in. `cron` adds a CronWorkflow to the `argo` target."""
    if target not in TARGETS:
        raise InputError(f"There is no target {target!r}. {did_you_mean(target, TARGETS)}")
    if cron and target != "argo":
        raise InputError(
            "--cron is for --target argo. On Kubeflow, use `userfold schedule create`."
        )
    compiled = compile_spec(spec, store, fixed_gpus=target == "argo")
    if target == "kfp":
        text = compiled.to_yaml()
    elif target == "kubernetes":
        text = yaml.safe_dump_all(_kubernetes_objects(compiled))
    else:
        schedule = [cron_workflow(compiled.name, cron)] if cron else []
        text = yaml.safe_dump_all([workflow_template(compiled, spec), *schedule], sort_keys=False)
    Path(output).parent.mkdir(parents=True, exist_ok=True)
    Path(output).write_text(text, encoding="utf-8")


def compile_spec(spec: Spec | None, store: str, fixed_gpus: bool = False) -> CompiledPipeline:
    return CompiledPipeline.of(define_pipeline(spec, absolute(store), fixed_gpus))


def _kubernetes_objects(compiled: CompiledPipeline) -> list[dict[str, Any]]:
    # Versions are immutable, so other content must have another name.
    name, version = compiled.name, f"{compiled.name}-{compiled.digest}"
    content = {"pipelineSpec": compiled.pipeline, "platformSpec": compiled.platform}
    objects = {
        "Pipeline": (name, {}),
        "PipelineVersion": (version, {"pipelineName": name, **content}),
    }
    return [
        {
            "apiVersion": "pipelines.kubeflow.org/v2beta1",
            "kind": kind,
            "metadata": {"name": title},
            "spec": {"displayName": title, **fields},
        }
        for kind, (title, fields) in objects.items()
    ]
