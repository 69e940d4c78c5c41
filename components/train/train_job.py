"""To train on several nodes, the step submits a Kubeflow Trainer TrainJob and waits for it."""

import threading
import time
from contextlib import suppress
from typing import Any

from ...core.documents import fingerprint
from ...core.errors import Failure, InputError, StoreUnreachable, failure_with_status
from ...core.formatting import format_duration
from ...core.images import CONTAINER_SECURITY, POD_SECURITY, kubernetes_name
from ...core.kubernetes_api import CustomObjects, ResourceKind, UnknownField, pod_owner_references
from ...core.progress import emit
from ...core.runs.records import FailureRecord, now
from ...core.runs.step_context import StepContext
from ...core.signals import on_stop_signals
from ...core.spec.pods import pod_settings
from ...core.store import Store
from ...core.store.outages import without_waiting
from .request import TrainRequest, find_result

TRAIN_JOBS = ResourceKind(
    "trainer.kubeflow.org", "v1alpha1", "trainjobs", "manifests/components/trainer"
)
POLL_SECONDS = 10.0
# The step and its job exchange these files, in the job's folder of the store.
REQUEST_FILE = "request.json"
HEARTBEAT_FILE = "watched"  # the step rewrites it at each poll, to show that it still waits
FAILURE_FILE = "failure.json"  # the first node that fails writes it
TRAINER_TOO_OLD = (
    "This Kubeflow Trainer is too old: its TrainJob has no `runtimePatches`, so the pods would "
    "lack their service account, tolerations and shared memory. Upgrade to Trainer 2.2 or newer, "
    "or set cluster.nodes: 1."
)
_KUBERNETES_WAIT_SECONDS = 600
_CONTROLLER_WAIT_SECONDS = 900  # until the job has any status
_START_WAIT_SECONDS = 12 * 3600  # a queue or an autoscaler may take long to provide nodes


def job_folder(step: StepContext, request: TrainRequest) -> str:
    """Returns the job's folder. Each train task of a run has its own, and keeps it on a retry."""
    return step.run.path(f"train-jobs/{request.key}")


def job_name(step: StepContext, request: TrainRequest) -> str:
    """Returns the job's name, which is short because its pods' host names contain it twice."""
    model_name = kubernetes_name(step.spec.name)[:8]
    return f"uf-{model_name}-{fingerprint(job_folder(step, request))[:10]}"


def train_on_nodes(step: StepContext, request: TrainRequest, nodes: int, image: str) -> None:
    """Submits the TrainJob or attaches to a running one, waits for it, and then deletes it."""
    jobs = CustomObjects(TRAIN_JOBS)
    name = job_name(step, request)
    folder = job_folder(step, request)
    try:
        if find_result(step, request):
            return
        step.store.write(f"{folder}/{REQUEST_FILE}", request.to_bytes())
        step.store.write(f"{folder}/{HEARTBEAT_FILE}", now().encode())
        if jobs.get(name):
            emit("note", f"attached to the TrainJob {name}")
        else:
            step.store.remove([f"{folder}/{FAILURE_FILE}"])
            _submit(jobs, manifest(step, request, nodes, image))
            emit("note", f"submitted the TrainJob {name}")
        _wait_for_job(step.store, folder, jobs, name)
    finally:
        with suppress(Failure):  # the job then ends itself, or a retry attaches to it
            jobs.delete(name)


def _submit(jobs: CustomObjects, job: dict[str, Any]) -> None:
    job["metadata"]["ownerReferences"] = pod_owner_references()  # deleted with the workflow
    try:
        jobs.create(job)
    except UnknownField as error:
        raise InputError(f"{TRAINER_TOO_OLD} Kubernetes said: {error}") from None


def _wait_for_job(store: Store, folder: str, jobs: CustomObjects, name: str) -> None:
    """Polls the job and prints its status until it completes. Raises if it ends any other way."""
    stop_requested = threading.Event()
    last_message = ""
    last_seen = last_running = time.monotonic()
    with on_stop_signals(stop_requested.set):
        while not stop_requested.wait(POLL_SECONDS if last_message else 0):
            failure = _send_heartbeat_and_read_failure(store, folder)
            try:
                job = jobs.get(name)
            except Failure as error:  # a brief outage of the API must not end healthy training
                if time.monotonic() - last_seen > _KUBERNETES_WAIT_SECONDS:
                    raise
                last_message = str(error)
                emit("warning", last_message)
                continue
            if job is None:
                raise Failure(f"The TrainJob {name} was deleted. Run again to resume.")
            last_seen = time.monotonic()
            status = job.get("status", {})
            message = _describe_status(status)
            if message != last_message:
                emit("note", message)
                last_message = message
            conditions = _true_conditions(status)
            if "Complete" in conditions:
                return
            # A node's own report comes first, because the runtime restarts a failed pod six times.
            if failure:
                message = f"The TrainJob {name} failed: {failure.message}"
                raise failure_with_status(failure.status, message)
            if "Failed" in conditions:
                raise Failure(f"The TrainJob {name} failed: {conditions['Failed'].get('message')}")
            if any(child_job.get("ready") for child_job in status.get("jobsStatus", [])):
                last_running = last_seen
            _require_start(name, status, last_seen - last_running)
    raise Failure(f"Training was stopped, and the TrainJob {name} is deleted. Run again to resume.")


def _send_heartbeat_and_read_failure(store: Store, folder: str) -> FailureRecord | None:
    try:
        with without_waiting():
            store.write(f"{folder}/{HEARTBEAT_FILE}", now().encode())
            return store.find(f"{folder}/{FAILURE_FILE}", FailureRecord)
    except StoreUnreachable:  # the nodes train on through an outage
        return None


def _require_start(name: str, status: dict[str, Any], waited: float) -> None:
    """Fails if the job has gone too long without a controller, or without running pods."""
    if not status and waited > _CONTROLLER_WAIT_SECONDS:
        raise Failure(
            f"No controller has picked up the TrainJob {name} in {format_duration(waited)}. "
            "Check that Kubeflow Trainer is running and has the runtime, with `userfold doctor`."
        )
    if waited > _START_WAIT_SECONDS:
        raise Failure(
            f"The pods of the TrainJob {name} have not run for {format_duration(waited)}. "
            "Check that enough nodes fit them, with `userfold doctor`."
        )


def _true_conditions(status: dict[str, Any]) -> dict[str, Any]:
    """Returns the job's conditions that currently hold, by their type."""
    return {
        condition["type"]: condition
        for condition in status.get("conditions", [])
        if condition["status"] == "True"
    }


def _describe_status(status: dict[str, Any]) -> str:
    parts = list(_true_conditions(status))
    for child_job in status.get("jobsStatus", []):
        for state, count in child_job.items():
            if count and state != "name":
                parts.append(f"{count} {state}")
    return f"TrainJob: {', '.join(parts) or 'waiting for the Trainer controller'}"


def manifest(step: StepContext, request: TrainRequest, nodes: int, image: str) -> dict[str, Any]:
    """Returns the TrainJob, whose pods get the train step's own pod settings."""
    cluster = step.spec.cluster
    selector, tolerations = cluster.placement(request.gpus)
    settings = pod_settings(cluster, "train")
    if request.gpus:
        settings = settings.with_gpus(cluster.gpu_resource, str(request.gpus))
    container = {
        "name": "node",
        "volumeMounts": settings.container_mounts(),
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
            "volumes": settings.pod_volumes(),
            "containers": [container],
        },
    }
    jobs = [{"name": "node", "template": {"spec": {"template": pod}}}]
    return {
        "apiVersion": f"{TRAIN_JOBS.group}/{TRAIN_JOBS.version}",
        "kind": "TrainJob",
        "metadata": {
            "name": job_name(step, request),
            "labels": {"app.kubernetes.io/part-of": "userfold"},
        },
        "spec": {
            "runtimeRef": {"name": cluster.runtime},
            "trainer": {
                "image": image,
                "command": ["python3", "-m", "userfold.components.train.node"],
                "args": [step.store.root, job_folder(step, request)],
                "numNodes": nodes,
                "numProcPerNode": step.spec.train.processes or request.gpus or 1,
                "resourcesPerNode": settings.container_resources(),
                "env": settings.container_env(),
            },
            "runtimePatches": [
                {
                    "manager": "userfold/train",
                    "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}},
                }
            ],
        },
    }
