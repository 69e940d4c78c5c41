"""To train on several nodes, the step submits a Kubeflow Trainer TrainJob and waits for it."""

from typing import Any

from ...core.images import CONTAINER_SECURITY
from ...core.kubernetes_api import ResourceKind
from ...core.runs.cluster_job import ClusterJob, JobKind, JobState
from ...core.runs.step_context import StepContext
from ...core.spec.pods import job_pod, pod_settings
from .request import TrainRequest, find_result


def _read_state(status: dict[str, Any]) -> JobState:
    conditions = {
        condition["type"]: condition.get("message", "")
        for condition in status.get("conditions", [])
        if condition["status"] == "True"
    }
    child_jobs = status.get("jobsStatus", [])
    counts = [
        f"{count} {state}"
        for child_job in child_jobs
        for state, count in child_job.items()
        if count and state != "name"
    ]
    return JobState(
        text=", ".join([*conditions, *counts]),
        is_running=any(child_job.get("ready") for child_job in child_jobs),
        is_complete="Complete" in conditions,
        failure=conditions.get("Failed"),
    )


TRAIN_JOB = JobKind(
    name="TrainJob",
    resource=ResourceKind(
        "trainer.kubeflow.org", "v1alpha1", "trainjobs", "manifests/components/trainer"
    ),
    controller="Kubeflow Trainer",
    too_old="This Kubeflow Trainer is too old: its TrainJob has no `runtimePatches`, so the pods "
    "would lack their service account, tolerations and shared memory. Upgrade to Trainer 2.2 or "
    "newer, or set cluster.nodes: 1.",
    read_state=_read_state,
)


def job_for(step: StepContext, request: TrainRequest) -> ClusterJob:
    return ClusterJob(TRAIN_JOB, step.run, request.key)


def train_on_nodes(step: StepContext, request: TrainRequest, nodes: int, image: str) -> None:
    """Submits the TrainJob or attaches to a running one, waits for it, and then deletes it."""
    job = job_for(step, request)
    if find_result(step, request):  # an earlier attempt was killed as its job ended
        job.delete()
        return
    with job.completed(manifest(step, request, nodes, image), request.to_bytes()):
        pass  # the result is beside the checkpoints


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
    labels = {"app.kubernetes.io/name": "userfold-node"}
    placement = {"nodeSelector": selector, "tolerations": tolerations}
    pod = job_pod(cluster, settings, labels, containers=[container], **placement)
    jobs = [{"name": "node", "template": {"spec": {"template": pod}}}]
    job = job_for(step, request)
    spec = {
        "runtimeRef": {"name": cluster.runtime},
        "trainer": {
            "image": image,
            "command": ["python3", "-m", "userfold.components.train.node"],
            "args": [step.store.root, job.folder],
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
    }
    return job.manifest(cluster, spec)
