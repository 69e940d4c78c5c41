"""Refuses settings with which training is sure to fail, long before it starts.

These are not validators of `Spec`, because the records of runs that failed this way must still
load.
"""

import os
import shutil
import sys

from ..errors import InputError, did_you_mean
from .columns import default_monitor, metric_names
from .schema import Spec
from .train import Train


def require_trainable(spec: Spec) -> None:
    """Checks what does not depend on where the spec is run."""
    resolve_monitor(spec)
    if spec.train.device == "cpu" and _uses_fp16(spec.train):
        raise InputError(
            "train.precision: fp16 needs a GPU, but train.device is cpu. Use bf16, fp32 or auto."
        )


def resolve_monitor(spec: Spec) -> str:
    """Returns the key that `train.monitor` has among the validation metrics."""
    keys = {}
    for name, (column, metric) in metric_names(spec.output_tasks).items():
        if metric != "user_auc":  # validation does not compute it
            keys[name] = f"{column}/{metric}"
    keys["loss"] = "loss"
    monitor = spec.train.monitor or default_monitor(spec.output_tasks)
    if monitor not in keys:
        raise InputError(
            f"train.monitor: there is no metric {monitor!r}. {did_you_mean(monitor, keys)}"
        )
    return keys[monitor]


def require_runnable_on_cluster(spec: Spec) -> None:
    """Checks the spec against `cluster.gpus`. Unlike a local run, a pod sees only those GPUs."""
    require_trainable(spec)
    require_gpus_are_used(spec.train, spec.cluster.gpus)
    if spec.cluster.gpus:
        return
    if spec.train.device == "cuda":
        raise InputError(
            "train.device is cuda, but cluster.gpus is 0. Request a GPU, or set train.device: auto."
        )
    if _uses_fp16(spec.train):
        raise InputError(
            "train.precision: fp16 needs a GPU, but cluster.gpus is 0. Request a GPU, or use bf16, "
            "fp32 or auto."
        )


def require_gpus_are_used(settings: Train, gpus: int) -> None:
    """Fails unless each of the GPUs that the train step requests gets one process."""
    if not gpus:
        return
    if settings.device == "cpu":
        raise InputError(
            f"The train step requests {gpus} GPU(s), but train.device is cpu. Request none, with "
            "cluster.gpus: 0 or --gpus 0, or set train.device: auto."
        )
    if settings.federated and gpus > 1:
        raise InputError(
            f"The train step requests {gpus} GPUs, but train.federated uses only one process. "
            "Request at most one."
        )
    if settings.processes and settings.processes != gpus:
        raise InputError(
            f"The train step requests {gpus} GPU(s) for {settings.processes} process(es), but each "
            "process needs one GPU. Change cluster.gpus or train.processes so that the numbers "
            "agree."
        )


def require_compilers(on_gpu: bool) -> None:
    """Checks for the compilers of torch.compile and Triton, which fail only at the first step."""
    cpp_compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if not shutil.which(cpp_compiler):
        raise InputError(
            f"train.compile needs a C++ compiler, and {cpp_compiler} was not found. Install one "
            "(for an image, see docker/Dockerfile.custom), name one in CXX, or set "
            "train.compile: false."
        )
    c_compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if on_gpu and not any(map(shutil.which, c_compilers)):
        raise InputError(
            f"train.compile on a GPU needs a C compiler for Triton, and {c_compilers[0]} was not "
            "found. Install one (for an image, see docker/Dockerfile.custom), name one in CC, or "
            "set train.compile: false."
        )


def _uses_fp16(settings: Train) -> bool:
    return settings.precision == "fp16" and settings.trains_centrally
