"""Keeps a run and the program that started it from changing each other, as they share a process."""

import ctypes
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple

from ...core.plugins import importing_afresh
from ...core.spec import Spec


@contextmanager
def isolated_from_caller(spec: Spec) -> Iterator[None]:
    main_module = sys.modules["__main__"]
    main_spec, variables = getattr(main_module, "__spec__", None), set(os.environ)
    # With this name, worker processes do not run the caller's script again.
    main_module.__spec__ = ModuleSpec("__main__", None)
    os.environ.setdefault("PYTHONSAFEPATH", "1")  # nor do they import from the working directory
    try:
        # Steps report what matters as events. The libraries' warnings are not for users.
        with warnings.catch_warnings(action="ignore"), importing_afresh(spec.classes(), spec.code):
            yield
    finally:
        main_module.__spec__ = main_spec
        for name in set(os.environ) - variables:
            del os.environ[name]


@contextmanager
def default_torch_settings() -> Iterator[None]:
    """Gives a step torch as a new process has it, and the caller its own settings afterwards.

    It never imports torch, which a step that reuses its output does not need.
    """
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
            stack.enter_context(torch.random.fork_rng(gpus))
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            stack.callback(_TorchSettings.read(torch).apply, torch)
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            if torch.get_default_device().type != "cpu":
                stack.enter_context(torch.device("cpu"))
            if os.environ.get("TORCH_DISABLE_NATIVE_JIT") == "1":
                _disable_native_jit(torch, stack)
            _TorchSettings().apply(torch)
        else:
            stack.callback(_reset_torch_if_imported)
        yield


def _disable_native_jit(torch: Any, stack: ExitStack) -> None:
    """The caller may have imported torch before the train package could set its variable."""
    native = getattr(torch.backends, "python_native", None)
    for name in native.available_dsls if native else []:
        stack.enter_context(getattr(native, name).disabled())


def _reset_torch_if_imported() -> None:
    if torch := sys.modules.get("torch"):
        _TorchSettings().apply(torch)
        torch.seed()  # or the caller's random numbers would follow from `train.seed`


class _TorchSettings(NamedTuple):
    """The process-wide settings that training changes or depends on, with their defaults."""

    dtype: Any = None  # float32
    flushes_denormals: bool = False
    # Torch has an older and a newer way to allow TF32, and keeps the values of both.
    matmul_precision: str = "highest"
    cudnn_allows_tf32: bool = True
    fp32_precisions: tuple[str, ...] = ("none", "none", "tf32", "tf32")

    @classmethod
    def read(cls, torch: Any) -> "_TorchSettings":
        return cls(
            torch.get_default_dtype(),
            flushes_denormals=sys.float_info.min / 2 == 0,
            matmul_precision=_read_older_setting(torch.get_float32_matmul_precision, "highest"),
            cudnn_allows_tf32=_read_older_setting(lambda: torch.backends.cudnn.allow_tf32, True),
            fp32_precisions=tuple(backend.fp32_precision for backend in _fp32_backends(torch)),
        )

    def apply(self, torch: Any) -> None:
        torch.set_default_dtype(self.dtype or torch.float32)
        torch.set_float32_matmul_precision(self.matmul_precision)
        torch.backends.cudnn.allow_tf32 = self.cudnn_allows_tf32
        for backend, precision in zip(_fp32_backends(torch), self.fp32_precisions, strict=True):
            backend.fp32_precision = precision
        torch.set_flush_denormal(self.flushes_denormals)
        # Each of OpenMP's threads keeps the setting that it started with, so they are ended.
        if sys.platform == "linux" and hasattr(ctypes.CDLL(None), "omp_pause_resource_all"):
            ctypes.CDLL(None).omp_pause_resource_all(1)
        torch.cuda.empty_cache()


def _fp32_backends(torch: Any) -> list[Any]:
    backends = torch.backends
    return [backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn]


def _read_older_setting(read: Callable[[], Any], default: Any) -> Any:
    try:
        return read()
    except RuntimeError:  # the newer way has been used
        return default
