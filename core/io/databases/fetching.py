"""Fetches the rows of a spec's sources into the store, and points the spec's paths at them.

Forgotten users are left out, even if the database still has them.
"""

import os
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...documents import fingerprint
from ...errors import InputError, did_you_mean, prefixing_errors
from ...plugins import add_import_path, source_version
from ...progress import emit
from ...spec import Spec
from ...spec.history import Log, UserTable
from ...spec.loading import with_settings
from ...spec.shaping import Join
from ...spec.source import DataSource
from ...store import Store
from ..column_names import find_name
from ..column_types.cells import as_ids, as_labels
from ..files import find_files
from ..source import read_lookup_table
from ..users.forgotten_users import FORGOTTEN_ID, ForgottenKeys, ForgottenUsers, is_among
from ..users.ids import user_keys
from .database import Checksum, Database, address_in, needing_driver, retry_database, server_hash
from .extracts import Extract, ExtractFolder, ExtractPart


def _user_column_of(spec: Spec, key: str) -> str:
    table = spec.tables()[key]
    if isinstance(table, Join):
        user = _user_column_of(spec, key.rpartition(".join.")[0])
        own_names = dict(zip(table.key, table.table_key or table.key, strict=True))
        return own_names.get(find_name(user, own_names) or "", user)
    return (table.user if isinstance(table, UserTable) else None) or spec.data.user


class ForgottenRows:
    """Removes those users from the tables of one section of the spec."""

    def __init__(
        self, spec: Spec, key: str, forgotten: ForgottenUsers, keys: ForgottenKeys
    ) -> None:
        self._forgotten = forgotten
        self._data = spec.data
        self._is_lookup_table = key == "data.users"
        self._user = _user_column_of(spec, key)
        self._lookup = spec.data.users if key in ("data", "scoring") else None
        table = spec.tables()[key]
        has_other_key = isinstance(table, Join) and self._user not in (table.table_key or table.key)
        is_by_user = not (self._lookup or self._is_lookup_table or has_other_key)
        #: The column by which `forget` can remove rows from the extract, if there is one.
        self.user_column = self._user if is_by_user else None
        #: A join's table may know them only by another key, whose hashes are here by its column.
        self._other_keys: dict[str, list[int]] = {}
        if isinstance(table, Join):
            pairs = zip(table.key, table.table_key or table.key, strict=True)
            self._other_keys = {own: keys.of(name) for name, own in pairs if keys.of(name)}
        self.digest = forgotten.digest
        if self._other_keys:
            self.digest = fingerprint(self.digest, self._other_keys)

    def may_hold_their_ids(self, column: str) -> bool:
        return bool(self._forgotten.keys and find_name(column, [self._user, *self._other_keys]))

    def remove(self, table: pa.Table) -> pa.Table:
        if self._is_lookup_table:
            return self._without_names(table)
        key = find_name(self._lookup.key, table.column_names) if self._lookup else None
        if key and self._forgotten.keys:
            table = table.filter(~is_among(table[key], self._forgotten_keys))
        for name, hashes in self._other_keys.items():
            if column := find_name(name, table.column_names):
                table = table.filter(~is_among(table[column], np.array(hashes, np.uint64)))
        return self._forgotten.drop_rows(table, self._user)

    def _without_names(self, table: pa.Table) -> pa.Table:
        """A forgotten user's keys stay, so that their records are known to be theirs."""
        assert self._data.users
        columns = {}
        for name in (self._data.users.key, self._user):
            own_name = find_name(name, table.column_names)
            if own_name is None:
                hint = did_you_mean(name, table.column_names)
                raise InputError(f"It gives no column {name!r}. {hint}")
            columns[name] = table[own_name]
        is_forgotten = self._forgotten.includes(columns[self._user])
        if is_forgotten.any():
            ids = as_labels(columns[self._user])
            columns[self._user] = pc.if_else(is_forgotten, FORGOTTEN_ID, ids)
        return pa.table(columns)

    @cached_property
    def _forgotten_keys(self) -> np.ndarray:
        assert self._lookup
        pairs = read_lookup_table(self._data, find_files(self._lookup.path).files)
        keys = pairs[self._lookup.key].filter(self._forgotten.includes(pairs[self._user]))
        return user_keys(as_ids(keys).drop_null())


def fetch_sources(spec: Spec, store: Store, keys: Collection[str], force: bool = False) -> Spec:
    """Fetches the sources of the sections `keys`. With `force`, even rows that it has already."""
    sources = {key: source for key, source in spec.sources().items() if key in keys}
    if not sources:
        return spec
    add_import_path(spec.code)
    forgotten = ForgottenUsers.load(store, spec.name)
    other_keys = ForgottenKeys.load(store, spec.name) if forgotten.keys else ForgottenKeys()
    # The lookup table comes first, because it tells whose the other records are.
    for key in sorted(sources, key=lambda key: key != "data.users"):
        rows = ForgottenRows(spec, key, forgotten, other_keys)
        folder = _extract_folder(spec, key, store)
        _Fetch(key, sources[key], folder, rows, force).run()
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
    name = fingerprint(source, _user_column_of(spec, key), lookup_key, key if lookup_key else None)
    return ExtractFolder(store, f"{spec.name}/sources/{name}")


class _Fetch:
    """With a growing column, the rows below its highest value are settled.

    They are fetched again only if their checksum changes. Those at that value are fetched each
    time, because more of them may come.
    """

    def __init__(
        self,
        key: str,
        source: DataSource,
        folder: ExtractFolder,
        forgotten_rows: ForgottenRows,
        force: bool,
    ) -> None:
        self._key = key
        self._source = source
        self._folder = folder
        self._forgotten_rows = forgotten_rows
        self._force = force
        self._server_hash = server_hash(source.url_variable)
        earlier = folder.latest()
        self._earlier = earlier if earlier and folder.is_unchanged(earlier) else None
        self._rows_fetched = 0

    def run(self) -> None:
        has_answered = self._earlier is not None and self._earlier.server == self._server_hash
        extract = retry_database(f"{self._key}.source", self._attempt, has_answered)
        counts = f"fetched {self._rows_fetched:,} rows, and has {extract.rows:,} in all"
        emit("note", f"{self._key}.source: {counts}")

    def _attempt(self) -> Extract:
        """Starts from the beginning, so that all rows are from one transaction."""
        self._rows_fetched = 0
        with self._folder.writing():
            with connect(self._source, self._key, os.environ) as database:
                extract = self._fetch(database)
            self._folder.commit(extract)
        return extract

    def _fetch(self, database: Database) -> Extract:
        source, earlier = self._source, self._earlier
        decoder_code = source_version(source.decoder) if source.decoder else None
        is_growing = source.growing and not self._forgotten_rows.may_hold_their_ids(source.growing)
        extract = Extract(
            files=[],
            fetched_at=time.time(),
            origin=fingerprint(database.identity, decoder_code, self._forgotten_rows.digest),
            mark=database.newest_mark() if is_growing else None,
            user_column=self._forgotten_rows.user_column,
            server=self._server_hash,
        )
        if extract.mark is not None:
            extract.files, checksum = self._settled_parts(database, extract.origin, extract.mark)
            extract.records_below_mark, extract.digest_below_mark = checksum
        extract.files += self._folder.write_parts(self._read(database, extract.mark, None), earlier)
        if not extract.files:
            raise InputError("It gave no rows. Check the query or the filter, and the database.")
        if earlier and earlier.mark == extract.mark and earlier.has_same_rows(extract):
            extract.files = earlier.files  # in their order, so that the run is unchanged
        return extract

    def _settled_parts(
        self, database: Database, origin: str, mark: str
    ) -> tuple[list[ExtractPart], Checksum]:
        earlier = self._earlier
        if earlier and earlier.mark is not None and earlier.origin == origin and not self._force:
            older = self._checksum(database, None, earlier.mark)
            if older == (earlier.records_below_mark, earlier.digest_below_mark):
                kept = [part for part in earlier.files if part.is_settled]
                if mark == earlier.mark:
                    return kept, older
                parts, newer = self._fetch_range(database, earlier.mark, mark)
                if newer.records:  # or else the highest value has fallen, or changed its type
                    return kept + parts, older.plus(newer)
            emit("note", f"{self._key}.source: older rows have changed, so all are fetched")
        return self._fetch_range(database, None, mark)

    def _fetch_range(
        self, database: Database, start: str | None, end: str
    ) -> tuple[list[ExtractPart], Checksum]:
        tables = self._read(database, start, end)
        parts = list(self._folder.write_parts(tables, self._earlier, is_settled=True))
        return parts, self._checksum(database, start, end)

    def _checksum(self, database: Database, start: str | None, end: str) -> Checksum:
        if self._source.append_only:
            return Checksum(database.count(start, end))
        return database.checksum(start, end)

    def _read(self, database: Database, start: str | None, end: str | None) -> Iterator[pa.Table]:
        for table in database.read(start, end):
            self._rows_fetched += len(table)
            yield self._forgotten_rows.remove(table)


@contextmanager
def connect(source: DataSource, key: str, environment: Mapping[str, str]) -> Iterator[Database]:
    """Each error starts with the source's place in the spec, whose section is `key`."""
    with prefixing_errors(f"{key}.source"), _open(source, environment) as database:
        yield database


def _open(source: DataSource, environment: Mapping[str, str]) -> AbstractContextManager[Database]:
    with needing_driver(source.kind):
        if source.kind == "lmdb":
            from .lmdb_records import open_lmdb

            return open_lmdb(source)
        if source.kind == "mongodb":
            from .mongodb import open_mongodb

            return open_mongodb(source, address_in(source.url_variable, environment))
        if source.path:
            from .sqlite import open_sqlite

            return open_sqlite(source)
        from .postgresql import open_postgresql

        return open_postgresql(source, address_in(source.url_variable, environment))
