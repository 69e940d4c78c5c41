"""Forwarding module, only for YAML compiled by release 0.1.0. See docs/contributing.md."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

from .artifacts import Artifact, write_artifact
from .task import RunningTask, exiting_on_failure

__all__ = ["running", "write_artifact"]


@contextmanager
def running(name: str, inputs: Artifact, output: Artifact) -> Iterator[SimpleNamespace]:
    """Only holds the artifacts, for the other forwarding modules to pass to `run_step`."""
    with exiting_on_failure(RunningTask(name)):
        yield SimpleNamespace(inputs=inputs, output=output, receive=lambda artifact: artifact)
