"""A location is a local path or an `s3://` URI."""

import os
from pathlib import Path

from .errors import InputError

DEFAULT_STORE = ".userfold"
S3 = "s3://"


def absolute(location: str | Path, folder: Path = Path()) -> str:
    """The location in a form that means the same from any working directory."""
    location = str(location)
    if location.startswith(S3):
        return location.rstrip("/")
    if "://" in location:
        raise InputError(
            f"Cannot use {location.partition('://')[0]}:// locations. Give a local path, or "
            "s3://bucket/prefix with the server's address in AWS_ENDPOINT_URL."
        )
    return os.path.normpath((folder / Path(location).expanduser()).absolute())
