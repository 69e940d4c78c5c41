"""Loads users' own classes, which the spec names as `package.module:Class`."""

import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from .errors import InputError, did_you_mean


def add_import_path(folder: str | None) -> None:
    # It goes last, so that a numpy.py beside the spec shadows nothing.
    if folder and folder not in sys.path:
        sys.path.append(folder)


def _not_found(path: str, missing: str) -> InputError:
    return InputError(
        f"Cannot import {path}: there is no module {missing!r}. Put it beside the spec, or install "
        "it. On a cluster it must be in the images; see docker/Dockerfile.custom."
    )


def instantiate(path: str, *arguments: Any, **options: Any) -> Any:
    """Imports the class at `package.module:Class`, and calls it with the given arguments."""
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
    """Returns a hash of the package or module that defines a class, without importing it."""
    digest = hashlib.sha256()
    for file in _source_files(path):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


def _source_files(path: str) -> list[Path]:
    top_level_name = path.partition(":")[0].partition(".")[0]
    module_spec = importlib.util.find_spec(top_level_name)
    if module_spec is None:
        raise _not_found(path, top_level_name)
    package_files = []
    for folder in module_spec.submodule_search_locations or []:
        package_files += Path(folder).rglob("*.py")
    if package_files or not module_spec.has_location:
        return sorted(package_files)
    module_file = Path(str(module_spec.origin))
    if "site-packages" in module_file.parts:
        return [module_file]
    # A module that is not installed may import the modules beside it.
    return sorted(module_file.parent.glob("*.py"))
