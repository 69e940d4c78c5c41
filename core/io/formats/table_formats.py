"""Finds the live files of a Delta table, and refuses Iceberg, Hudi and Paimon tables.

These formats keep deleted and replaced rows in files beside the live ones.
"""

import json
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from ...errors import InputError, first_few
from ...parallel import in_threads
from ...store import Entry, Store
from ..scratch import scratch_folder

if TYPE_CHECKING:
    from deltalake import DeltaTable

DELTA_LOG = "_delta_log"

# With these features a table's files are still plain Parquet, or `_check_is_plain` refuses them.
_KNOWN_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"),
}
_VERSION_IN_NAME = re.compile(r"\d{20}(?=\.)")
_EXPORT_ADVICE = "export the table as plain Parquet"


class LiveFile(NamedTuple):
    """A live file holds rows of the table's newest version."""

    path: str  # in the store
    partitions: dict[str, str]


def live_files(store: Store, root: str) -> list[LiveFile]:
    """Returns the files of the table in the folder `root`, in the order of their writing."""
    uri = store.uri(root)
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise InputError(
            f"{uri} is a Delta table, and only its log says which of its files are live. Install "
            f"userfold's `delta` extra, as in pip install 'userfold[delta]', or {_EXPORT_ADVICE}."
        ) from None
    # With a local copy of the log, only the store needs credentials, certificates and retries.
    with scratch_folder() as copy:
        _copy_log(store, f"{root}/{DELTA_LOG}".lstrip("/"), Path(copy, DELTA_LOG))
        try:
            table = DeltaTable(copy)
            actions = pa.table(table.get_add_actions())
        except (DeltaError, OSError) as error:
            cause = str(error).replace(copy, uri).partition("\n")[0]
            raise InputError(
                f"The log of the Delta table {uri} cannot be read ({cause}). Copy the whole "
                f"table again, or {_EXPORT_ADVICE}."
            ) from None
        _check_is_plain(uri, table, actions)

    actions = actions.select({"path", "modification_time", "partition"} & {*actions.column_names})
    in_order = sorted(actions.to_pylist(), key=lambda add: (add["modification_time"], add["path"]))
    return [
        LiveFile(f"{root}/{unquote(add['path'])}".lstrip("/"), _partitions(add)) for add in in_order
    ]


def _copy_log(store: Store, log: str, destination: Path) -> None:
    """Copies the log, except for the commits that its last checkpoint replaces."""
    try:
        first_version = int(json.loads(store.read(f"{log}/_last_checkpoint") or "")["version"])
    except (ValueError, KeyError, TypeError):  # The file is only a hint, and may be absent.
        first_version = 0

    def copy(path: str) -> None:
        name = path.removeprefix(f"{log}/")
        version = _VERSION_IN_NAME.match(name)
        if version and int(version[0]) < first_version:
            return
        content = store.read(path)
        if content is not None:
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            (destination / name).write_bytes(content)

    paths = [entry.path for entry in store.list(log) if entry.size]
    list(in_threads(copy, [path for path in paths if not path.endswith("/_last_checkpoint")]))


def _check_is_plain(uri: str, table: "DeltaTable", actions: pa.Table) -> None:
    """Refuses a table whose live files, read as plain Parquet, would not give its rows."""
    unknown_features = set(table.protocol().reader_features or []) - _KNOWN_READER_FEATURES
    if unknown_features:
        raise InputError(
            f"The Delta table {uri} needs a reader for {first_few(sorted(unknown_features))}, "
            f"which userfold lacks. Drop that feature, or {_EXPORT_ADVICE}."
        )
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        raise InputError(
            f"The Delta table {uri} uses column mapping, so its files do not have its columns' "
            f"names. Copy it to a table without column mapping, or {_EXPORT_ADVICE}."
        )
    has_vectors = "deletion_vector" in actions.column_names
    if has_vectors and actions["deletion_vector"].null_count < len(actions):
        raise InputError(
            f"The Delta table {uri} has deletion vectors, so its files still hold deleted rows. "
            f"Remove those with REORG TABLE … APPLY (PURGE), or {_EXPORT_ADVICE}."
        )
    if any(re.match(r"/|\w+:/", path) for path in actions["path"].to_pylist()):
        raise InputError(
            f"The Delta table {uri} names its files by absolute paths, as a shallow clone does. "
            f"Make a deep clone, or {_EXPORT_ADVICE}."
        )


def _partitions(add: dict[str, Any]) -> dict[str, str]:
    """Returns a file's partition values from the log, since its folders need not show them."""
    values = add.get("partition") or {}
    return {column: "" if value is None else str(value) for column, value in values.items()}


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
    """Lists the files that hold current rows."""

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
