"""Checks whether Kubeflow Trainer can run the TrainJob of a spec with several nodes."""

from typing import Any

from kubernetes import client

from ...components.train.train_job import TRAIN_JOBS, TRAINER_TOO_OLD
from ...core.kubernetes_api import REQUEST_TIMEOUT, read_or_none
from ...core.spec.cluster import Cluster
from .finding import Finding


def check_trainer(api: client.ApiClient, cluster: Cluster, namespace: str) -> Finding:
    group = TRAIN_JOBS.group
    version = TRAIN_JOBS.version
    read_definition = client.ApiextensionsV1Api(api).read_custom_resource_definition
    definition = read_or_none(read_definition, f"{TRAIN_JOBS.plural}.{group}")
    if definition is None:
        return Finding("problem", "cluster.nodes needs Kubeflow Trainer 2.2 or newer. Install it.")
    if not _has_runtime_patches(definition):
        return Finding("problem", TRAINER_TOO_OLD)
    read_runtime = client.CustomObjectsApi(api).get_cluster_custom_object
    if not read_or_none(read_runtime, group, version, "clustertrainingruntimes", cluster.runtime):
        return Finding(
            "problem",
            f"There is no ClusterTrainingRuntime {cluster.runtime!r}. Install Trainer's runtimes, "
            "or set cluster.runtime.",
        )
    if not cluster.service_account:
        return Finding(
            "warning",
            "Kubeflow's default account may not be allowed to create TrainJobs. Apply "
            f"{TRAIN_JOBS.role}, and set cluster.service_account: userfold.",
        )
    if not _may_manage_jobs(api, cluster.service_account, namespace):
        return Finding(
            "problem",
            f"The service account {cluster.service_account} may not create, get and delete "
            f"TrainJobs. Apply {TRAIN_JOBS.role}.",
        )
    return Finding("ok", f"TrainJobs can run on {cluster.runtime}.")


def _has_runtime_patches(definition: Any) -> bool:
    """Returns whether the TrainJob CRD has `runtimePatches`, which came with Trainer 2.2."""
    for version in definition.spec.versions:
        if version.name == TRAIN_JOBS.version:
            fields = version.schema.open_apiv3_schema.properties["spec"].properties
            return "runtimePatches" in fields
    return False


def _may_manage_jobs(api: client.ApiClient, account: str, namespace: str) -> bool:
    resource = {"group": TRAIN_JOBS.group, "resource": TRAIN_JOBS.plural, "namespace": namespace}
    for verb in ("create", "get", "delete"):
        review_spec = {
            "user": f"system:serviceaccount:{namespace}:{account}",
            "groups": ["system:serviceaccounts", f"system:serviceaccounts:{namespace}"],
            "resourceAttributes": resource | {"verb": verb},
        }
        review: Any = client.AuthorizationV1Api(api).create_subject_access_review(
            {"spec": review_spec}, **REQUEST_TIMEOUT
        )
        if not review.status.allowed:
            return False
    return True
