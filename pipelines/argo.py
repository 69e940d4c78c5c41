"""Translates the compiled pipeline into Argo's objects, for clusters without Kubeflow."""

import json
import re
from typing import Any

from kfp import dsl

from ..core.spec import Spec
from .compiled import Compiled
from .cron import portable
from .graph import STEPS

_CHANNEL = re.compile(r"\{\{\$\.inputs\.parameters\['pipelinechannel--(\w+)'\]\}\}")
_USER = 65532  # as in docker/Dockerfile


def workflow_template(compiled: Compiled, spec: Spec) -> dict[str, Any]:
    graph = [
        {
            "name": step,
            "template": step,
            "dependencies": compiled.tasks[step].get("dependentTasks", []),
        }
        for step in STEPS
    ]
    parameters = [
        {"name": name, "value": _as_text(value)} for name, value in compiled.defaults.items()
    ]
    return _object(
        "WorkflowTemplate",
        compiled.name,
        {
            "entrypoint": "pipeline",
            "serviceAccountName": spec.cluster.service_account or "userfold",
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": _USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "arguments": {"parameters": parameters},
            "templates": [
                {"name": "pipeline", "dag": {"tasks": graph}},
                *(_template(compiled, step, spec) for step in STEPS),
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


def _template(compiled: Compiled, step: str, spec: Spec) -> dict[str, Any]:
    container, pod = compiled.executor(step)
    retry, mounts = compiled.tasks[step]["retryPolicy"], pod["emptyDirMounts"]
    template = {
        "name": step,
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
        "volumes": [
            {
                "name": mount["volumeName"],
                "emptyDir": {key: mount[key] for key in ("medium", "sizeLimit") if key in mount},
            }
            for mount in mounts
        ],
        "container": {
            "image": _CHANNEL.sub(r"{{workflow.parameters.\1}}", container["image"]),
            "command": ["python3", "-m", "userfold.pipelines.argo_step"],
            "args": [step, spec.name, *_arguments(compiled, step)],
            "env": [
                {
                    "name": pair["envVar"],
                    "valueFrom": {
                        "secretKeyRef": {"name": secret["secretName"], "key": pair["secretKey"]}
                    },
                }
                for secret in pod["secretAsEnv"]
                for pair in secret["keyToEnv"]
            ],
            "resources": _resources(container["resources"]),
            "volumeMounts": [
                {"name": m["volumeName"], "mountPath": m["mountPath"]} for m in mounts
            ],
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
        },
    }
    return {key: value for key, value in template.items() if value}


def _arguments(compiled: Compiled, step: str) -> list[str]:
    """`name=value` for a parameter, and for an artifact the step that makes it."""
    inputs = compiled.tasks[step]["inputs"]
    given = {"store": "{{workflow.parameters.store}}", "run_id": "{{workflow.uid}}"}
    component = compiled.pipeline["components"][compiled.tasks[step]["componentRef"]["name"]]
    for name in component["inputDefinitions"].get("parameters", {}):
        source = inputs["parameters"].get(name, {})
        if field := source.get("componentInputParameter"):
            given[name] = f"{{{{workflow.parameters.{field}}}}}"
        elif source and source["runtimeValue"]["constant"] != dsl.PIPELINE_JOB_ID_PLACEHOLDER:
            given[name] = source["runtimeValue"]["constant"]
    for name, source in inputs.get("artifacts", {}).items():
        given[name] = source["taskOutputArtifact"]["producerTask"]
    return [f"{name}={value}" for name, value in given.items()]


def _resources(asked: dict[str, Any]) -> dict[str, Any]:
    requests = {"cpu": asked["resourceCpuRequest"], "memory": asked["resourceMemoryRequest"]}
    limits = {"cpu": asked["resourceCpuLimit"], "memory": asked["resourceMemoryLimit"]}
    if gpus := asked.get("accelerator"):
        limits[gpus["resourceType"]] = gpus["resourceCount"]
    return {"requests": requests, "limits": limits}
