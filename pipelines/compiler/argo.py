"""Renders a graph as Argo's objects, for clusters without Kubeflow.

Argo gets one flat DAG, in which each task carries the conditions that are around it.
Each pod runs `argo_step.py`.
"""

import json
from copy import deepcopy
from typing import Any

from ...core.images import CONTAINER_SECURITY, POD_SECURITY, release_check
from ...core.spec.cluster import Cluster
from ..cron import normalise_cron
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

_RUN_STEP = "from userfold.pipelines.argo_step import main\nmain(*sys.argv[1:])\n"
_DECISION_FILE = "/tmp/proceed"
#: Argo takes no resource limit from a parameter, so this field's default is compiled in.
_FIXED_FIELD = "gpus"


def workflow_template(graph: Graph) -> dict[str, Any]:
    tasks = list(walk(graph.nodes))
    deciding_tasks = {task for _, blocks in tasks for task in _deciding_tasks(blocks)}
    dag = {"tasks": [_dag_task(task, blocks) for task, blocks in tasks]}
    templates = [{"name": "pipeline", "dag": dag}]
    for task, _ in tasks:
        templates.append(_template(graph, task, is_deciding=task in deciding_tasks))
    # Argo ignores a parameter that a template lacks, so a trial with another `store` would run
    # in the real one. Kubeflow refuses such a run.
    parameters = [
        {"name": name, "value": _as_text(default)}
        for name, default in (graph.form | graph.fixed).items()
        if name != _FIXED_FIELD
    ]
    workflow = {
        "entrypoint": "pipeline",
        "serviceAccountName": graph.cluster.service_account or "userfold",
        "securityContext": POD_SECURITY,
        **graph.cluster.pull_secrets(),
        "arguments": {"parameters": parameters},
        "templates": templates,
    }
    if graph.exit_task:
        templates.append(_template(graph, graph.exit_task, is_deciding=False))
        workflow["onExit"] = graph.exit_task.name
    return _argo_object("WorkflowTemplate", graph.name, workflow)


def cron_workflow(name: str, cron: str) -> dict[str, Any]:
    schedule = {
        "schedules": [normalise_cron(cron)],
        "timezone": "UTC",
        "concurrencyPolicy": "Forbid",
        "workflowSpec": {"workflowTemplateRef": {"name": name}},
    }
    return _argo_object("CronWorkflow", name, schedule)


def _argo_object(kind: str, name: str, spec: dict[str, Any]) -> dict[str, Any]:
    metadata = {"name": name}
    return {"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}


def _deciding_tasks(blocks: tuple[Node, ...]) -> list[Task]:
    return [block.task for block in blocks if isinstance(block, Condition)]


def _dag_task(task: Task, blocks: tuple[Node, ...]) -> dict[str, Any]:
    deciding_tasks = _deciding_tasks(blocks)
    producers = [value.task for value in task.arguments.values() if isinstance(value, TaskOutput)]
    earlier_nodes = dict.fromkeys([*deciding_tasks, *producers, *task.after])
    node: dict[str, Any] = {"name": task.name, "template": task.name}
    if earlier_nodes:
        # Plain `dependencies` count a skipped task as done, and `when` would then read an
        # output that does not exist.
        node["depends"] = " && ".join(map(_has_finished, earlier_nodes))
    if deciding_tasks:
        node["when"] = " && ".join(
            f"{{{{tasks.{deciding.name}.outputs.parameters.Output}}}} == true"
            for deciding in deciding_tasks
        )
    return node


def _has_finished(node: Task | Group) -> str:
    """Returns Argo's expression for it. A group also finishes if its conditions skip tasks."""
    if isinstance(node, Task):
        return f"{node.name}.Succeeded"
    return " && ".join(
        f"({task.name}.Succeeded || {task.name}.Skipped || {task.name}.Omitted)"
        if _deciding_tasks(blocks)
        else f"{task.name}.Succeeded"
        for task, blocks in walk(node.nodes)
    )


def _template(graph: Graph, task: Task, is_deciding: bool) -> dict[str, Any]:
    template: dict[str, Any] = {"name": task.name}
    arguments = _step_arguments(graph, task)
    if is_deciding:
        decision = {"name": "Output", "valueFrom": {"path": _DECISION_FILE}}
        template["outputs"] = {"parameters": [decision]}
        arguments.append(f"--decision={_DECISION_FILE}")

    cluster = graph.cluster
    settings = graph.settings_of(task)
    gpus = cluster.gpus if task.pod == "train" else 0
    if gpus:
        settings = settings.with_gpus(cluster.gpu_resource, str(gpus))
    node_selector, tolerations = cluster.placement(gpus)
    template |= {
        "metadata": graph.pod_metadata,
        "activeDeadlineSeconds": str(graph.deadline_of(task) or ""),
        "nodeSelector": node_selector,
        "tolerations": tolerations,
        "retryStrategy": _retry_strategy(cluster) if task.is_retried else None,
        "volumes": settings.pod_volumes(),
        "container": {
            "image": _resolve(graph, graph.image_of(task)),
            "command": ["python3", "-c", release_check(task is graph.exit_task) + _RUN_STEP],
            "args": arguments,
            "env": settings.container_env(),
            "resources": settings.container_resources(),
            "volumeMounts": settings.container_mounts(),
            "securityContext": CONTAINER_SECURITY,
        },
    }
    # YAML would write an object that several templates share as an alias.
    return {key: deepcopy(value) for key, value in template.items() if value}


def _retry_strategy(cluster: Cluster) -> dict[str, Any]:
    if not cluster.retries:
        return {}
    return {
        "limit": str(cluster.retries),
        "retryPolicy": cluster.retry_policy or "Always",
        "expression": "lastRetry.exitCode != '2'",  # bad input stays bad
        "backoff": {"duration": RETRY_PAUSE, "factor": str(RETRY_FACTOR)},
    }


def _step_arguments(graph: Graph, task: Task) -> list[str]:
    """Returns the command line of `argo_step.main`."""
    assert graph.spec, "a pod finds its run's folder by the model's name"
    # The pod keeps its artifacts in the run's folder, so every task needs these two.
    arguments = {"store": FormField("store"), "run_id": Placeholder.RUN_ID} | task.arguments
    pairs = [f"{name}={_resolve(graph, value)}" for name, value in arguments.items()]
    return [task.component.name, graph.spec.name, *pairs, f"--task={task.name}"]


def _resolve(graph: Graph, argument: Any) -> str:
    match argument:
        case FormField() if argument.name == _FIXED_FIELD:
            return graph.form[argument.name]
        case FormField():
            return f"{{{{workflow.parameters.{argument.name}}}}}"
        case TaskOutput():
            return f"{argument.task.name}/{argument.name}"
        case Placeholder.RUN_ID:
            return "{{workflow.uid}}"
    return _as_text(argument)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
