"""The pipeline, and the ways to run it. The names below are public."""

from ..core.runs.result import RunResult
from .compiling import compile_pipeline
from .local import run_pipeline

__all__ = ["RunResult", "compile_pipeline", "run_pipeline"]
