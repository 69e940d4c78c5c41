"""Users' own classes, named in the spec as `package.module:Class`."""

import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from .errors import InputError, did_you_mean


def add_import_path(folder: str | None) -> None:
    # Last, so that a numpy.py beside the spec shadows nothing.
    if folder and folder not in sys.path:
        sys.path.append(folder)


def _not_found(path: str, missing: str) -> InputError:
    return InputError(
        f"Cannot import {path}: there is no module {missing!r}. Put it beside the spec, or install "
        "it. On a cluster it must be in the images; see docker/Dockerfile.custom."
    )


def instantiate(path: str, *arguments: Any, **options: Any) -> Any:
    module_name, _, name = path.partition(":")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise _not_found(path, error.name or module_name) from None
    if not hasattr(module, name):
        classes = (key for key, value in vars(module).items() if isinstance(value, type))
        raise InputError(f"{module_name} has no {name!r}. {did_you_mean(name, classes)}")
    try:
        return getattr(module, name)(*arguments, **options)
    except TypeError as error:
        raise InputError(f"Cannot build {path}: {error}. Check its `options`.") from None


def source_version(path: str) -> str:
    """A hash of the code around the class, found without importing it."""
    top = path.partition(":")[0].partition(".")[0]
    if (found := importlib.util.find_spec(top)) is None:
        raise _not_found(path, top)
    folders = map(Path, found.submodule_search_locations or [])
    files = sorted(file for folder in folders for file in folder.rglob("*.py"))
    if not files and found.has_location:
        module = Path(str(found.origin))
        # A loose module may import those beside it.
        files = [module] if "site-packages" in module.parts else sorted(module.parent.glob("*.py"))
    digest = hashlib.sha256()
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]
