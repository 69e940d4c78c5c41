"""Fetches the rows of a spec's sources into the store, and points the spec's paths at them."""

import os
import time
from collections.abc import Collection, Iterator

import pyarrow as pa

from ..documents import fingerprint
from ..errors import InputError
from ..plugins import add_import_path, source_version
from ..progress import emit
from ..spec import Spec
from ..spec.history import Log
from ..spec.loading import with_settings
from ..spec.source import DataSource
from ..store import Store
from ..tables.forgotten_users import ForgottenUsers
from .connecting import connect
from .database import Database
from .extracts import Extract, ExtractFolder
from .forgotten_rows import ForgottenRows, user_column_of


def fetch_sources(spec: Spec, store: Store, keys: Collection[str], force: bool = False) -> Spec:
    """Fetches the sources of the sections `keys`. With `force`, even rows that it has already."""
    sources = {key: source for key, source in spec.sources().items() if key in keys}
    if not sources:
        return spec
    add_import_path(spec.code)
    forgotten = ForgottenUsers.load(store, spec.name)
    # The lookup table comes first, because it tells whose the other records are.
    for key in sorted(sources, key=lambda key: key != "data.users"):
        source = sources[key]
        rows = ForgottenRows(spec, key, forgotten)
        folder = _extract_folder(spec, key, store)
        with folder.writing(), connect(source, key, os.environ) as database:
            _Fetch(key, source, database, folder, rows).run(force)
        spec = with_settings(spec, {f"{key}.path": store.uri(folder.listing_path)})
    return spec


def fetch_for_training(spec: Spec, store: Store, force: bool = False) -> Spec:
    return fetch_sources(spec, store, spec.sources().keys() - {"scoring"}, force)


def with_stored_extracts(spec: Spec, store: Store) -> Spec:
    """Points the paths at what was last fetched, without connecting to any database."""
    paths = {
        f"{key}.path": store.uri(_extract_folder(spec, key, store).listing_path)
        for key in spec.sources()
    }
    return with_settings(spec, paths) if paths else spec


def without_sources(fetched: Spec) -> Spec:
    """Returns a spec that reads the extracts as they are, for several runs on the same rows."""
    changes: dict[str, str | None] = {}
    for key, table in fetched.tables().items():
        if table.source and table.path:
            changes[f"{key}.source"] = None
            if isinstance(table, Log):
                changes[f"{key}.name"] = table.prefix
    return with_settings(fetched, changes)


def _extract_folder(spec: Spec, key: str, store: Store) -> ExtractFolder:
    """The columns that find a row's user count too, because they decide which rows are kept."""
    lookup_key = spec.data.users.key if spec.data.users else None
    source = spec.sources()[key].model_dump(exclude_defaults=True)
    name = fingerprint(source, user_column_of(spec, key), lookup_key, key if lookup_key else None)
    return ExtractFolder(store, f"{spec.name}/sources/{name}")


class _Fetch:
    """With a growing column, the rows below its highest value are settled, and are fetched once.

    Those at that value are fetched again each time, because more of them may come.
    """

    def __init__(
        self,
        key: str,
        source: DataSource,
        database: Database,
        folder: ExtractFolder,
        forgotten_rows: ForgottenRows,
    ) -> None:
        self._key = key
        self._source = source
        self._database = database
        self._folder = folder
        self._forgotten_rows = forgotten_rows
        self._rows_fetched = 0

    def run(self, force: bool) -> None:
        source, database, folder = self._source, self._database, self._folder
        earlier = folder.latest()
        if earlier and not folder.is_unchanged(earlier):
            earlier = None
        decoder_code = source_version(source.decoder) if source.decoder else None
        is_growing = source.growing and not self._forgotten_rows.may_hold_their_ids(source.growing)
        extract = Extract(
            files=[],
            fetched_at=time.time(),
            origin=fingerprint(database.identity, decoder_code, self._forgotten_rows.digest),
            mark=database.newest_mark() if is_growing else None,
        )
        if extract.mark is not None:
            extract.records_below_mark = database.count_below(extract.mark)
            start = None
            if earlier and not force and self._can_continue(earlier, extract):
                start = earlier.mark
                extract.files += [part for part in earlier.files if part.is_settled]
            tables = self._read(start, extract.mark)
            extract.files += folder.write_parts(tables, earlier, is_settled=True)
        extract.files += folder.write_parts(self._read(extract.mark, None), earlier)
        if not extract.files:
            raise InputError("It gave no rows. Check the query or the filter, and the database.")
        if earlier and earlier.mark == extract.mark and earlier.has_same_rows(extract):
            extract.files = earlier.files  # in their order, so that the run is unchanged
        extract.user_column = self._forgotten_rows.user_column
        folder.commit(extract)
        counts = f"fetched {self._rows_fetched:,} rows, and has {extract.rows:,} in all"
        emit("note", f"{self._key}.source: {counts}")

    def _can_continue(self, earlier: Extract, extract: Extract) -> bool:
        if earlier.mark is None or earlier.origin != extract.origin:
            return False
        count = extract.records_below_mark
        if earlier.mark != extract.mark:
            count = self._database.count_below(earlier.mark)
        if count == earlier.records_below_mark <= extract.records_below_mark:
            return True
        emit("note", f"{self._key}.source: old rows were added or removed, so all are fetched")
        return False

    def _read(self, start: str | None, end: str | None) -> Iterator[pa.Table]:
        for table in self._database.read(start, end):
            self._rows_fetched += len(table)
            yield self._forgotten_rows.remove(table)
