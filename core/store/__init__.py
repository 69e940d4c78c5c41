"""Reads and writes files in a local folder or an S3 bucket, through one interface."""

from pathlib import Path

from ..locations import S3, absolute
from .base import Entry, Store, UnfinishedWrite
from .folder import FolderStore

__all__ = ["Entry", "Store", "UnfinishedWrite", "locate", "open_store"]


def open_store(location: str | Path) -> Store:
    location = absolute(location)
    if location.startswith(S3):
        from .s3 import S3Store  # the SDK is slow to import

        return S3Store(location)
    return FolderStore(location)


def locate(location: str) -> tuple[Store, str]:
    """Returns the bucket or file system that holds a location, and the path inside it."""
    location = absolute(location)
    if location.startswith(S3):
        bucket, _, path = location.removeprefix(S3).partition("/")
        return open_store(S3 + bucket), path
    return open_store("/"), location.lstrip("/")
