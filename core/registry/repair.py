"""Restores a version's damaged files from intact copies elsewhere in the store."""

from contextlib import suppress

from ..documents import DamagedFile, checksum
from ..inference.files import CHECKSUMS_FILE, Checksums
from .records import Version
from .versions import Registry


def restore_version(registry: Registry, number: int) -> list[str]:
    """Restores what it can, and returns the paths of those files."""
    version = registry.readable_version(number)
    if version is None:
        return []
    restored = _restore_record(registry, version)
    try:
        checksums = registry.expected_checksums(version)
    except DamagedFile:  # in a bundle of format 1, it may be unknown which copy is right
        return restored
    store = registry.store
    for name, expected in checksums.items():
        path = f"{version.bundle}/{name}"
        if checksum(store.read(path) or b"") == expected:
            continue
        content = _find_copy(registry, version, name, expected)
        if content is not None:
            store.write(path, content)
            restored.append(path)
    return restored


def _restore_record(registry: Registry, version: Version) -> list[str]:
    paths = [registry.version_path(version.number)]
    if version.checksums:  # release 0.1.0 wrote no backup
        paths.append(registry.backup_path(version.number))
    restored = []
    for path in paths:
        with suppress(DamagedFile):
            if registry.store.find(path, Version):
                continue
        registry.store.write(path, version.to_bytes())
        restored.append(path)
    return restored


def _find_copy(registry: Registry, version: Version, name: str, expected: str) -> bytes | None:
    """Looks among what servers read, and among the steps' outputs that `gc` has left."""
    if name == CHECKSUMS_FILE:
        files = {other: value for other, value in version.checksums.items() if other != name}
        return Checksums(files=files).to_bytes()
    for folder in (f"versions/{version.number}", "serving", "steps", "bundles"):
        for entry in registry.store.list(f"{registry.name}/{folder}"):
            if entry.path.endswith(f"/{name}"):
                content = registry.store.read(entry.path) or b""
                if checksum(content) == expected:
                    return content
    return None
