"""Identifies the code that steps run. A version number would miss edits and moved image tags."""

import hashlib
from functools import cache
from pathlib import Path

# `cli` only parses and prints, and so shapes no output.
_FOLDERS = ("core", "components", "pipelines")
_SUFFIXES = (".py", ".html", ".css")


@cache
def code_version() -> str:
    package = Path(__file__).parents[2]
    digest = hashlib.sha256()
    for folder in _FOLDERS:
        for file in sorted((package / folder).rglob("*")):
            if file.suffix in _SUFFIXES:
                digest.update(file.read_bytes())
    return digest.hexdigest()[:12]
