"""Forwarding module, only for YAML compiled by release 0.1.0. See docs/contributing.md."""

from types import SimpleNamespace
from typing import Any

from .executor import run


def export(step: Any, splits: Any, stats: Any, model: Any, evaluation: Any) -> SimpleNamespace:
    outcome = run(step.inputs, splits, stats, model, evaluation, step.output, report=None)
    return SimpleNamespace(outcome=outcome.kind, version=outcome.version)
