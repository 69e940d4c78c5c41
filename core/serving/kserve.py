"""Writes the manifest of a KServe InferenceService, and points a running one at a version."""

import re
from typing import Any

from ..errors import InputError
from ..spec.serving import Serving
from .triton import THREADS

_VERSION_URI = re.compile(r"(?P<model_root>.*)/versions/\d+/triton")


def manifest(model: str, repository: str, settings: Serving) -> dict[str, Any]:
    """Returns an InferenceService that serves the Triton repository at the given URI."""
    metadata = {"name": settings.service or model}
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
    return {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": metadata,
        "spec": {
            "predictor": {"serviceAccountName": settings.service_account, "model": model_spec}
        },
    }


def point_service(name: str, namespace: str | None, repository: str) -> str:
    """Sets a service's storage URI, which makes KServe roll out, and returns its namespace."""
    from ..kubernetes_api import CustomObjects, ResourceKind  # the client is slow to import

    kind = ResourceKind(
        "serving.kserve.io", "v1beta1", "inferenceservices", "manifests/components/serving"
    )
    services = CustomObjects(kind, namespace)
    service = services.get(name)
    # These messages start in lower case, because the caller puts them inside a sentence.
    if service is None:
        raise InputError(
            f"there is no InferenceService {name} in {services.namespace}. Apply the published "
            "inferenceservice.yaml, or fix serving.service."
        )
    predictor = service["spec"]["predictor"]
    section = _model_section(predictor)
    current = predictor.get(section, {}).get("storageUri", "")
    # A trial in a scratch store has only had to beat a constant, and must not reach production.
    if _switches_store(current, repository):
        raise InputError(
            f"{name} serves {current}, which is not from this store. For a trial, remove "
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


def _switches_store(current_uri: str, new_uri: str) -> bool:
    """Returns whether the new URI belongs to another store or model than the current one.

    A service that userfold did not set up may be pointed anywhere but at a local folder.
    """
    current = _VERSION_URI.fullmatch(current_uri)
    new = _VERSION_URI.fullmatch(new_uri)
    if current and new:
        return current["model_root"] != new["model_root"]
    return new_uri.startswith("file:")
