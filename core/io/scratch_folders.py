"""Makes temporary folders for users' rows, and removes those that killed processes have left.

Prefer `tempfile.TemporaryFile`, which the kernel removes itself. This is for files that need names.
A process locks a record of each of its folders, and the kernel frees that lock when it dies.
"""

import fcntl
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_PREFIX = ".userfold-scratch-"
_RECORD_SUFFIX = ".lock"


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[str]:
    """Yields an empty folder in `parent`, or else in the system's temporary folder."""
    _remove_abandoned_once()
    name = f"{_PREFIX}{uuid.uuid4().hex}"
    record = Path(tempfile.gettempdir(), name + _RECORD_SUFFIX)
    parent = (parent or record.parent).absolute()
    with record.open("xb", buffering=0) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            lock.write(bytes(parent))
            (parent / name).mkdir(mode=0o700)
            yield str(parent / name)
        finally:
            shutil.rmtree(parent / name, ignore_errors=True)
            record.unlink(missing_ok=True)


def remove_abandoned_folders(dry_run: bool = False) -> list[str]:
    """Removes the scratch folders of this account's dead processes, and returns their paths."""
    removed = []
    for record in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*{_RECORD_SUFFIX}"):
        # These mean that the folder is in use, is another account's, or has just gone.
        with suppress(BlockingIOError, PermissionError, FileNotFoundError):
            if record.lstat().st_uid != os.getuid():
                continue
            with record.open("r+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                parent = os.fsdecode(lock.read())
                if not parent:  # Its process is about to lock it, or never made the folder.
                    continue
                folder = Path(parent, record.name.removesuffix(_RECORD_SUFFIX))
                if folder.exists():
                    if not dry_run:
                        shutil.rmtree(folder)
                    removed.append(str(folder))
                if not dry_run:
                    record.unlink()
    return removed


_remove_abandoned_once = cache(remove_abandoned_folders)
