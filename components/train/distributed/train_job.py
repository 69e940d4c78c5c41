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
from ....core.progress import emit
from ....core.runs.records import FailureRecord, now
from ....core.runs.step_context import StepContext
from ....core.signals import on_stop_signals
from ....core.spec.pods import pod_settings
from ....core.store import Store
from ....core.store.outages import without_waiting
from ..request import TrainRequest, find_result

TRAIN_JOBS = ResourceKind(
    "trainer.kubeflow.org", "v1alpha1", "trainjobs", "manifests/components/trainer"
)
POLL_SECONDS = 10.0
# The step and its job exchange these files, in the job's folder of the store.
REQUEST_FILE = "request.json"
WATCHED_FILE = "watched"  # is rewritten at each poll, to tell the job that the step still waits
FAILURE_FILE = "failure.json"  # is written by the first node that fails
TRAINER_TOO_OLD = (
    "This Kubeflow Trainer is too old: its TrainJob has no `runtimePatches`, so the pods would "
    "lack their service account, tolerations and shared memory. Upgrade to Trainer 2.2 or newer, "
    "or set cluster.nodes: 1."
)
_KUBERNETES_WAIT_SECONDS = 600
_CONTROLLER_WAIT_SECONDS = 900  # for any status at all
_START_WAIT_SECONDS = 12 * 3600  # for nodes, which a queue or an autoscaler may take long to give


def job_folder(step: StepContext, request: TrainRequest) -> str:
    """Each train task of a run has its own, and keeps it when it is retried."""
    return step.run.path(f"train-jobs/{request.key}")


def job_name(step: StepContext, request: TrainRequest) -> str:
    """The name is short, because its pods' host names contain it twice."""
    model_name = kubernetes_name(step.spec.name)[:8]
    return f"uf-{model_name}-{fingerprint(job_folder(step, request))[:10]}"


def train_on_nodes(step: StepContext, request: TrainRequest, nodes: int, image: str) -> None:
    jobs = CustomObjects(TRAIN_JOBS)
    name = job_name(step, request)
    folder = job_folder(step, request)
    try:
        if find_result(step, request):
            return
        step.store.write(f"{folder}/{REQUEST_FILE}", request.to_bytes())
        step.store.write(f"{folder}/{WATCHED_FILE}", now().encode())
        if jobs.get(name):
            emit("note", f"attached to the TrainJob {name}")
        else:
            step.store.remove([f"{folder}/{FAILURE_FILE}"])
            _submit(jobs, manifest(step, request, nodes, image))
            emit("note", f"submitted the TrainJob {name}")
        _follow(step.store, folder, jobs, name)
    finally:
        with suppress(Failure):  # the job then ends itself, or a retry attaches to it
            jobs.delete(name)


def _submit(jobs: CustomObjects, job: dict[str, Any]) -> None:
    job["metadata"]["ownerReferences"] = pod_owner_references()  # deleted with the workflow
    try:
        jobs.create(job)
    except UnknownField as error:
        raise InputError(f"{TRAINER_TOO_OLD} Kubernetes said: {error}") from None


def _follow(store: Store, folder: str, jobs: CustomObjects, name: str) -> None:
    stopping, told = threading.Event(), ""
    seen = last_running = time.monotonic()
    with on_stop_signals(stopping.set):
        while not stopping.wait(POLL_SECONDS if told else 0):
            fault = _exchange_news(store, folder)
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


def _exchange_news(store: Store, folder: str) -> FailureRecord | None:
    """Tells the job that it is watched, and returns its failure. Nodes train through an outage."""
    with suppress(StoreUnreachable), without_waiting():
        store.write(f"{folder}/{WATCHED_FILE}", now().encode())
        return store.find(f"{folder}/{FAILURE_FILE}", FailureRecord)
    return None


def _require_start(name: str, status: dict[str, Any], waited: float) -> None:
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


def _describe(status: dict[str, Any], met: dict[str, Any]) -> str:
    counts = [
        f"{count} {state}"
        for part in status.get("jobsStatus", [])
        for state, count in part.items()
        if count and state != "name"
    ]
    return f"TrainJob: {', '.join([*met, *counts]) or 'waiting for the Trainer controller'}"


def manifest(step: StepContext, request: TrainRequest, nodes: int, image: str) -> dict[str, Any]:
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
                "command": ["python3", "-m", "userfold.components.train.distributed.node"],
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
