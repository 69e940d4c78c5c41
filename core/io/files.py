"""Lists the data files that a path, folder or glob refers to."""

import re
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from pydantic import InstanceOf

from ..documents import Document, Record, left_out_if_empty
from ..errors import InputError, did_you_mean, first_few
from ..parallel import in_threads
from ..spec.source import EXTRACT_SUFFIX
from ..store import Entry, Store, locate
from .formats.table_formats import keep_live

_TABLE_SUFFIXES = {
    *(".csv", ".tsv", ".jsonl", ".ndjson"),
    *(".parquet", ".pq", ".arrow", ".feather", ".ipc"),
}
_NON_TABLE_SUFFIXES = {".md", ".yaml", ".yml", ".crc", ".py", ".ipynb", ".pdf"}
_COMPRESSION_SUFFIXES = {".gz", ".gzip", ".zst", ".zstd"}
#: A table has one of these after its own extension if it is packed, or is a rotated log.
_UNREAD_SUFFIX = re.compile(r"\.(bz2|xz|lz4|zip|7z|br|snappy|\d+)")
_WILDCARD = re.compile(r"[*?\[]")


class SourceFile(Record):
    """Identifies one version of an input file."""

    uri: str
    size: int
    version: str
    partitions: dict[str, str] = {}  # from Hive's `column=value` folders
    #: The first row group and the end, if this is a stretch of a large Parquet file.
    row_groups: tuple[int, int] | None = left_out_if_empty(None)
    #: Its number and the number of stretches, if this is a stretch of a large text file.
    stretch: tuple[int, int] | None = left_out_if_empty(None)
    join: str = left_out_if_empty("")  # the tag of the join whose lookup table it holds
    #: A hash of all that shapes its rows, so that what is kept of a file is kept of those rows.
    shaping: str = left_out_if_empty("")


class TableInMemory(SourceFile):
    """An Arrow table that is read as a file would be. Messages call it by its `uri`."""

    table: InstanceOf[pa.Table]
    size: int = 0
    version: str = ""


class ExtractListing(Document):
    """Lists the files that hold the rows last fetched from a database."""

    FORMAT = 2

    format: int = 2
    files: list[SourceFile]


class FileListing(NamedTuple):
    """Holds the data files at a location, and warnings about any that were skipped."""

    files: list[SourceFile]
    warnings: list[str]


class SearchResult(NamedTuple):
    """Holds the folder that was searched, and the files in it that match."""

    folder: str
    entries: list[Entry]
    listing: list[Entry]  # all files below the folder


def find_files(location: str, outside: str | None = None) -> FileListing:
    """Lists the data files at a location, ignoring any below the folder `outside`."""
    store, path = locate(location)
    size = store.size(path)
    if size == 0:
        raise InputError(f"{location} is empty. Point to a file with a header and rows.")
    if path.endswith(EXTRACT_SUFFIX):
        return FileListing(_files_of_extract(store, path), [])
    if size is not None:
        return FileListing([describe_file(store, path, Entry(path, size))], [])

    folder, entries, listing = search(store, path)
    # The store may lie among the data. But if the data lies in the store, nothing is ignored.
    if outside and not store.uri(folder).startswith(f"{outside}/"):
        entries = [
            entry for entry in entries if not store.uri(entry.path).startswith(f"{outside}/")
        ]
    entries, logged_partitions = keep_live(store, folder, listing, entries)
    tables = _select_tables(entries)
    if not tables:
        raise InputError(
            f"There are no data files at {location}. Check the path. "
            f"{_suggest_sibling(store, path)}".strip()
        )

    files = list(in_threads(lambda entry: describe_file(store, folder, entry), tables))
    for file, entry in zip(files, tables, strict=True):
        file.partitions |= logged_partitions.get(entry.path, {})
    _require_no_tables_left_out(location, tables, entries)
    skipped_names = sorted(PurePosixPath(entry.path).name for entry in set(entries) - set(tables))
    warnings = []
    if skipped_names:
        warnings.append(
            f"Skipped {first_few(skipped_names)} in {location}, because only files with a table "
            "extension such as .csv or .parquet are read there."
        )
    return FileListing(files, warnings)


def _require_no_tables_left_out(location: str, tables: list[Entry], entries: list[Entry]) -> None:
    """Refuses to skip a file such as march.csv.zip, unless it has been unpacked beside itself."""
    paths_read = {entry.path for entry in tables}
    for entry in entries:
        suffix = _format_suffix(entry)
        if entry.path in paths_read or not _UNREAD_SUFFIX.fullmatch(suffix):
            continue
        inner = entry._replace(path=entry.path[: entry.path.lower().rindex(suffix)])
        is_unpacked = inner.path in paths_read and not suffix[1:].isdigit()
        if _format_suffix(inner) in _TABLE_SUFFIXES and not is_unpacked:
            raise InputError(
                f"{location} has a file whose name ends in {_format_suffix(inner)}{suffix}, and "
                "its rows would be left out. Unpack or rename it or, if it is not data, give a "
                f"glob such as *{_format_suffix(tables[0])}."
            )


def _files_of_extract(store: Store, path: str) -> list[SourceFile]:
    """Looks for the files beside their listing, because the store may have been moved."""
    listing, folder = store.find(path, ExtractListing), path.rpartition("/")[0]
    files = listing.files if listing else []
    entries = [Entry(f"{folder}/{PurePosixPath(file.uri).name}", file.size) for file in files]
    if not entries or any(store.size(entry.path) != entry.size for entry in entries):
        raise InputError(
            f"The rows of a database are missing from {store.uri(folder)}. To fetch them, run "
            "`userfold score` or `userfold run`."
        )
    return list(in_threads(lambda entry: describe_file(store, folder, entry), entries))


def check_unchanged(file: SourceFile) -> None:
    store, path = locate(file.uri)
    if store.size(path) is None or store.version(path) != file.version:
        raise InputError(f"{file.uri} changed while the run was reading it. Start the run again.")


def search(store: Store, path: str) -> SearchResult:
    """Finds the files in a folder, or those that match a glob, except hidden and empty ones."""
    entries = store.list(path)
    if entries:  # The path is a folder, even if its name has brackets.
        folder = path
        pattern = ["**"]
    else:
        folder, pattern = _split_glob(path)
        if pattern:
            entries = store.list(folder)
    if pattern:
        _require_readable_folders(store, folder, pattern)
    matches = []
    for entry in entries:
        segments = entry.path.removeprefix(folder).strip("/").split("/")
        if entry.size and not any(map(_is_hidden, segments)) and _matches_glob(segments, pattern):
            matches.append(entry)
    return SearchResult(folder, matches, entries)


def _require_readable_folders(store: Store, folder: str, pattern: list[str]) -> None:
    for unreadable in store.unreadable_folders(folder):
        segments = [segment for segment in unreadable.removeprefix(folder).split("/") if segment]
        may_match = "**" in pattern or _matches_glob(segments, pattern[: len(segments)])
        if may_match and "lost+found" not in segments and not any(map(_is_hidden, segments)):
            raise InputError(
                f"Cannot read the folder {store.uri(unreadable)}, so its files would be left out. "
                "Change its permissions, or use a glob that avoids it."
            )


def _split_glob(path: str) -> tuple[str, list[str]]:
    """Splits a path into the folder before its first wildcard, and the remaining segments."""
    segments = path.split("/")
    for index, segment in enumerate(segments):
        if _WILDCARD.search(segment):
            return "/".join(segments[:index]), segments[index:]
    return path, []


def _is_hidden(segment: str) -> bool:
    is_partition = "=" in segment
    return segment.startswith((".", "_")) and not is_partition


def _matches_glob(segments: list[str], pattern: list[str]) -> bool:
    if not pattern:
        return True  # A glob that matches a folder takes everything in it.
    if pattern[0] == "**":
        return any(_matches_glob(segments[skip:], pattern[1:]) for skip in range(len(segments)))
    if not segments or not fnmatchcase(segments[0], pattern[0]):
        return False
    return _matches_glob(segments[1:], pattern[1:])


def _select_tables(entries: list[Entry]) -> list[Entry]:
    """Returns the files with a table extension or, if there are none, all that may be tables."""
    tables = [entry for entry in entries if _format_suffix(entry) in _TABLE_SUFFIXES]
    if tables:
        return tables
    return [entry for entry in entries if _format_suffix(entry) not in _NON_TABLE_SUFFIXES]


def _format_suffix(entry: Entry) -> str:
    """Returns ".csv" for both data.csv and data.csv.gz."""
    path = PurePosixPath(entry.path.lower())
    if path.suffix in _COMPRESSION_SUFFIXES:
        path = path.with_suffix("")
    return path.suffix


def describe_file(store: Store, folder: str, entry: Entry) -> SourceFile:
    partitions = {}
    for segment in PurePosixPath(entry.path.removeprefix(folder)).parent.parts:
        if "=" in segment:
            column, _, value = segment.partition("=")
            partitions[unquote(column)] = unquote(value)
    return SourceFile(
        uri=store.uri(entry.path),
        size=entry.size,
        version=store.version(entry.path),
        partitions=partitions,
    )


def _suggest_sibling(store: Store, path: str) -> str:
    """Returns a sentence that suggests a similar name from the same folder."""
    parent = PurePosixPath(path).parent.as_posix().removeprefix(".")
    siblings = [PurePosixPath(entry.path).name for entry in store.list(parent, deep=False)]
    # Files may be named after users, so they are never listed, nor offered for a glob.
    suggestion = did_you_mean(PurePosixPath(path).name, siblings)
    return suggestion if suggestion.endswith("?") and not _WILDCARD.search(path) else ""
