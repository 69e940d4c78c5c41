"""Forwarding module, only for YAML compiled by release 0.1.0. See docs/contributing.md."""

from typing import Any


def clear_for_training(step: Any, should_train: bool) -> bool:
    return should_train
