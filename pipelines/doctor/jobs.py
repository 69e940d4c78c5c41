"""Checks that the cluster can run the jobs that steps submit: TrainJobs and RayJobs."""

from typing import Any

from kubernetes import client

from ...components.ray_job.manifest import RAY_JOB
from ...components.train.train_job import TRAIN_JOB
from ...core.kubernetes_api import REQUEST_TIMEOUT, read_or_none
from ...core.runs.cluster_job import JobKind
from ...core.spec.cluster import Cluster
from . import Finding


def check_trainer(api: client.ApiClient, cluster: Cluster, namespace: str) -> Finding:
    fields = _spec_fields(api, TRAIN_JOB)
    if fields is None:
        return Finding("problem", "cluster.nodes needs Kubeflow Trainer 2.2 or newer. Install it.")
    if "runtimePatches" not in fields:
        return Finding("problem", TRAIN_JOB.too_old)
    group, version = TRAIN_JOB.resource.group, TRAIN_JOB.resource.version
    read_runtime = client.CustomObjectsApi(api).get_cluster_custom_object
    if not read_or_none(read_runtime, group, version, "clustertrainingruntimes", cluster.runtime):
        return Finding(
            "problem",
            f"There is no ClusterTrainingRuntime {cluster.runtime!r}. Install Trainer's runtimes, "
            "or set cluster.runtime.",
        )
    success = Finding("ok", f"TrainJobs can run on {cluster.runtime}.")
    return _check_permissions(api, TRAIN_JOB, cluster, namespace) or success


def check_kuberay(api: client.ApiClient, cluster: Cluster, namespace: str) -> Finding:
    fields = _spec_fields(api, RAY_JOB)
    if fields is None:
        return Finding(
            "problem", "cluster.data_pods needs KubeRay 1.5.1 or newer. Install it, or set it to 1."
        )
    if "rayClusterSpec" not in fields or "authOptions" not in fields["rayClusterSpec"].properties:
        return Finding("problem", RAY_JOB.too_old)
    success = Finding("ok", f"RayJobs with {cluster.data_pods} workers can be submitted.")
    return _check_permissions(api, RAY_JOB, cluster, namespace) or success


def _spec_fields(api: client.ApiClient, kind: JobKind) -> dict[str, Any] | None:
    """Returns the schemas of the fields of the job's `spec`, or None if it is not installed."""
    resource = kind.resource
    read_definition = client.ApiextensionsV1Api(api).read_custom_resource_definition
    definition = read_or_none(read_definition, f"{resource.plural}.{resource.group}")
    if definition is None:
        return None
    for version in definition.spec.versions:
        if version.name == resource.version:
            return version.schema.open_apiv3_schema.properties["spec"].properties
    return {}


def _check_permissions(
    api: client.ApiClient, kind: JobKind, cluster: Cluster, namespace: str
) -> Finding | None:
    account, resource = cluster.service_account, kind.resource
    if not account:
        return Finding(
            "warning",
            f"Kubeflow's default account may not be allowed to create {kind.name}s. Apply "
            f"{resource.role}, and set cluster.service_account: userfold.",
        )
    attributes = {"group": resource.group, "resource": resource.plural, "namespace": namespace}
    for verb in ("create", "get", "delete"):
        review_spec = {
            "user": f"system:serviceaccount:{namespace}:{account}",
            "groups": ["system:serviceaccounts", f"system:serviceaccounts:{namespace}"],
            "resourceAttributes": attributes | {"verb": verb},
        }
        review: Any = client.AuthorizationV1Api(api).create_subject_access_review(
            {"spec": review_spec}, **REQUEST_TIMEOUT
        )
        if not review.status.allowed:
            return Finding(
                "problem",
                f"The service account {account} may not create, get and delete {kind.name}s. "
                f"Apply {resource.role}.",
            )
    return None
