"""The images that docker/Dockerfile builds, under the names that it suggests."""

import re

DEFAULT_IMAGE = "userfold:0.1.0"

#: How every step is declared to KFP. Nothing is installed as a pod starts, and there are no
#: artifact previews: their hooks import torch into every step, which takes over a second.
COMPONENT_OPTIONS = {
    "base_image": DEFAULT_IMAGE,
    "install_kfp_package": False,
    "artifact_previews": False,
}

#: For the pods that userfold describes itself. The user is that of docker/Dockerfile.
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
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:48].strip("-")
