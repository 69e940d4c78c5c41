"""Measures how long training holds a GPU and how busy it keeps it, and what a CPU would need."""

import ctypes
import threading
import time
from collections.abc import Callable
from statistics import fmean
from typing import Self

import torch

from ..nn.loss import Loss
from ..nn.predictor import Predictor
from ..spec import Spec
from .dataset import ExampleLoader
from .learner import Learner

_NVML_LIBRARY = "libnvidia-ml.so.1"  # it comes with the driver, and is what nvidia-smi asks
_SECONDS_BETWEEN_SAMPLES = 0.2
_TIMED_STEPS = 3


class GpuMeter:
    """Times a block, and samples the card's utilisation meanwhile."""

    def __init__(self, gpu_uuid: str) -> None:
        self.seconds = 0.0
        self._gpu_uuid = gpu_uuid
        self._samples: list[float] = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_sampling, daemon=True)

    def __enter__(self) -> Self:
        self._started = time.perf_counter()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self._started
        self._stopping.set()
        self._thread.join()

    @property
    def busy_share(self) -> float | None:
        """The share of the time in which any kernel ran, or None if the driver does not say."""
        return fmean(self._samples) if self._samples else None

    def _keep_sampling(self) -> None:
        read = _open_utilisation(self._gpu_uuid)
        while read and not self._stopping.wait(_SECONDS_BETWEEN_SAMPLES):
            if (share := read()) is not None:
                self._samples.append(share)


def meter_for(device: torch.device) -> GpuMeter | None:
    if device.type != "cuda":
        return None
    # NVML numbers the cards in another way than CUDA does, so it is given the UUID.
    return GpuMeter(f"GPU-{torch.cuda.get_device_properties(torch.cuda.current_device()).uuid}")


def _open_utilisation(gpu_uuid: str) -> Callable[[], float | None] | None:
    """NVML's functions return 0 on success. A slice of a card (MIG) has no utilisation."""
    try:
        nvml = ctypes.CDLL(_NVML_LIBRARY)
    except OSError:
        return None
    card = ctypes.c_void_p()
    if nvml.nvmlInit_v2() or nvml.nvmlDeviceGetHandleByUUID(gpu_uuid.encode(), ctypes.byref(card)):
        return None

    def read() -> float | None:
        percentages = (ctypes.c_uint * 2)()  # of kernels, and of memory traffic
        has_failed = nvml.nvmlDeviceGetUtilizationRates(card, percentages)
        return None if has_failed else percentages[0] / 100

    return read


def seconds_per_cpu_step(
    trained: Predictor, loader: ExampleLoader, spec: Spec, batch_size: int
) -> float | None:
    """Times a few steps of a new model like the trained one, on this machine's CPU."""
    examples = loader.load(loader.splits.shards("train")[:1], torch.device("cpu"))
    if not examples.count:
        return None
    rows = examples.indices[torch.arange(batch_size) % examples.count]
    [batch] = examples.batches(batch_size, rows)
    settings = spec.train.model_copy(update={"precision": "auto", "compile": False})
    predictor = Predictor(trained.model, trained.schema)
    learner = Learner(predictor, Loss(spec, trained.schema), settings, batch_size)
    seconds = []
    for number in range(_TIMED_STEPS):
        started = time.perf_counter()
        learner.step(batch, number, learning_rate=0.0)
        seconds.append(time.perf_counter() - started)
    return min(seconds)  # the first also sets things up
