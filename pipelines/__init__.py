"""The pipeline, and the ways to run it. The names below are public."""

from ..core.runs.result import RunResult
from .compiler.targets import compile_pipeline
from .local_run.runner import run_pipeline

__all__ = ["RunResult", "compile_pipeline", "run_pipeline"]
