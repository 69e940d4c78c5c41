"""Table formats keep dead files beside live ones. This module leaves the dead ones out."""

import re
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from ...errors import InputError
from ...store import Entry, Store
from .delta import DELTA_LOG, live_files


class _TableFormat(NamedTuple):
    """A table's root has the subfolder `folder`, with a file whose name matches `file_pattern`."""

    name: str
    folder: str
    file_pattern: str


_DELTA = _TableFormat("Delta", DELTA_LOG, r"\d{20}\..+")
_TABLE_FORMATS = (
    _DELTA,  # It comes first, because a Delta table may also have the others' metadata.
    _TableFormat("Apache Iceberg", "metadata", r"(v\d+|\d{5,}-[\w-]+)(\.gz)?\.metadata\.json.*"),
    _TableFormat("Apache Hudi", ".hoodie", r"hoodie\.properties"),
    _TableFormat("Apache Paimon", "snapshot", r"snapshot-\d+"),
)


class LiveEntries(NamedTuple):
    """These are the files that hold current rows."""

    entries: list[Entry]
    #: The partition values of each file of a Delta table, by its path.
    partitions: dict[str, dict[str, str]]


def keep_live(store: Store, folder: str, listing: list[Entry], matches: list[Entry]) -> LiveEntries:
    """Returns the `matches` that are not dead. `listing` has all the files below `folder`."""
    partitions = {}
    for root, table_format in _find_tables(store, folder, listing).items():
        in_table = {entry.path: entry for entry in matches if _is_below(entry.path, root)}
        if not in_table:
            continue
        if table_format != _DELTA:
            raise InputError(
                f"{store.uri(root)} is an {table_format.name} table, whose folders also hold "
                "deleted and replaced rows. Export it as plain Parquet or as a Delta table."
            )
        files = live_files(store, root)
        listed_paths = {entry.path for entry in listing if entry.size}
        if any(_is_below(file.path, folder) and file.path not in listed_paths for file in files):
            raise InputError(
                f"The log of the Delta table {store.uri(root)} names files that are not there. If "
                "the table is being written, start again. Otherwise copy the whole table again."
            )
        matches = [entry for entry in matches if entry.path not in in_table]
        matches += [in_table[file.path] for file in files if file.path in in_table]
        partitions |= {file.path: file.partitions for file in files}
    return LiveEntries(matches, partitions)


def _find_tables(store: Store, folder: str, listing: list[Entry]) -> dict[str, _TableFormat]:
    """Returns the format of each table in, at or around the folder, by the table's root."""
    tables: dict[str, _TableFormat] = {}
    for table_format in _TABLE_FORMATS:
        entries = [entry for entry in listing if f"{table_format.folder}/" in entry.path]
        for parent in PurePosixPath(folder).parents:
            with suppress(InputError):  # The account may see nothing above its own prefix.
                entries += store.list((parent / table_format.folder).as_posix(), deep=False)
        for entry in entries:
            marker_folder, _, name = entry.path.rpartition("/")
            root, _, marker = marker_folder.rpartition("/")
            if marker == table_format.folder and re.fullmatch(table_format.file_pattern, name):
                tables.setdefault(root, table_format)
    return tables


def _is_below(path: str, folder: str) -> bool:
    return not folder or path.startswith(f"{folder}/")
