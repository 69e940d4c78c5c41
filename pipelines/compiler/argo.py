"""Translates a compiled pipeline into Argo's objects, for clusters without Kubeflow.

Whatever it does not know how to translate is refused, so that nothing is silently left out.
"""

import json
import re
from copy import deepcopy
from typing import Any

from kfp import dsl

from ...core.images import CONTAINER_SECURITY, POD_SECURITY, release_check
from ...core.spec import Spec
from ...core.spec.pods import PodSettings, ScratchVolume
from ..cron import normalise_cron
from .compiled import CompiledPipeline
from .flattening import FlatTask, Untranslatable, flatten

_FORM_FIELD = re.compile(r"\{\{\$\.inputs\.parameters\['pipelinechannel--(\w+)'\]\}\}")
_ENTRY_POINT = re.compile(r'run_step\(\s*"([\w-]+)"')
_RUN_STEP = "from userfold.pipelines.argo_step import main\nmain(*sys.argv[1:])\n"
_DECISION_FILE = "/tmp/proceed"
_KNOWN_POD_SETTINGS = {
    "emptyDirMounts",
    "nodeSelector",
    "podMetadata",
    "secretAsEnv",
    "secretAsVolume",
    "tolerations",
}


def workflow_template(compiled: CompiledPipeline, spec: Spec) -> dict[str, Any]:
    tasks = flatten(compiled)
    deciding_tasks = {output["producerTask"] for task in tasks for output in task.conditions}
    dag_tasks = [_dag_task(task) for task in tasks if not task.is_exit_task]
    templates = [{"name": "pipeline", "dag": {"tasks": dag_tasks}}]
    for task in tasks:
        templates.append(_template(compiled, task, spec, is_deciding=task.name in deciding_tasks))
    parameters = [
        {"name": name, "value": _as_text(value)} for name, value in compiled.defaults.items()
    ]
    workflow = {
        "entrypoint": "pipeline",
        "serviceAccountName": spec.cluster.service_account or "userfold",
        "securityContext": POD_SECURITY,
        "arguments": {"parameters": parameters},
        "templates": templates,
    }
    if tasks[-1].is_exit_task:
        workflow["onExit"] = tasks[-1].name
    return _argo_object("WorkflowTemplate", compiled.name, workflow)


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


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():  # KFP keeps integers as floats
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value)


def _dag_task(task: FlatTask) -> dict[str, Any]:
    node: dict[str, Any] = {"name": task.name, "template": task.name}
    if task.after:
        # Plain `dependencies` count a skipped task as done, and `when` would then read an
        # output that does not exist.
        node["depends"] = " && ".join(
            f"({name}.Succeeded || {name}.Skipped || {name}.Omitted)"
            if name in task.optional_after
            else f"{name}.Succeeded"
            for name in task.after
        )
    if task.conditions:
        node["when"] = " && ".join(
            f"{{{{tasks.{output['producerTask']}.outputs.parameters.Output}}}} == true"
            for output in task.conditions
        )
    if task.items is not None:
        node["withItems"] = task.items
        node["arguments"] = {"parameters": [{"name": "item", "value": "{{item}}"}]}
    return node


def _template(
    compiled: CompiledPipeline, task: FlatTask, spec: Spec, is_deciding: bool
) -> dict[str, Any]:
    container, pod = compiled.executor(task.name)
    entry_point = _ENTRY_POINT.search("".join(container.get("command", [])))
    if entry_point is None:
        raise Untranslatable(task.name, "a component that is not one of userfold's steps")
    settings = _pod_settings(task, container, pod)
    arguments = [entry_point[1], spec.name, *_arguments(compiled, task), f"--task={task.name}"]
    template: dict[str, Any] = {"name": task.name}
    if task.items is not None:
        template["inputs"] = {"parameters": [{"name": "item"}]}
    if is_deciding:
        decision = {"name": "Output", "valueFrom": {"path": _DECISION_FILE}}
        template["outputs"] = {"parameters": [decision]}
        arguments.append(f"--decision={_DECISION_FILE}")
    template |= {
        "metadata": pod.get("podMetadata"),
        "nodeSelector": pod.get("nodeSelector", {}).get("labels"),
        "tolerations": pod.get("tolerations"),
        "retryStrategy": _retry_strategy(compiled.tasks[task.name].get("retryPolicy", {}), spec),
        "volumes": settings.pod_volumes(),
        "container": {
            "image": _FORM_FIELD.sub(r"{{workflow.parameters.\1}}", container["image"]),
            "command": ["python3", "-c", release_check(task.is_exit_task) + _RUN_STEP],
            "args": arguments,
            "env": settings.container_env(),
            "resources": settings.container_resources(),
            "volumeMounts": settings.container_mounts(),
            "securityContext": deepcopy(CONTAINER_SECURITY),  # or YAML would use an alias
        },
    }
    return {key: value for key, value in template.items() if value}


def _retry_strategy(retry: dict[str, Any], spec: Spec) -> dict[str, Any]:
    if not retry.get("maxRetryCount"):
        return {}
    return {
        "limit": str(retry["maxRetryCount"]),
        "retryPolicy": spec.cluster.retry_policy or "Always",
        "expression": "lastRetry.exitCode != '2'",  # bad input stays bad
        "backoff": {
            "duration": retry["backoffDuration"],
            "factor": _as_text(retry["backoffFactor"]),
        },
    }


def _pod_settings(task: FlatTask, container: dict[str, Any], pod: dict[str, Any]) -> PodSettings:
    """Reads back the settings that `Pods` gave the task."""
    unknown = pod.keys() - _KNOWN_POD_SETTINGS
    if unknown:
        raise Untranslatable(task.name, f"the Kubernetes setting `{min(unknown)}`")
    if "emptyDirMounts" not in pod:
        raise Untranslatable(task.name, "a pod that `Pods` has not configured")
    resources = container["resources"]
    placement = [resources, pod.get("nodeSelector"), pod.get("tolerations")]
    if re.search(r"\{\{\$|Json\"", json.dumps(placement)):
        raise Untranslatable(task.name, "resources or a placement that a parameter decides")
    as_variables, as_volume = pod.get("secretAsEnv", []), pod.get("secretAsVolume", [])
    secrets = {secret["secretName"] for secret in (*as_variables, *as_volume)}
    if len(secrets) > 1 or len(as_volume) > 1:
        raise Untranslatable(task.name, "more than one secret")
    settings = PodSettings(
        requests={
            "cpu": resources["resourceCpuRequest"],
            "memory": resources["resourceMemoryRequest"],
        },
        limits={"cpu": resources["resourceCpuLimit"], "memory": resources["resourceMemoryLimit"]},
        secret=min(secrets, default=""),
        secret_variables={
            pair["secretKey"]: pair["envVar"]
            for secret in as_variables
            for pair in secret["keyToEnv"]
        },
        secret_folder=as_volume[0]["mountPath"] if as_volume else None,
        variables={variable["name"]: variable["value"] for variable in container.get("env", [])},
        scratch_volumes=[
            ScratchVolume(
                mount["volumeName"], mount["mountPath"], mount.get("medium"), mount.get("sizeLimit")
            )
            for mount in pod["emptyDirMounts"]
        ],
    )
    gpus = resources.get("accelerator")
    return settings.with_gpus(gpus["resourceType"], gpus["resourceCount"]) if gpus else settings


def _arguments(compiled: CompiledPipeline, task: FlatTask) -> list[str]:
    """Returns `name=value` for each parameter, and `name=task/output` for each artifact."""
    if "store" not in compiled.defaults:
        raise Untranslatable(task.name, "a run form without a `store` field")
    # The pod keeps its artifacts in the run's folder, so every task needs these two.
    values = {"store": "{{workflow.parameters.store}}", "run_id": "{{workflow.uid}}"}
    declared = compiled.component(compiled.tasks[task.name])["inputDefinitions"]
    for name in (*declared.get("parameters", {}), *declared.get("artifacts", {})):
        if name in task.inputs:
            values[name] = _argument_value(task, task.inputs[name])
    return [f"{name}={value}" for name, value in values.items()]


def _argument_value(task: FlatTask, source: dict[str, Any]) -> str:
    if "componentInputParameter" in source:
        return f"{{{{workflow.parameters.{source['componentInputParameter']}}}}}"
    if "taskOutputArtifact" in source:
        artifact = source["taskOutputArtifact"]
        return f"{artifact['producerTask']}/{artifact['outputArtifactKey']}"
    if "item" in source:
        return "{{inputs.parameters.item}}"
    if "runtimeValue" not in source:
        raise Untranslatable(task.name, "a parameter that another task computes")
    constant = _as_text(source["runtimeValue"]["constant"])
    if constant == dsl.PIPELINE_JOB_ID_PLACEHOLDER:
        return "{{workflow.uid}}"
    if "{{$" in constant:
        raise Untranslatable(task.name, "a placeholder, or text with a parameter inside it")
    return constant
