"""Keeps user ids out of messages and records, where the input's paths hold them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, combinations_with_replacement
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import Failure
from ..spec.data import Data
from .column_names import find_name, normalize_name
from .column_types.cells import as_ids
from .files import SourceFile
from .formats.opening import open_reader
from .parts import Part
from .users.forgotten_users import ForgottenUsers

_MAX_USERS_IN_A_NAMED_FILE = 3
_FILES_PEEKED = 4
_NUMBERED = "sorted by path"


def parts_name_users(parts: Sequence[Part], data: Data) -> bool:
    """Returns whether any path holds an id. The parts' schema must have been inferred."""
    folder = _shared_folder([part.file for part in parts])
    return any(_names_user(part.file, folder, part.id_sample, data) for part in parts)


def without_names(files: Sequence[SourceFile]) -> list[SourceFile]:
    """Returns the files with their paths, below the folder that they share, replaced by numbers."""
    folder = _shared_folder(files)
    numbers = {uri: index + 1 for index, uri in enumerate(sorted(file.uri for file in files))}
    return [
        SourceFile(
            uri=f"{folder}/(file {numbers[file.uri]:,} of {len(files):,}, {_NUMBERED})",
            size=file.size,
            version=file.version,
        )
        for file in files
    ]


def hide_ids(message: str, files: Sequence[SourceFile], data: Data) -> str:
    """Replaces the paths in a message, if a look into a few files shows that paths hold ids."""
    mentioned = [file for file in files if file.uri in message]
    if not mentioned or not _seem_to_name_users(files, mentioned, data):
        return message
    pairs = zip(files, without_names(files), strict=True)
    for file, numbered in sorted(pairs, key=lambda pair: -len(pair[0].uri)):
        message = message.replace(file.uri, numbered.uri)
    return message


def hide_ids_in_listing(warnings: list[str], files: Sequence[SourceFile], data: Data) -> list[str]:
    """If paths hold ids, leaves only the extensions of the names that `find_files` quotes."""
    if not warnings or not _seem_to_name_users(files, [], data):
        return warnings
    return [re.sub(r"'[^']*?(\.[A-Za-z]\w*)?'", r"'*\1'", warning) for warning in warnings]


@contextmanager
def hiding_ids(files: Sequence[SourceFile], data: Data) -> Iterator[None]:
    """Applies `hide_ids` to the message of any failure."""
    try:
        yield
    except Failure as error:
        error.args = (hide_ids(str(error), files, data),)
        raise


def _seem_to_name_users(
    files: Sequence[SourceFile], candidates: list[SourceFile], data: Data
) -> bool:
    """A file that a message is about may be unreadable, so some others are looked into as well."""
    folder = _shared_folder(files)
    others = files[:: max(len(files) // _FILES_PEEKED, 1)]
    return any(
        _names_user(file, folder, _first_ids(file, data), data)
        for file in (*candidates[:_FILES_PEEKED], *others)
    )


def _first_ids(file: SourceFile, data: Data) -> pa.Array:
    try:
        reader = open_reader(file.uri, data, [data.user])
        for name in reader.names:
            if normalize_name(name) == normalize_name(data.user):
                for chunk in reader.chunks([name]):
                    return pc.unique(as_ids(chunk.table[name])).drop_null()
    except (Failure, OSError, pa.ArrowException):
        pass  # The caller is already reporting what is wrong with the data.
    return pa.array([], pa.string())


def _names_user(file: SourceFile, folder: str, ids: pa.Array, data: Data) -> bool:
    if normalize_name(data.user) in map(normalize_name, file.partitions):
        return True
    if len(ids) > _MAX_USERS_IN_A_NAMED_FILE or file.uri == data.path:
        return False
    path = unquote(file.uri.removeprefix(folder))
    for user in ids.to_pylist():
        # A file's name may pad the id with zeros, or have other punctuation.
        pattern = r"[\W_]*0*".join(map(re.escape, re.findall(r"[^\W\d_]+|[1-9]\d*", user))) or "0"
        if re.search(rf"(?<!\d)0*{pattern}(?!\d)", path, re.IGNORECASE):
            return True
    return False


def _shared_folder(files: Sequence[SourceFile]) -> str:
    first, last = min(file.uri for file in files), max(file.uri for file in files)
    folder = first.rpartition("/")[0]
    while folder and not last.startswith(f"{folder}/"):
        folder = folder.rpartition("/")[0]
    return folder


def without_files_of(
    forgotten: ForgottenUsers, files: list[SourceFile], data: Data
) -> list[SourceFile]:
    """Leaves out the files that are named after forgotten users, because paths are stored."""
    if not forgotten.keys or data.users:
        return files
    candidates = zip(files, may_name_users(files, forgotten), strict=True)
    others = [
        file
        for file, is_candidate in candidates
        if not (is_candidate and _is_of(forgotten, file, data))
    ]
    return others or files


def may_name_users(files: Sequence[SourceFile], forgotten: ForgottenUsers) -> np.ndarray:
    """Returns a mask of the files that have a forgotten id among the words of their path."""
    folder = _shared_folder(files) if files else ""
    paths = [unquote(file.uri.removeprefix(folder)) for file in files]
    paths = ["" if _NUMBERED in path else path for path in paths]
    words = [
        [*_runs_of_words(path), *file.partitions.values()]
        for path, file in zip(paths, files, strict=True)
    ]
    is_id = forgotten.includes(pa.array(chain.from_iterable(words), pa.string()))
    file_numbers = np.repeat(np.arange(len(files)), list(map(len, words)))
    return np.isin(np.arange(len(files)), file_numbers[is_id])


def _runs_of_words(path: str) -> set[str]:
    """Returns each substring of a file's or a folder's name that starts and ends with a word."""
    runs = set()
    for name in path.split("/"):
        words = [match.span() for match in re.finditer(r"[^\W\d_]+|\d+", name)]
        for (start, _), (_, end) in combinations_with_replacement(words, 2):
            runs.add(name[start:end])
    return runs | {run.lstrip("0") or "0" for run in runs}


def _is_of(forgotten: ForgottenUsers, file: SourceFile, data: Data) -> bool:
    partition = find_name(data.user, file.partitions)
    if partition:
        return bool(forgotten.includes(pa.array([file.partitions[partition]]))[0])
    reader = open_reader(file.uri, data, [data.user])
    name = find_name(data.user, reader.names)
    if name is None:
        return False
    return all(forgotten.includes(chunk.table[name]).all() for chunk in reader.chunks([name]))
