"""This module chooses the device and the number of processes, and prepares each process."""

import ctypes
import platform

import torch

from ...core.errors import InputError
from ...core.parallel import available_cores
from ...core.spec.train import Train
from .cuda_support import explain_missing_gpu, require_supported_card

# These are the numbers of two `mallopt` parameters, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def choose_device(setting: str, gpus_requested: int) -> torch.device:
    """Resolves `train.device`, and fails if a requested GPU is missing."""
    if setting != "cpu" and torch.cuda.is_available():
        require_supported_card()
        return torch.device("cuda")
    if setting == "cuda" or gpus_requested:
        raise InputError(
            f"A GPU was requested, but {explain_missing_gpu()} To train on the CPU, request no "
            "GPUs and set train.device: auto."
        )
    return torch.device("cpu")


def count_processes(settings: Train, gpus_requested: int) -> int:
    """Returns the number of training processes on this node. On GPUs, each takes one."""
    if choose_device(settings.device, gpus_requested).type == "cpu":
        return settings.processes or 1
    visible_gpus = torch.cuda.device_count()
    processes = settings.processes or gpus_requested or 1
    if not gpus_requested <= processes <= visible_gpus or (settings.federated and processes > 1):
        raise InputError(
            f"The step requested {gpus_requested} GPU(s) and sees {visible_gpus}, for {processes} "
            "process(es). Each process needs one GPU, and train.federated uses only one process. "
            "Change cluster.gpus or train.processes so that the numbers agree."
        )
    return processes


def prepare_process() -> None:
    """Tunes threads, floating-point handling and the memory allocator for training speed."""
    torch.set_num_threads(min(torch.get_num_threads(), available_cores()))
    torch.set_flush_denormal(True)  # weights that decay towards zero would slow a CPU severalfold
    if platform.libc_ver()[0] == "glibc":
        # By default each step's tensors go back to the kernel and are faulted in again, which
        # in a virtual machine takes longer than the arithmetic.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
