"""Forwarding module, only for YAML compiled by release 0.1.0. See docs/contributing.md."""

from typing import Any

from ...core.evaluation.results import Evaluation
from .executor import run


def evaluate(step: Any, splits: Any, model: Any) -> Evaluation:
    return run(step.inputs, splits, model, step.output)
