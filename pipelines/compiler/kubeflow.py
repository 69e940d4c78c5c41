"""Renders a graph with KFP's SDK, and holds the compiled pipeline that Kubeflow takes."""

import inspect
import math
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from kfp import compiler, dsl, kubernetes

from ...core.documents import fingerprint
from ...core.spec.section import parse_size
from ..graph import (
    RETRY_FACTOR,
    RETRY_PAUSE,
    Condition,
    FormField,
    Graph,
    Group,
    Node,
    Placeholder,
    Task,
    TaskOutput,
    walk,
)

# Argo counts this from the first attempt and makes it the retry's deadline. KFP's default of
# an hour would cut a long training short.
_RETRY_WINDOW = "720h"


class CompiledPipeline(NamedTuple):
    """The two plain documents that KFP's YAML holds."""

    pipeline: dict[str, Any]
    platform: dict[str, Any]  # the Kubernetes settings; empty if there are none

    @classmethod
    def compile(cls, pipeline_or_component: Any) -> "CompiledPipeline":
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "pipeline.yaml")
            compiler.Compiler().compile(pipeline_or_component, str(file))
            compiled = cls.from_yaml(file.read_text(encoding="utf-8"))
        for pod in compiled.pods.values():
            # The SDK writes `optional` for each secret, and backends before 2.15 refuse that field.
            for secret in (*pod.get("secretAsEnv", []), *pod.get("secretAsVolume", [])):
                secret.pop("optional", None)
        return compiled

    @classmethod
    def from_yaml(cls, text: str) -> "CompiledPipeline":
        documents = list(yaml.safe_load_all(text))
        return cls(documents[0], documents[1] if len(documents) > 1 else {})

    def to_yaml(self) -> str:
        return yaml.safe_dump_all(document for document in self if document)

    @property
    def name(self) -> str:
        return self.pipeline["pipelineInfo"]["name"]

    @property
    def digest(self) -> str:
        return fingerprint(self.pipeline, self.platform)[:12]

    @property
    def defaults(self) -> dict[str, Any]:
        """These are the run form's fields, with their default values."""
        parameters = self.pipeline["root"].get("inputDefinitions", {}).get("parameters", {})
        return {name: parameter.get("defaultValue") for name, parameter in parameters.items()}

    @property
    def tasks(self) -> dict[str, Any]:
        """These are the tasks that run a container, at any depth of the graph."""
        tasks = {}
        for component in (self.pipeline["root"], *self.pipeline["components"].values()):
            for name, task in component.get("dag", {}).get("tasks", {}).items():
                if "executorLabel" in self.component(task):
                    tasks[name] = task
        return tasks

    def component(self, task: dict[str, Any]) -> dict[str, Any]:
        return self.pipeline["components"][task["componentRef"]["name"]]

    @property
    def pods(self) -> dict[str, Any]:
        """These are the Kubernetes settings, by executor."""
        if not self.platform:
            return {}
        return self.platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]

    def executor(self, task_name: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns a task's container and its Kubernetes settings. An importer has neither."""
        label = self.component(self.tasks[task_name])["executorLabel"]
        executor = self.pipeline["deploymentSpec"]["executors"][label]
        return executor.get("container", {}), self.pods.get(label, {})


def compile_graph(graph: Graph) -> CompiledPipeline:
    # KFP cannot define a pipeline while it is defining another, so the nested ones come first.
    groups = {
        block for _, blocks in walk(graph.nodes) for block in blocks if isinstance(block, Group)
    }
    nested = {group: _define_pipeline(graph, group.name, group.nodes, {}) for group in groups}
    pipeline = _define_pipeline(graph, graph.name, graph.nodes, nested, graph.exit_task)
    return CompiledPipeline.compile(pipeline)


def _define_pipeline(
    graph: Graph,
    name: str,
    nodes: list[Node],
    nested: dict[Group, Any],
    exit_task: Task | None = None,
) -> Any:
    def pipeline(*parameters: Any) -> None:
        builder = _Builder(graph, dict(zip(graph.form, parameters, strict=True)), nested)
        if exit_task is None:
            builder.add_nodes(nodes)
            return
        # It takes no PipelineTaskFinalStatus, which Kubeflow 2.5 refuses and 2.17 fills in wrongly.
        with dsl.ExitHandler(builder.add_task(exit_task), name="steps"):
            builder.add_nodes(nodes)

    # KFP reads a pipeline's parameters from its function's signature.
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    fields = [
        inspect.Parameter(field, kind, default=default, annotation=type(default))
        for field, default in graph.form.items()
    ]
    pipeline.__signature__ = inspect.Signature(fields)  # pyright: ignore[reportFunctionMemberAccess]
    return dsl.pipeline(pipeline, name=name, description=graph.description)


class _Builder:
    """Adds a graph's nodes to the KFP pipeline that is being defined."""

    def __init__(self, graph: Graph, parameters: dict[str, Any], nested: dict[Group, Any]) -> None:
        self._graph = graph
        self._parameters = parameters
        self._nested = nested
        self._kfp_tasks: dict[Task | Group, dsl.PipelineTask] = {}

    def add_nodes(self, nodes: list[Node]) -> None:
        for node in nodes:
            match node:
                case Task():
                    self.add_task(node)
                case Condition():
                    returned = self._kfp_tasks[node.task].outputs["Output"]
                    with dsl.If(returned == True, name=node.name):  # noqa: E712
                        self.add_nodes(node.nodes)
                case Group():
                    kfp_task = self._nested[node](**self._parameters)
                    self._kfp_tasks[node] = kfp_task.set_caching_options(False)

    def add_task(self, task: Task) -> dsl.PipelineTask:
        arguments = {name: self._resolve(value) for name, value in task.arguments.items()}
        kfp_task = self._kfp_tasks[task] = task.component(**arguments)
        kfp_task.after(*(self._kfp_tasks[earlier] for earlier in task.after))
        kfp_task.set_container_image(self._resolve(self._graph.image_of(task)))
        cluster = self._graph.cluster
        _configure_pod(kfp_task, task, self._graph)
        if task.pod == "train" and cluster.gpus:
            assert task.placed_by
            placement = self._kfp_tasks[task.placed_by].outputs
            kfp_task.set_accelerator_type(cluster.gpu_resource)
            kfp_task.set_accelerator_limit(arguments["gpus"])
            kubernetes.add_node_selector_json(kfp_task, placement["node_selector"])
            kubernetes.add_toleration_json(kfp_task, placement["tolerations"])
        return kfp_task

    def _resolve(self, argument: Any) -> Any:
        match argument:
            case FormField():
                return (self._graph.fixed | self._parameters)[argument.name]
            case TaskOutput():
                return self._kfp_tasks[argument.task].outputs[argument.name]
            case Placeholder.RUN_ID:
                return dsl.PIPELINE_JOB_ID_PLACEHOLDER
        return argument


def _configure_pod(kfp_task: dsl.PipelineTask, task: Task, graph: Graph) -> None:
    """Gives a task its resources, retries, metadata, secrets and volumes."""
    cluster, settings = graph.cluster, graph.settings_of(task)
    # KFP's cache looks at URIs, never contents, and would serve last week's data as new.
    kfp_task.set_caching_options(False)
    kfp_task.set_cpu_request(settings.requests["cpu"])
    kfp_task.set_cpu_limit(settings.limits["cpu"])
    kfp_task.set_memory_request(_without_fraction(settings.requests["memory"]))
    kfp_task.set_memory_limit(_without_fraction(settings.limits["memory"]))
    if task.is_retried:
        policy = {"policy": cluster.retry_policy} if cluster.retry_policy else {}
        kfp_task.set_retry(cluster.retries, RETRY_PAUSE, RETRY_FACTOR, _RETRY_WINDOW, **policy)
    else:
        kfp_task.set_retry(0)
    if deadline := graph.deadline_of(task):
        kubernetes.set_timeout(kfp_task, deadline)
    for key, value in graph.pod_metadata["labels"].items():
        kubernetes.add_pod_label(kfp_task, key, value)
    for key, value in graph.pod_metadata.get("annotations", {}).items():
        kubernetes.add_pod_annotation(kfp_task, key, value)
    if cluster.image_pull_secrets:
        kubernetes.set_image_pull_secrets(kfp_task, cluster.image_pull_secrets)
    if settings.secret_variables:
        kubernetes.use_secret_as_env(kfp_task, settings.secret, settings.secret_variables)
    if settings.secret_folder:
        kubernetes.use_secret_as_volume(kfp_task, settings.secret, settings.secret_folder)
    for name, value in settings.variables.items():
        kfp_task.set_env_variable(name, value)
    for volume in settings.scratch_volumes:
        kubernetes.empty_dir_mount(
            kfp_task, volume.name, volume.path, volume.medium, volume.size_limit
        )


def _without_fraction(memory: str) -> str:
    """KFP refuses a size such as 1.5Gi, which Kubernetes takes."""
    return f"{math.ceil(parse_size(memory) / 2**20)}Mi" if "." in memory else memory
