"""Loads users' own classes, which the spec names as `package.module:Class`."""

import hashlib
import importlib
import importlib.util
import pkgutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import InputError, did_you_mean

_added_folders: set[str] = set()


def add_import_path(folder: str | None) -> None:
    # It goes last, so that a numpy.py beside the spec shadows nothing.
    if folder and folder not in sys.path:
        sys.path.append(folder)
        _added_folders.add(folder)


@contextmanager
def importing_afresh(class_paths: list[str], folder: str | None) -> Iterator[None]:
    """Imports the user's modules as a new process would, and then puts the earlier ones back.

    Otherwise a run could train with a module that has since been edited, or with another spec's
    module of the same name, and store the result under the hash of the files on disk.
    """
    earlier_path = list(sys.path)
    earlier_modules, names = {}, set()
    try:
        if class_paths:
            sys.path[:] = _installed_path()
            add_import_path(folder)
            importlib.invalidate_caches()
            names = _own_module_names(class_paths, folder)
            earlier_modules = _remove_modules(names)
        yield
    finally:
        _remove_modules(names)
        sys.modules.update(earlier_modules)
        sys.path[:] = earlier_path


def _installed_path() -> list[str]:
    """Returns `sys.path` without the caller's own folder and those of other specs."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    own_folders = [Path.cwd(), Path(script).resolve().parent] if script else [Path.cwd()]
    entries = sys.path[1:] if Path(sys.path[0]) in own_folders else sys.path
    return [entry for entry in entries if entry and entry not in _added_folders]


def _own_module_names(class_paths: list[str], folder: str | None) -> set[str]:
    """Returns the top-level modules of the classes, and those that lie beside them."""
    names = {_top_level_name(path) for path in class_paths}
    folders = [folder] if folder else []
    for name in names:
        module_spec = PathFinder.find_spec(name)
        if module_spec and module_spec.origin and not module_spec.submodule_search_locations:
            folders.append(str(Path(module_spec.origin).parent))
    names |= {module.name for module in pkgutil.iter_modules(folders)}
    return names - {"__main__", "userfold"}


def _remove_modules(top_level_names: set[str]) -> dict[str, ModuleType]:
    own = {
        name for name in top_level_names & set(sys.modules) if not _is_installed(sys.modules[name])
    }
    loaded = [name for name in list(sys.modules) if name.partition(".")[0] in own]
    return {name: sys.modules.pop(name) for name in loaded}


def _is_installed(module: ModuleType) -> bool:
    """Installed packages such as torch cannot be imported twice."""
    location = getattr(module, "__file__", None) or next(
        iter(getattr(module, "__path__", [])), None
    )
    if location is None:  # it is built into Python
        return True
    is_standard = Path(location).is_relative_to(sysconfig.get_path("stdlib"))
    return is_standard or bool({"site-packages", "dist-packages"} & set(Path(location).parts))


def _top_level_name(path: str) -> str:
    return path.partition(":")[0].partition(".")[0]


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


def source_files_by_name(class_paths: Iterable[str]) -> dict[str, bytes]:
    """Returns the files that define the classes, by their paths below the import path."""
    files = {}
    for path in class_paths:
        module_spec = importlib.util.find_spec(_top_level_name(path))
        folders = list(module_spec.submodule_search_locations or []) if module_spec else []
        for file in _source_files(path):
            package = next((Path(name) for name in folders if file.is_relative_to(name)), file)
            files[file.relative_to(package.parent).as_posix()] = file.read_bytes()
    return files


def _source_files(path: str) -> list[Path]:
    top_level_name = _top_level_name(path)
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
