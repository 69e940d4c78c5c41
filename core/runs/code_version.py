"""Identifies the code that steps run. A version number would miss edits and moved image tags."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def code_version() -> str:
    package = Path(__file__).parents[2]
    digest = hashlib.sha256()
    for file in sorted([*package.glob("core/**/*.py"), *package.glob("components/**/*.py")]):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]
