"""Trains on several nodes through a Kubeflow Trainer TrainJob, and watches over it."""

import threading
import time
from contextlib import suppress
from typing import Any

from ....core.documents import fingerprint
from ....core.errors import Failure, InputError, StoreUnreachable
from ....core.formatting import format_duration
from ....core.images import CONTAINER_SECURITY, POD_SECURITY, kubernetes_name
from ....core.kubernetes_api import CustomObjects, ResourceKind, UnknownField, pod_owner_references
from ....core.outputs.step_output import find_output
from ....core.progress import emit
from ....core.runs.records import FailureRecord, now
from ....core.runs.step_context import StepContext
from ....core.signals import on_stop_signals
from ....core.spec.cluster import CA_BUNDLE, SECRET_FOLDER
from ....core.store.outages import without_waiting
from ..request import REQUEST_FILE, TrainRequest, result_folder

TRAIN_JOBS = ResourceKind(
    "trainer.kubeflow.org", "v1alpha1", "trainjobs", "manifests/components/trainer"
)
POLL_SECONDS = 10.0
#: Rewritten at each poll, to tell the job that someone still waits for it.
WATCHED = "train-job/watched"
FAULT = "train-job/fault.json"  # the first node's to fail
TRAINER_TOO_OLD = (
    "This Kubeflow Trainer is too old: its TrainJob has no `runtimePatches`, so the pods would "
    "lack their service account, tolerations and shared memory. Upgrade to Trainer 2.2 or newer, "
    "or set cluster.nodes: 1."
)
_KUBERNETES_WAIT_SECONDS = 600
_CONTROLLER_WAIT_SECONDS = 900  # for any status at all
_START_WAIT_SECONDS = 12 * 3600  # for nodes, which a queue or an autoscaler may take long to give


def job_name(step: StepContext) -> str:
    """Short, because its pods' host names are built from it twice over."""
    return f"uf-{kubernetes_name(step.spec.name)[:8]}-{fingerprint(step.run.folder)[:10]}"


def train_on_nodes(step: StepContext, order: TrainRequest, nodes: int, image: str) -> None:
    jobs, name = CustomObjects(TRAIN_JOBS), job_name(step)
    try:
        if find_output(step.store, result_folder(step, order)):
            return
        step.store.write(step.run.path(REQUEST_FILE), order.to_bytes())
        step.store.write(step.run.path(WATCHED), now().encode())
        if jobs.get(name):
            emit("note", f"attached to the TrainJob {name}")
        else:
            step.store.remove([step.run.path(FAULT)])
            job = manifest(step, order.gpus, nodes, image)
            job["metadata"]["ownerReferences"] = (
                pod_owner_references()
            )  # it goes when the workflow does
            try:
                jobs.create(job)
            except UnknownField as error:
                raise InputError(f"{TRAINER_TOO_OLD} Kubernetes said: {error}") from None
            emit("note", f"submitted the TrainJob {name}")
        _follow(step, jobs, name)
    finally:
        with suppress(Failure):  # the job then ends itself, or a retry attaches to it
            jobs.delete(name)


def _follow(step: StepContext, jobs: CustomObjects, name: str) -> None:
    stopping, told = threading.Event(), ""
    seen = last_running = time.monotonic()
    with on_stop_signals(stopping.set):
        while not stopping.wait(POLL_SECONDS if told else 0):
            fault = _exchange_news(step)
            try:
                job = jobs.get(name)
            except Failure as error:  # a hiccup here is no reason to end healthy training
                if time.monotonic() - seen > _KUBERNETES_WAIT_SECONDS:
                    raise
                emit("warning", told := str(error))
                continue
            if job is None:
                raise Failure(f"The TrainJob {name} was deleted. Run again: training resumes.")
            status, seen = job.get("status", {}), time.monotonic()
            met = {c["type"]: c for c in status.get("conditions", []) if c["status"] == "True"}
            if (text := _describe(status, met)) != told:
                emit("note", told := text)
            if "Complete" in met:
                return
            # Without waiting for the status: the runtime would restart a failed pod six times.
            if fault or "Failed" in met:
                kind = InputError if fault and fault.status == InputError.exit_status else Failure
                cause = fault.message if fault else met["Failed"].get("message")
                raise kind(f"The TrainJob {name} failed: {cause}")
            if any(part.get("ready") for part in status.get("jobsStatus", [])):
                last_running = seen
            _require_start(name, status, seen - last_running)
    raise Failure(f"Training was stopped, and the TrainJob {name} is deleted. Run again to resume.")


def _exchange_news(step: StepContext) -> FailureRecord | None:
    """Tells the job that it is watched, and returns its failure. Nodes train through an outage."""
    with suppress(StoreUnreachable), without_waiting():
        step.store.write(step.run.path(WATCHED), now().encode())
        return step.store.find(step.run.path(FAULT), FailureRecord)
    return None


def _require_start(name: str, status: dict[str, Any], waited: float) -> None:
    if not status and waited > _CONTROLLER_WAIT_SECONDS:
        raise Failure(
            f"No controller has picked up the TrainJob {name} in {format_duration(waited)}. Check that "
            "Kubeflow Trainer is running and has the runtime, with `userfold doctor`."
        )
    if waited > _START_WAIT_SECONDS:
        raise Failure(
            f"The pods of the TrainJob {name} have not run for {format_duration(waited)}. Check that "
            "enough nodes fit them, with `userfold doctor`."
        )


def _describe(status: dict[str, Any], met: dict[str, Any]) -> str:
    counts = [
        f"{count} {state}"
        for part in status.get("jobsStatus", [])
        for state, count in part.items()
        if count and state != "name"
    ]
    return f"TrainJob: {', '.join([*met, *counts]) or 'waiting for the Trainer controller'}"


def manifest(step: StepContext, gpus: int, nodes: int, image: str) -> dict[str, Any]:
    cluster = step.spec.cluster
    selector, tolerations = cluster.placement(gpus)
    requests, limits = cluster.resources("train")
    accelerators = {cluster.gpu_resource: str(gpus)} if gpus else {}
    volumes: dict[str, tuple[str, dict[str, Any]]] = {
        "tmp": ("/tmp", {"emptyDir": {}}),
        "shm": ("/dev/shm", {"emptyDir": {"medium": "Memory", "sizeLimit": cluster.shared_memory}}),
    }
    variables: list[dict[str, Any]] = [
        {"name": key, "valueFrom": {"secretKeyRef": {"name": cluster.secret, "key": key}}}
        for key in cluster.secret_variables()
    ]
    if ca_bundle := cluster.ca_bundle_file():
        volumes["secret"] = (SECRET_FOLDER, {"secret": {"secretName": cluster.secret}})
        variables.append({"name": CA_BUNDLE, "value": ca_bundle})
    container = {
        "name": "node",
        "volumeMounts": [{"name": name, "mountPath": path} for name, (path, _) in volumes.items()],
        "securityContext": CONTAINER_SECURITY,
    }
    pod = {
        "metadata": {
            "labels": {"app.kubernetes.io/name": "userfold-node"},
            "annotations": {"sidecar.istio.io/inject": "false"},  # it would outlive the training
        },
        "spec": {
            "serviceAccountName": cluster.service_account or "userfold",
            "securityContext": POD_SECURITY,
            "nodeSelector": selector,
            "tolerations": tolerations,
            "volumes": [{"name": name, **source} for name, (_, source) in volumes.items()],
            "containers": [container],
        },
    }
    jobs = [{"name": "node", "template": {"spec": {"template": pod}}}]
    return {
        "apiVersion": f"{TRAIN_JOBS.group}/{TRAIN_JOBS.version}",
        "kind": "TrainJob",
        "metadata": {"name": job_name(step), "labels": {"app.kubernetes.io/part-of": "userfold"}},
        "spec": {
            "runtimeRef": {"name": cluster.runtime},
            "trainer": {
                "image": image,
                "command": ["python3", "-m", "userfold.components.train.distributed.node"],
                "args": [step.store.root, step.run.folder],
                "numNodes": nodes,
                "numProcPerNode": step.spec.train.processes or gpus or 1,
                "resourcesPerNode": {
                    "requests": requests | accelerators,
                    "limits": limits | accelerators,
                },
                "env": variables,
            },
            "runtimePatches": [
                {
                    "manager": "userfold/train",
                    "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}},
                }
            ],
        },
    }
