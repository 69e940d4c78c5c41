"""Resolves locations, which are local paths or `s3://` URIs."""

import os
import posixpath
from pathlib import Path

from .errors import InputError

DEFAULT_STORE = ".userfold"
DEFAULT_CLUSTER_STORE = "s3://userfold"
S3 = "s3://"


def absolute(location: str | Path, folder: str | Path = ".") -> str:
    """Resolves a location against `folder`, so that it means the same from any directory."""
    location = str(location)
    if location.startswith(S3):
        if not location.removeprefix(S3).strip("/"):
            raise InputError(f"{location} names no bucket. Write it as s3://bucket/prefix.")
        return location.rstrip("/")
    if "://" in location:
        raise InputError(
            f"Cannot use {location.partition('://')[0]}:// locations. Give a local path, or "
            "s3://bucket/prefix with the server's address in AWS_ENDPOINT_URL."
        )
    if str(folder).startswith(S3) and not location.startswith("/"):
        return S3 + posixpath.normpath(f"{str(folder).removeprefix(S3)}/{location}")
    return os.path.normpath(Path(folder, Path(location).expanduser()).absolute())
