"""Lists the files that a spec's `data` section refers to."""

from collections.abc import Iterable
from typing import NamedTuple

from ..spec.data import Data
from .files import SourceFile, find_files
from .ids_in_paths import hide_ids_in_listing
from .shaping.definition import find_join_files


class InputFiles(NamedTuple):
    """Lists the files at `data.path`, with warnings about any skipped."""

    files: list[SourceFile]
    lookup_files: list[SourceFile]  # of `data.users` and of joins
    warnings: list[str]


def find_inputs(data: Data, outside: str | None = None) -> InputFiles:
    """Lists the files that the spec's `data` section refers to, ignoring any below `outside`."""
    files, warnings = find_files(data.path, outside)
    lookup_files = []
    if data.users:
        lookup_files, lookup_warnings = find_files(data.users.path, outside)
        warnings = list(dict.fromkeys([*warnings, *lookup_warnings]))
    lookup_files += find_join_files(data, "data", warnings, outside)
    files = without_files(files, lookup_files)
    return InputFiles(files, lookup_files, hide_ids_in_listing(warnings, files, data))


def without_files(files: list[SourceFile], others: Iterable[SourceFile]) -> list[SourceFile]:
    """Another table may lie in the folder of `files`, or even be the only one of them."""
    other_uris = {file.uri for file in others}
    return [file for file in files if file.uri not in other_uris] or files
