"""Forwarding module, only for YAML compiled by release 0.1.0. See docs/contributing.md."""

from typing import Any

from .executor import run, run_share


def compute_stats(step: Any, splits: Any) -> bool:
    return run(step.inputs, splits, step.output, report=None)


def compute_share(step: Any, splits: Any, share: tuple[int, int]) -> None:
    run_share(step.inputs, splits, *share)
