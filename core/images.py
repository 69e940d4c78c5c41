"""Holds the default image, the settings of all pods, and the check of an image's release."""

import os
import re
from importlib.metadata import version
from typing import Any, TypeVar

Component = TypeVar("Component")

DEFAULT_IMAGE = "userfold:0.3.0"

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


#: Compiled YAML sets this variable to its own release. Releases before 0.3.0 set nothing.
COMPILED_BY = "USERFOLD_COMPILED_BY"
OLD_RELEASE = "0.2.0 or earlier"
_MISMATCH = (
    "This pipeline was compiled by userfold {} and its image has userfold {}, so compile and "
    "upload it again with the image's release, or change the image."
)


def release_check(is_exit_task: bool = False) -> str:
    """Returns the Python lines with which a pod starts. They need nothing of the image's release.

    The exit task goes on in any image, so that someone is told of the failed run.
    """
    release = version("userfold")
    lines = ["import importlib.metadata, os, sys", f"os.environ[{COMPILED_BY!r}] = {release!r}"]
    if not is_exit_task:
        message = "error: " + _MISMATCH.format(release, "%s")
        lines += [
            "image_release = importlib.metadata.version('userfold')",
            f"if image_release != {release!r}:",
            f"    print({message!r} % image_release)",
            "    sys.exit(2)",
        ]
    return "\n".join(lines) + "\n"


def checking_release(component: Component) -> Component:
    """Decorates a KFP component, and puts `release_check` before the source in its command."""
    declared: Any = component
    command = declared.component_spec.implementation.container.command
    command[-1] = release_check(is_exit_task=declared.name == "conclude") + command[-1]
    return component


def release_mismatch() -> str | None:
    """Returns a message in a pod whose pipeline was compiled by another release."""
    is_kfp_task = "_KFP_RUNTIME" in os.environ
    compiled_by = os.environ.get(COMPILED_BY, OLD_RELEASE if is_kfp_task else None)
    if compiled_by is None or compiled_by == version("userfold"):
        return None
    return _MISMATCH.format(compiled_by, version("userfold"))


def kubernetes_name(name: str) -> str:
    """Converts a name to at most 48 lower-case letters, digits and dashes."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:48].strip("-")
