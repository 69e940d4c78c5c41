"""Holds the default container image, and the settings that all of userfold's pods share."""

import re

DEFAULT_IMAGE = "userfold:0.2.0"

#: Every step is declared to KFP with these options. Nothing is installed as a pod starts.
#: Artifact previews are off: their hooks import torch into every step, which takes over a second.
COMPONENT_OPTIONS = {
    "base_image": DEFAULT_IMAGE,
    "install_kfp_package": False,
    "artifact_previews": False,
}

#: These apply to the pods whose manifests userfold writes. docker/Dockerfile creates the user.
POD_SECURITY = {
    "runAsNonRoot": True,
    "runAsUser": 65532,
    "seccompProfile": {"type": "RuntimeDefault"},
}
CONTAINER_SECURITY = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}


def kubernetes_name(name: str) -> str:
    """Converts a name to at most 48 lower-case letters, digits and dashes."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:48].strip("-")
