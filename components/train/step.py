"""Forwarding module, only for YAML compiled by release 0.1.0. See docs/contributing.md."""

from typing import Any

from .executor import run


def train(step: Any, splits: Any, stats: Any, gpus: int, nodes: int, image: str) -> dict[str, Any]:
    return run(step.inputs, splits, stats, step.output, gpus=str(gpus), nodes=nodes, image=image)


def viewer(step: Any, settings: dict[str, Any]) -> dict[str, Any]:
    return settings
