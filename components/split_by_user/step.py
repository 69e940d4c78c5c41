"""Forwarding module, only for YAML compiled by release 0.1.0. See docs/contributing.md."""

from types import SimpleNamespace
from typing import Any

from .executor import run, run_planning, run_share


def split_by_user(step: Any) -> SimpleNamespace:
    return SimpleNamespace(summary=run(step.inputs, step.output).summary.model_dump())


def plan_split(step: Any) -> None:
    run_planning(step.inputs)


def write_share(step: Any, share: tuple[int, int]) -> None:
    run_share(step.inputs, *share)
