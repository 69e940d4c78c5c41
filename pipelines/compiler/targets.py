"""Compiles either pipeline for Kubeflow, for its Kubernetes API, or for Argo alone."""

from pathlib import Path
from typing import Any

import yaml

from ...core.errors import InputError, did_you_mean
from ...core.locations import DEFAULT_CLUSTER_STORE
from ...core.spec import Spec
from ..graph import Graph
from ..retrain import retraining_graph
from ..score import scoring_graph
from .argo import cron_workflow, workflow_template
from .kubeflow import CompiledPipeline, compile_graph

_GRAPHS = {"retrain": retraining_graph, "score": scoring_graph}
_TARGETS = ("kfp", "kubernetes", "argo")


def compile_pipeline(
    spec: Spec,
    output: str | Path,
    *,
    store: str = DEFAULT_CLUSTER_STORE,
    target: str = "kfp",
    cron: str | None = None,
    pipeline: str = "retrain",
) -> None:
    """Write YAML with the spec baked in. `cron` adds a CronWorkflow to the `argo` target."""
    text = render_yaml(_named_graph(pipeline, spec, store), target, cron)
    Path(output).parent.mkdir(parents=True, exist_ok=True)
    Path(output).write_text(text, encoding="utf-8")


def compile_for_kubeflow(pipeline: str, spec: Spec, store: str) -> CompiledPipeline:
    return compile_graph(_named_graph(pipeline, spec, store))


def render_yaml(graph: Graph, target: str, cron: str | None = None) -> str:
    if target not in _TARGETS:
        raise InputError(f"There is no target {target!r}. {did_you_mean(target, _TARGETS)}")
    if cron and target != "argo":
        raise InputError(
            "--cron is for --target argo. On Kubeflow, use `userfold schedule create`."
        )
    if target == "kfp":
        return compile_graph(graph).to_yaml()
    if target == "kubernetes":
        return yaml.safe_dump_all(_kubernetes_objects(compile_graph(graph)))
    objects = [workflow_template(graph)]
    if cron:
        objects.append(cron_workflow(graph.name, cron))
    return yaml.safe_dump_all(objects, sort_keys=False)


def _named_graph(pipeline: str, spec: Spec, store: str) -> Graph:
    if pipeline not in _GRAPHS:
        raise InputError(f"There is no pipeline {pipeline!r}. {did_you_mean(pipeline, _GRAPHS)}")
    return _GRAPHS[pipeline](spec, store)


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
