"""Translates the compiled pipeline into Argo's objects, for clusters without Kubeflow."""

import json
import re
from copy import deepcopy
from typing import Any

from kfp import dsl

from ...core.images import CONTAINER_SECURITY, POD_SECURITY
from ...core.spec import Spec
from ..cron import portable
from .compiled import CompiledPipeline
from .flattening import FlatTask, flatten

_CHANNEL = re.compile(r"\{\{\$\.inputs\.parameters\['pipelinechannel--(\w+)'\]\}\}")
_DECISION_FILE = "/tmp/proceed"


def workflow_template(compiled: CompiledPipeline, spec: Spec) -> dict[str, Any]:
    tasks = flatten(compiled)
    deciders = {task.condition["producerTask"] for task in tasks if task.condition}
    parameters = [
        {"name": name, "value": _as_text(value)} for name, value in compiled.defaults.items()
    ]
    return _object(
        "WorkflowTemplate",
        compiled.name,
        {
            "entrypoint": "pipeline",
            "serviceAccountName": spec.cluster.service_account or "userfold",
            "securityContext": POD_SECURITY,
            "arguments": {"parameters": parameters},
            "templates": [
                {"name": "pipeline", "dag": {"tasks": list(map(_node, tasks))}},
                *(_template(compiled, task, spec, task.name in deciders) for task in tasks),
            ],
        },
    )


def cron_workflow(name: str, cron: str) -> dict[str, Any]:
    schedule = {
        "schedules": [portable(cron)],
        "timezone": "UTC",
        "concurrencyPolicy": "Forbid",
        "workflowSpec": {"workflowTemplateRef": {"name": name}},
    }
    return _object("CronWorkflow", name, schedule)


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():  # KFP keeps integers as floats
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value)


def _object(kind: str, name: str, spec: dict[str, Any]) -> dict[str, Any]:
    metadata = {"name": name}
    return {"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}


def _node(task: FlatTask) -> dict[str, Any]:
    node: dict[str, Any] = {"name": task.name, "template": task.name, "dependencies": task.after}
    if task.condition:
        output = "{producerTask}.outputs.parameters.{outputParameterKey}".format_map(task.condition)
        node["when"] = f"{{{{tasks.{output}}}}} == true"
    if task.items:
        node["withItems"] = task.items
        node["arguments"] = {"parameters": [{"name": "item", "value": "{{item}}"}]}
    return node


def _template(
    compiled: CompiledPipeline, task: FlatTask, spec: Spec, decides: bool
) -> dict[str, Any]:
    step, decision = task.name, {"name": "Output", "valueFrom": {"path": _DECISION_FILE}}
    container, pod = compiled.executor(step)
    retry = compiled.tasks[step]["retryPolicy"]
    volumes, mounts = _volumes(pod)
    template = {
        "name": step,
        "inputs": task.items and {"parameters": [{"name": "item"}]},
        "outputs": decides and {"parameters": [decision]},
        "metadata": pod["podMetadata"],
        "nodeSelector": pod.get("nodeSelector", {}).get("labels"),
        "tolerations": pod.get("tolerations"),
        "retryStrategy": {
            "limit": str(retry.get("maxRetryCount", 0)),
            "retryPolicy": spec.cluster.retry_policy or "Always",
            "expression": "lastRetry.exitCode != '2'",  # bad input stays bad
            "backoff": {
                "duration": retry["backoffDuration"],
                "factor": _as_text(retry["backoffFactor"]),
            },
        },
        "volumes": volumes,
        "container": {
            "image": _CHANNEL.sub(r"{{workflow.parameters.\1}}", container["image"]),
            "command": ["python3", "-m", "userfold.pipelines.argo_step"],
            "args": [
                step,
                spec.name,
                *_arguments(compiled, task),
                *[f"--decision={_DECISION_FILE}"] * decides,
            ],
            "env": _variables(container, pod),
            "resources": _resources(container["resources"]),
            "volumeMounts": mounts,
            "securityContext": deepcopy(CONTAINER_SECURITY),  # or YAML would use an alias
        },
    }
    return {key: value for key, value in template.items() if value}


def _variables(container: dict[str, Any], pod: dict[str, Any]) -> list[dict[str, Any]]:
    variables = list(container.get("env", []))
    for secret in pod.get("secretAsEnv", []):
        for pair in secret["keyToEnv"]:
            source = {"secretKeyRef": {"name": secret["secretName"], "key": pair["secretKey"]}}
            variables.append({"name": pair["envVar"], "valueFrom": source})
    return variables


def _volumes(pod: dict[str, Any]) -> tuple[list[dict[str, Any]], list[dict[str, str]]]:
    """The pod's volumes, and the container's mounts of them."""
    volumes, mounts = [], []
    for folder in pod["emptyDirMounts"]:
        settings = {key: folder[key] for key in ("medium", "sizeLimit") if key in folder}
        volumes.append({"name": folder["volumeName"], "emptyDir": settings})
        mounts.append({"name": folder["volumeName"], "mountPath": folder["mountPath"]})
    for secret in pod.get("secretAsVolume", []):
        volumes.append({"name": "userfold-secret", "secret": {"secretName": secret["secretName"]}})
        mounts.append({"name": "userfold-secret", "mountPath": secret["mountPath"]})
    return volumes, mounts


def _arguments(compiled: CompiledPipeline, task: FlatTask) -> list[str]:
    """`name=value` for a parameter, and for an artifact the step that makes it."""
    given = {"store": "{{workflow.parameters.store}}", "run_id": "{{workflow.uid}}"}
    declared = compiled.component(compiled.tasks[task.name])["inputDefinitions"]
    for name in (*declared.get("parameters", {}), *declared.get("artifacts", {})):
        source = task.inputs.get(name, {})
        if field := source.get("componentInputParameter"):
            given[name] = f"{{{{workflow.parameters.{field}}}}}"
        elif artifact := source.get("taskOutputArtifact"):
            given[name] = artifact["producerTask"]
        elif "item" in source:
            given[name] = "{{inputs.parameters.item}}"
        elif source and source["runtimeValue"]["constant"] != dsl.PIPELINE_JOB_ID_PLACEHOLDER:
            given[name] = _as_text(source["runtimeValue"]["constant"])
    return [f"{name}={value}" for name, value in given.items()]


def _resources(asked: dict[str, Any]) -> dict[str, Any]:
    requests = {"cpu": asked["resourceCpuRequest"], "memory": asked["resourceMemoryRequest"]}
    limits = {"cpu": asked["resourceCpuLimit"], "memory": asked["resourceMemoryLimit"]}
    if gpus := asked.get("accelerator"):
        limits[gpus["resourceType"]] = gpus["resourceCount"]
    return {"requests": requests, "limits": limits}
