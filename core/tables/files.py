"""Which files a path, folder or glob stands for."""

import re
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from urllib.parse import unquote

from ..documents import Record
from ..errors import InputError, did_you_mean, first_few
from ..parallel import in_threads
from ..store import Entry, Store, locate

_TABLES = {".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson", ".arrow", ".feather", ".ipc"}
_NEVER_TABLES = {".md", ".yaml", ".yml", ".crc", ".py", ".ipynb", ".pdf"}
_COMPRESSED = {".gz", ".gzip", ".zst", ".zstd"}
_WILDCARD = re.compile(r"[*?\[]")


class SourceFile(Record):
    uri: str
    size: int
    version: str
    partitions: dict[str, str] = {}  # from Hive's `column=value` folders


def find_files(location: str, outside: str | None = None) -> tuple[list[SourceFile], list[str]]:
    """The files with their versions, and warnings. Those below `outside` are passed over."""
    store, path = locate(location)
    size = store.size(path)
    if size == 0:
        raise InputError(f"{location} is empty. Point to a file with a header and rows.")
    folder, entries = (path, [Entry(path, size)]) if size else search(store, path)
    # The store may lie among the data, or the data in a folder of the store.
    if outside and not size and not store.uri(folder).startswith(outside + "/"):
        entries = [
            entry for entry in entries if not store.uri(entry.path).startswith(outside + "/")
        ]
    tables = entries if size else _tables_among(entries)
    if not tables:
        parent = PurePosixPath(path).parent.as_posix().removeprefix(".")
        beside = [PurePosixPath(entry.path).name for entry in store.list(parent, deep=False)]
        raise InputError(
            f"There are no data files at {location}. Check the path. "
            f"{did_you_mean(PurePosixPath(path).name, beside)}".strip()
        )

    def describe(entry: Entry) -> SourceFile:
        folders = PurePosixPath(entry.path.removeprefix(folder)).parent.parts
        pairs = [part.partition("=") for part in folders if "=" in part]
        return SourceFile(
            uri=store.uri(entry.path),
            size=entry.size,
            version=store.version(entry.path),
            partitions={unquote(name): unquote(value) for name, _, value in pairs},
        )

    others = sorted(PurePosixPath(entry.path).name for entry in set(entries) - set(tables))
    warning = f"Passed over {first_few(others)} in {location}: not named like its tables."
    return list(in_threads(describe, tables)), [warning] if others else []


def check_unchanged(file: SourceFile) -> None:
    store, path = locate(file.uri)
    if store.size(path) is None or store.version(path) != file.version:
        raise InputError(f"{file.uri} changed while the run was reading it. Run again.")


def search(store: Store, path: str) -> tuple[str, list[Entry]]:
    """The folder searched, and its visible, non-empty matches."""
    parts = path.split("/")
    fixed = next((i for i, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
    if entries := store.list(path):  # a folder, even if its name has brackets
        folder, pattern = path, ["**"]
    else:
        folder, pattern = "/".join(parts[:fixed]), parts[fixed:]
        entries = store.list(folder) if pattern else []
    found = []
    for entry in entries:
        below = entry.path.removeprefix(folder).strip("/").split("/")
        hidden = any(part.startswith((".", "_")) and "=" not in part for part in below)
        if entry.size and not hidden and _matches(below, pattern):
            found.append(entry)
    return folder, found


def _matches(parts: list[str], pattern: list[str]) -> bool:
    if not pattern:
        return True  # a glob that names a folder takes all that is in it
    if pattern[0] == "**":
        return any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts)))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _tables_among(entries: list[Entry]) -> list[Entry]:
    def kind(entry: Entry) -> str:
        name = PurePosixPath(entry.path.lower())
        return (name.with_suffix("") if name.suffix in _COMPRESSED else name).suffix

    certain = [entry for entry in entries if kind(entry) in _TABLES]
    return certain or [entry for entry in entries if kind(entry) not in _NEVER_TABLES]
