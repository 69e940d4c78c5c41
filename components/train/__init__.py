"""The train step."""

from ...core import training as _training  # noqa: F401 (it must configure torch before its import)
