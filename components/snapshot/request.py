"""Forwarding module, only for YAML compiled by release 0.1.0. See docs/contributing.md."""

from ...core.runs.run_form import gpu_count, resolve_spec

__all__ = ["gpu_count", "resolve_spec"]
