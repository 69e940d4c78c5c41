"""Chooses the device and the precision, and tells the training processes apart."""

import ctypes
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn.utils.rnn import PackedSequence

from ..errors import InputError
from ..nn.networks.interface import Shape
from ..parallel import available_cores
from ..signals import keep_freed_memory
from ..spec.model import Model
from ..spec.train import Train

_VALUES_PER_THREAD = 2**19
_DRIVER_LIBRARY = "libcuda.so.1"
_DRIVER_VERSION_FILE = Path("/proc/driver/nvidia/version")
_REBUILD_ADVICE = "docker/Dockerfile says how to build the image for another CUDA version"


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
    keep_freed_memory(256 << 20)


@contextmanager
def useful_threads(model: Model, shape: Shape, batch_size: int) -> Iterator[None]:
    """Takes fewer threads for small steps, in which more would mostly wait for each other."""
    threads = torch.get_num_threads()
    values = model.architecture().values_per_example(shape, **model.network_settings())
    if values:
        values_per_step = (values + shape.outputs) * batch_size
        torch.set_num_threads(min(max(values_per_step // _VALUES_PER_THREAD, 1), threads))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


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


class Ranks(NamedTuple):
    """Holds this process's rank and the world size, and communicates with the other ranks."""

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the main process validates, writes to the store and prints."""
        return self.rank == 0

    def local_batch_size(self, global_batch_size: int) -> int:
        """Returns how many of a batch's examples this rank takes."""
        return len(range(self.rank, global_batch_size, self.size))

    def mean(self, value: Tensor) -> float:
        """Returns the mean of a scalar over all ranks."""
        if self.size == 1:
            return value.item()
        total = value.clone()
        distributed.all_reduce(total)
        return total.item() / self.size

    def broadcast(self, value: Any, device: torch.device) -> Any:
        """Returns the main process's value in every process."""
        if self.size == 1:
            return value
        # It travels as JSON, because `broadcast_object_list` would unpickle data from the network.
        payload = torch.tensor(list(json.dumps(value).encode()), device=device)
        length = torch.tensor(len(payload), device=device)
        distributed.broadcast(length, src=0)
        if not self.is_main:
            payload = payload.new_empty(int(length))
        distributed.broadcast(payload, src=0)
        return json.loads(bytes(payload.tolist()))


SINGLE_PROCESS = Ranks()


def choose_precision(
    setting: str, device: torch.device, model: Model, batch_size: int
) -> torch.dtype:
    """Resolves `train.precision` to the autocast dtype. Float32 means no autocast."""
    if setting == "fp16" and device.type == "cpu":
        raise InputError("train.precision: fp16 needs a GPU. Use bf16, fp32 or auto.")
    if setting != "auto":
        return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[setting]
    if device.type == "cuda":
        # A built-in model's step is a few dozen small kernels, to which autocast adds casts.
        if not model.is_custom:
            return torch.float32
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    # This is a rule rather than a timing, so that a seed always gives the same weights. For other
    # models and processors, the casts are not known to pay for themselves.
    is_faster = model.architecture().is_faster_in_cpu_bf16(batch_size, **model.network_settings())
    if is_faster and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def trains_with_tf32(setting: str, device: torch.device) -> bool:
    return device.type == "cuda" and setting != "fp32"


def allow_tf32(allowed: bool) -> None:
    """Switches TF32 for the whole process: matrix products, convolutions and recurrent layers."""
    # Not `fp32_precision`: torch.compile still reads these flags, which raises once that is set.
    torch.backends.cuda.matmul.allow_tf32 = allowed
    torch.backends.cudnn.allow_tf32 = allowed


def keep_recurrent_layers_in_fp32(network: nn.Module) -> None:
    """Turns autocast off inside recurrent layers.

    Autocast runs cuDNN's recurrent layers in fp16 even under bf16, which has no loss scaling.
    """
    for layer in network.modules():
        if isinstance(layer, nn.RNNBase):
            # The layer is patched in place, because a wrapping module would rename the weights.
            layer.forward = partial(_forward_in_fp32, layer)


def _forward_in_fp32(layer: nn.RNNBase, *arguments: Any, **options: Any) -> Any:
    options = {name: _to_fp32(value) for name, value in options.items()}
    with torch.autocast(next(layer.parameters()).device.type, enabled=False):
        return type(layer).forward(layer, *map(_to_fp32, arguments), **options)


def _to_fp32(value: Any) -> Any:
    """Casts the half-precision tensors in a recurrent layer's input or hidden state to fp32."""
    if isinstance(value, PackedSequence):
        return value._replace(data=_to_fp32(value.data))
    if isinstance(value, tuple | list):
        return tuple(map(_to_fp32, value))
    if isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16):
        return value.float()
    return value
