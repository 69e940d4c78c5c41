"""KServe's InferenceService: its manifest, and pointing a running one at a version."""

import re
from typing import Any

from ..errors import InputError
from ..spec.serving import Serving
from .triton import THREADS


def manifest(model: str, repository: str, settings: Serving) -> dict[str, Any]:
    metadata = {"name": settings.service or model}
    metadata |= {"namespace": settings.namespace} if settings.namespace else {}
    served = {
        "modelFormat": {"name": "onnx"},
        "runtime": "kserve-tritonserver",  # others may claim ONNX too, and not read this layout
        "protocolVersion": "v2",
        "storageUri": repository,
        "resources": {
            kind: {"cpu": str(THREADS), "memory": "2Gi"} for kind in ("requests", "limits")
        },
    }
    return {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": metadata,
        "spec": {"predictor": {"serviceAccountName": settings.service_account, "model": served}},
    }


def point_service(name: str, namespace: str | None, repository: str) -> str:
    """Changes nothing but the URI, which is what makes KServe roll out. Returns the namespace."""
    from ..kubernetes_api import CustomObjects, ResourceKind  # the client is slow to import

    kind = ResourceKind(
        "serving.kserve.io", "v1beta1", "inferenceservices", "manifests/components/serving"
    )
    services = CustomObjects(kind, namespace)
    if (service := services.get(name)) is None:
        raise InputError(
            f"there is no InferenceService {name} in {services.namespace}. Apply the published "
            "inferenceservice.yaml, or mend serving.service."
        )
    predictor = service["spec"]["predictor"]
    key = next((older for older in ("triton", "onnx") if older in predictor), "model")
    current = predictor.get(key, {}).get("storageUri", "")
    theirs, ours = (re.fullmatch(r"(.*)/versions/\d+/triton", uri) for uri in (current, repository))
    # A trial in a scratch store has only had to beat a constant, and must not reach production.
    if (theirs[1] != ours[1]) if theirs and ours else repository.startswith("file:"):
        raise InputError(
            f"{name} serves {current}, which is not from this store. For a trial, remove "
            "serving.service. To switch, apply the published inferenceservice.yaml."
        )
    services.patch(name, {"spec": {"predictor": {key: {"storageUri": repository}}}})
    return services.namespace
