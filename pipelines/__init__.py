"""The pipeline, and the ways to run it. The names below are public."""

from .compiling import compile_pipeline
from .local import run_pipeline
from .result import RunResult

__all__ = ["RunResult", "compile_pipeline", "run_pipeline"]
