"""Forwarding module, only for YAML compiled by release 0.1.0. See docs/contributing.md."""

from .ui_metrics import log_metrics as log_evaluation

__all__ = ["log_evaluation"]
