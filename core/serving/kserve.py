"""Writes the manifest of a KServe InferenceService, and points a running one at a version."""

import re
from typing import Any

from ..errors import InputError
from ..spec.cluster import Cluster
from ..spec.operations import Serving

# The manifest gives a replica this many cores. By default ONNX Runtime starts a thread
# for each core of the node, and the pod's CPU limit then throttles them all.
THREADS = 1


#: Two servers can both hold s3://userfold, so a URI alone does not tell their stores apart.
_OWNER_ANNOTATION = "userfold/owner"
_OWN_URI = re.compile(r"(?:file://)?(?P<model_root>.*)/(?:versions/\d+|serving)/triton/?")


class NotOurService(InputError):
    """The service does not exist, or does not serve this model from this store."""


def manifest(
    model: str, repository: str, settings: Serving, cluster: Cluster, owner: str
) -> dict[str, Any]:
    """Returns an InferenceService that serves the Triton repository at the given URI."""
    metadata = {"name": settings.service or model, "annotations": {_OWNER_ANNOTATION: owner}}
    if settings.namespace:
        metadata["namespace"] = settings.namespace
    model_spec = {
        "modelFormat": {"name": "onnx"},
        "runtime": "kserve-tritonserver",  # others may claim ONNX too, and not read this layout
        "protocolVersion": "v2",
        "storageUri": repository,
        "resources": {
            kind: {"cpu": str(THREADS), "memory": "2Gi"} for kind in ("requests", "limits")
        },
    }
    predictor = {"serviceAccountName": settings.service_account, "model": model_spec}
    return {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": metadata,
        "spec": {"predictor": predictor | cluster.pod_metadata() | cluster.pull_secrets()},
    }


def point_service(name: str, namespace: str | None, repository: str, owner: str) -> str:
    """Sets a service's storage URI, which makes KServe roll out, and returns its namespace."""
    from ..kubernetes_api import CustomObjects, ResourceKind  # the client is slow to import

    kind = ResourceKind(
        "serving.kserve.io", "v1beta1", "inferenceservices", "manifests/components/serving"
    )
    services = CustomObjects(kind, namespace)
    service = services.get(name)
    # These messages start in lower case, because the caller puts them inside a sentence.
    if service is None:
        raise NotOurService(
            f"there is no InferenceService {name} in {services.namespace}. Apply the published "
            "inferenceservice.yaml, or fix serving.service."
        )
    predictor = service["spec"]["predictor"]
    section = _model_section(predictor)
    current = predictor.get(section, {}).get("storageUri") or ""
    annotations = service.get("metadata", {}).get("annotations") or {}
    has_other_owner = annotations.get(_OWNER_ANNOTATION, owner) != owner
    # A trial in a scratch store was judged against no live model, and must not reach production.
    if has_other_owner or _model_root(current) != _model_root(repository):
        served = current or "a model without a storageUri"
        raise NotOurService(
            f"{name} serves {served}, which is not from this store. For a trial, remove "
            "serving.service. To switch, apply the published inferenceservice.yaml."
        )
    services.patch(name, {"spec": {"predictor": {section: {"storageUri": repository}}}})
    return services.namespace


def _model_section(predictor: dict[str, Any]) -> str:
    """Returns the key that holds the storage URI. Older manifests name it after the runtime."""
    if "triton" in predictor:
        return "triton"
    if "onnx" in predictor:
        return "onnx"
    return "model"


def _model_root(uri: str) -> str | None:
    """Returns the store and model that a URI belongs to, or None if userfold did not publish it."""
    match = _OWN_URI.fullmatch(uri)
    return match["model_root"] if match else None
