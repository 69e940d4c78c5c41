"""The images that docker/Dockerfile builds, under the names that it suggests."""

DEFAULT_IMAGE = "userfold:0.1.0"

#: How every step is declared to KFP. Nothing is installed as a pod starts, and there are no
#: artifact previews: their hooks import torch into every step, which takes over a second.
COMPONENT_OPTIONS = {
    "base_image": DEFAULT_IMAGE,
    "install_kfp_package": False,
    "artifact_previews": False,
}
