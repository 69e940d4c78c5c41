"""The pipelines, and the ways to run them. The names below are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..core.runs.result import RunResult
    from .compiler.targets import compile_pipeline
    from .local_run.pipelines import run_pipeline

__all__ = ["RunResult", "compile_pipeline", "run_pipeline"]

# They are imported on demand, because each takes about a second, and only compiling needs kfp.
_MODULES = {
    "RunResult": "..core.runs.result",
    "compile_pipeline": ".compiler.targets",
    "run_pipeline": ".local_run.pipelines",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
