import ctypes
import platform

import torch

from ...core.errors import InputError
from ...core.parallel import cores
from ...core.spec.model import Model
from ...core.spec.train import Train


def choose_device(setting: str, gpus_requested: int) -> torch.device:
    if setting == "cpu" and gpus_requested:
        raise InputError(
            f"The step requested {gpus_requested} GPU(s), but train.device is cpu. Request no "
            "GPUs, or set train.device: auto."
        )
    if setting != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if setting == "cuda" or gpus_requested:
        cause = "no GPU is visible" if torch.version.cuda else "this build of torch has no CUDA"
        raise InputError(
            f"A GPU was requested, but {cause}. Use the CUDA image on a node with a working "
            "driver, or train on the CPU: request no GPUs and set train.device: auto."
        )
    return torch.device("cpu")


def count_processes(settings: Train, gpus_requested: int) -> int:
    if choose_device(settings.device, gpus_requested).type == "cpu":
        return settings.processes or 1
    visible = torch.cuda.device_count()
    wanted = settings.processes or gpus_requested or (1 if settings.federated else visible)
    if wanted > visible or wanted < gpus_requested or (settings.federated and wanted > 1):
        raise InputError(
            f"The step requested {gpus_requested} GPU(s) and sees {visible}, for {wanted} "
            "process(es). Make these agree: each process takes one, and train.federated has one."
        )
    return wanted


def prepare_process() -> None:
    torch.set_num_threads(min(torch.get_num_threads(), cores()))
    torch.set_flush_denormal(True)  # weights that decay towards zero would slow a CPU severalfold
    if platform.libc_ver()[0] == "glibc":
        # By default each step's tensors go back to the kernel and are faulted in again, which
        # in a virtual machine takes longer than the arithmetic.
        trim_threshold, mmap_threshold, libc = -1, -3, ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 256 << 20)


def choose_precision(
    setting: str, device: torch.device, model: Model, batch_size: int
) -> torch.dtype:
    if setting == "fp16" and device.type == "cpu":
        raise InputError("train.precision: fp16 needs a GPU. Use bf16, fp32 or auto.")
    if setting != "auto":
        return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[setting]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    # A rule rather than a timing, so that a seed always gives the same weights. Elsewhere the
    # casts are not known to pay for themselves.
    pays = model.name == "mlp" and batch_size >= 1024 and min(model.hidden or [0]) >= 128
    return torch.bfloat16 if pays and torch.cpu._is_avx512_bf16_supported() else torch.float32
