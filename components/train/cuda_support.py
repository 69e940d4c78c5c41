"""These checks tell whether this build of torch, the NVIDIA driver and the GPU work together."""

import ctypes
import re
from pathlib import Path

import torch

from ...core.errors import InputError

_DRIVER_LIBRARY = "libcuda.so.1"
_DRIVER_VERSION_FILE = Path("/proc/driver/nvidia/version")
_REBUILD_ADVICE = "docker/Dockerfile says how to build the image for another CUDA version"


def explain_missing_gpu() -> str:
    """Returns the cause and its fix, worded to follow "A GPU was requested, but"."""
    torch_cuda = torch.version.cuda
    driver_cuda = _driver_cuda_version()
    driver = _describe_driver(driver_cuda)
    if torch_cuda is None:
        return f"torch {torch.__version__} has no CUDA, and {driver}. Use the CUDA image."
    cause = f"no GPU is visible: torch is built for CUDA {torch_cuda}, and {driver}."
    if driver_cuda is None:
        return f"{cause} Run on a node with a driver, and give the container a GPU."
    if driver_cuda[0] < int(torch_cuda.partition(".")[0]):
        return f"{cause} Upgrade the driver, or use a torch built for its CUDA; {_REBUILD_ADVICE}."
    return f"{cause} Check nvidia-smi and CUDA_VISIBLE_DEVICES."


def require_supported_card() -> None:
    """Refuses a GPU that torch has no kernels for. Torch only warns, and fails on first use."""
    targets = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    if not targets:  # a ROCm build
        return
    major, minor = torch.cuda.get_device_capability()
    for kind, number in targets:
        target = divmod(int(number), 10)  # 86 means compute capability 8.6
        # Machine code (sm) runs within its major version, and PTX (compute) on any later card.
        if target <= (major, minor) and (kind == "compute" or target[0] == major):
            return
    oldest = min(divmod(int(number), 10) for _, number in targets)
    if (major, minor) < oldest:
        age = "old"
        needed_cuda = "CUDA 12.6, which supports the P100 and V100"
    else:
        age = "new"
        needed_cuda = "a later CUDA"
    raise InputError(
        f"The {torch.cuda.get_device_name()} has compute capability {major}.{minor}, which is too "
        f"{age} for this torch, built for CUDA {torch.version.cuda}. Use a torch built for "
        f"{needed_cuda}; {_REBUILD_ADVICE}. To train on the CPU, request no GPUs and set "
        "train.device: cpu."
    )


def _driver_cuda_version() -> tuple[int, int] | None:
    """Returns the newest CUDA version that the driver supports, even if it sees no GPU."""
    version = ctypes.c_int()
    try:
        status = ctypes.CDLL(_DRIVER_LIBRARY).cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    if status != 0:
        return None
    return version.value // 1000, version.value % 1000 // 10


def _describe_driver(driver_cuda: tuple[int, int] | None) -> str:
    if driver_cuda is None:
        return "no NVIDIA driver was found"
    try:
        release = re.search(r"\b\d{3}\.\d+(\.\d+)?", _DRIVER_VERSION_FILE.read_text())
    except OSError:
        release = None
    name = f"NVIDIA driver {release[0]}" if release else "the NVIDIA driver"
    return f"{name} supports up to CUDA {driver_cuda[0]}.{driver_cuda[1]}"
