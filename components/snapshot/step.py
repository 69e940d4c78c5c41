"""Forwarding module, only for YAML compiled by release 0.1.0. See docs/contributing.md."""

from typing import Any

from ...core.spec import Spec, dump_spec
from .executor import run


def take_snapshot(step: Any, spec: Spec, store: str, run_id: str, force: bool) -> None:
    run(dump_spec(spec), store, run_id, step.output, force=force, runs_every_step=True)
