"""Whether this build of torch, the NVIDIA driver and the card work together."""

import ctypes
import re
from pathlib import Path

import torch

from ...core.errors import InputError

_DRIVER_LIBRARY = "libcuda.so.1"
_DRIVER_VERSION_FILE = Path("/proc/driver/nvidia/version")
_OTHER_BUILD = "docker/Dockerfile says how to build the image for another CUDA version"


def explain_missing_gpu() -> str:
    """The cause and its fix, to follow "A GPU was requested, but"."""
    built_for, supported = torch.version.cuda, _cuda_version_of_driver()
    driver = _describe_driver(supported)
    if built_for is None:
        return f"torch {torch.__version__} has no CUDA, and {driver}. Use the CUDA image."
    cause = f"no GPU is visible: torch is built for CUDA {built_for}, and {driver}."
    if supported is None:
        return f"{cause} Run on a node with a driver, and give the container a GPU."
    if supported[0] < int(built_for.partition(".")[0]):
        return f"{cause} Upgrade the driver, or use a torch built for its CUDA; {_OTHER_BUILD}."
    return f"{cause} Check nvidia-smi and CUDA_VISIBLE_DEVICES."


def require_supported_card() -> None:
    """Torch only warns of a card that it has no kernels for, and fails at the first operation."""
    targets = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    if not targets:  # a ROCm build
        return
    major, minor = torch.cuda.get_device_capability()
    for kind, number in targets:
        target = divmod(int(number), 10)
        # Machine code (sm) runs within its major version, and PTX (compute) on any later card.
        if target <= (major, minor) and (kind == "compute" or target[0] == major):
            return
    oldest = min(divmod(int(number), 10) for _, number in targets)
    if (major, minor) < oldest:
        age, wanted = "old", "CUDA 12.6, which supports the P100 and V100"
    else:
        age, wanted = "new", "a later CUDA"
    raise InputError(
        f"The {torch.cuda.get_device_name()} has compute capability {major}.{minor}, which is too "
        f"{age} for this torch, built for CUDA {torch.version.cuda}. Use a torch built for "
        f"{wanted}; {_OTHER_BUILD}. To train on the CPU, request no GPUs and set train.device: cpu."
    )


def _cuda_version_of_driver() -> tuple[int, int] | None:
    """The newest CUDA that the driver supports. It answers even when it sees no card."""
    version = ctypes.c_int()
    try:
        status = ctypes.CDLL(_DRIVER_LIBRARY).cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    if status != 0:
        return None
    return version.value // 1000, version.value % 1000 // 10


def _describe_driver(supported: tuple[int, int] | None) -> str:
    if supported is None:
        return "no NVIDIA driver was found"
    try:
        release = re.search(r"\b\d{3}\.\d+(\.\d+)?", _DRIVER_VERSION_FILE.read_text())
    except OSError:
        release = None
    name = f"NVIDIA driver {release[0]}" if release else "the NVIDIA driver"
    return f"{name} supports up to CUDA {supported[0]}.{supported[1]}"
