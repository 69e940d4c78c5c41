"""Forwarding module, only for YAML compiled by release 0.1.0. See docs/contributing.md."""

from typing import Any

from .artifacts import Artifact, ArtifactRef, write_artifact
from .step_context import run_named_by


def write_report(step: Any, report: Artifact) -> None:
    run = run_named_by(ArtifactRef.read(step.inputs))
    write_artifact(report, run.store.require(run.report_path))
