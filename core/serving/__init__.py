"""Puts the live version where servers look."""

from .publishing import publish, published_version

__all__ = ["publish", "published_version"]
