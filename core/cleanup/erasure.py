"""Removes forgotten users from a model's files. Each function can be run again after a kill."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from ..io.databases.extracts import Extract, ExtractFolder
from ..io.files import SourceFile
from ..io.ids_in_paths import may_name_users, without_names
from ..io.scratch import remove_abandoned_folders
from ..io.users.forgotten_users import ForgottenUsers
from ..io.writing import write_tables
from ..registry.score_sets import PENDING_USER, ScoreSets
from ..registry.versions import Registry
from ..runs.run import Run
from ..store import Store

#: Statistics, weights and rejected models all come from the splits, and runs make them again.
_DERIVED_FOLDERS = ("steps", "checkpoints", "frames")
_ROWS_AT_ONCE = 250_000


class Eraser:
    def __init__(self, registry: Registry, forgotten: ForgottenUsers, dry_run: bool) -> None:
        self._registry = registry
        self._store = registry.store
        self._name = registry.name
        self._forgotten = forgotten
        self._dry_run = dry_run
        self._runs = [run for run in Run.all_of(self._store, self._name) if run.has_snapshot()]

    def erase(self) -> Iterator[str]:
        """Yields a description of each change."""
        yield from self._discard_unfinished_writes()
        for folder in _DERIVED_FOLDERS:
            yield from self._delete(f"{self._name}/{folder}")
        for folder in ExtractFolder.all_of(self._store, self._name):
            yield from self._erase_extract(folder)
        yield from self.erase_scores()
        yield from self._erase_from_runs()
        yield from self._erase_from_versions()

    def _discard_unfinished_writes(self) -> Iterator[str]:
        """A killed process leaves temporary files and uploads, which may hold anybody's rows."""
        for folder in remove_abandoned_folders(self._dry_run):
            yield f"{folder}: the temporary files of a killed process"
        writes = self._store.unfinished_writes(self._name)
        if writes:
            if not self._dry_run:
                self._store.discard(writes)
            yield f"{self._name}: what unfinished writes had stored"

    def _delete(self, folder: str) -> Iterator[str]:
        paths = [entry.path for entry in self._store.list(folder)]
        if paths:
            if not self._dry_run:
                self._store.remove(paths)
            yield f"{folder}: all {len(paths):,} files"

    def _erase_extract(self, folder: ExtractFolder) -> Iterator[str]:
        """Keeps the other users' rows if it can tell them apart, because a model may read them."""
        extract = folder.latest()
        user = extract.user_column if extract else None
        if extract is None or user is None:
            yield from self._delete(folder.folder)
            return
        paths = [folder.path_of(part) for part in extract.files]
        row_count = sum(self._count_rows(path, [user]) for path in paths)
        if row_count == extract.rows:
            yield from self._delete(folder.folder)
            return
        if (row_count or extract.mark) and not self._dry_run:  # The mark may be an id too.
            whole_parts = (pa.concat_tables(_read(self._store, path)) for path in paths)
            tables = (self._other_rows(table, [user]) for table in whole_parts)
            with folder.writing():
                parts = list(folder.write_parts(tables, extract))
                extract = Extract(files=parts, user_column=user, fetched_at=extract.fetched_at)
                folder.commit(extract)
        if row_count:
            yield f"{folder.folder}: {row_count:,} row(s)"
        listed = {folder.listing_path, *map(folder.path_of, extract.files)}
        older = [
            entry.path for entry in self._store.list(folder.folder) if entry.path not in listed
        ]
        if older:
            if not self._dry_run:
                self._store.remove(older)
            yield f"{folder.folder}: {len(older):,} older files"

    def erase_scores(self) -> Iterator[str]:
        sets = ScoreSets(self._store, self._name)
        versions = filter(None, map(self._registry.readable_version, self._registry.numbers()))
        user_columns = {version.spec["data"]["user"] for version in versions}
        user_columns |= {run.snapshot.spec.data.user for run in self._runs}
        for set_id in self._store.folders(sets.folder):
            score_set = sets.find(set_id)
            if score_set is None:  # A killed run has left it.
                yield from self._delete(f"{sets.folder}/{set_id}")
                continue
            # Only a writer on this machine is known to `remove_abandoned_folders`.
            for subfolder in self._store.folders(f"{sets.folder}/{set_id}"):
                yield from self._delete(f"{sets.folder}/{set_id}/{subfolder}")
            path = sets.scores_path(set_id)
            yield from self._erase_rows(path, sorted(user_columns))
            yield from self._erase_rows(sets.pending_rows_path(set_id), [PENDING_USER])
            if not self._dry_run and self._store.size(path):
                with self._store.open(path) as stream:
                    sets.correct_row_count(score_set, pq.read_metadata(stream).num_rows)

    def _erase_rows(self, path: str, user_columns: list[str]) -> Iterator[str]:
        row_count = self._count_rows(path, user_columns) if self._store.size(path) else 0
        if not row_count:
            return
        if not self._dry_run:
            tables = (self._other_rows(table, user_columns) for table in _read(self._store, path))
            write_tables(tables, self._store.uri(path))
        yield f"{path}: {row_count:,} row(s)"

    def _count_rows(self, path: str, user_columns: list[str]) -> int:
        tables = _read(self._store, path)
        return sum(len(table) - len(self._other_rows(table, user_columns)) for table in tables)

    def _other_rows(self, table: pa.Table, user_columns: list[str]) -> pa.Table:
        for column in user_columns:
            table = self._forgotten.drop_rows(table, column)
        return table

    def _erase_from_runs(self) -> Iterator[str]:
        """A snapshot may have ids in `split.users`, and in the paths of its files."""
        for run in self._runs:
            for snapshot in run.all_snapshots():
                changes = {
                    "spec": self._forgotten.hide_in(snapshot.spec),
                    "files": self._hide_names(snapshot.files),
                    "lookup_files": self._hide_names(snapshot.lookup_files),
                    "other_files": {
                        name: self._hide_names(files)
                        for name, files in snapshot.other_files.items()
                    },
                }
                cleaned = snapshot.model_copy(update=changes)
                if cleaned.to_bytes() != snapshot.to_bytes():
                    if not self._dry_run:
                        run.write_snapshot(cleaned)
                    yield f"{run.folder}: the ids in its snapshot"

    def _erase_from_versions(self) -> Iterator[str]:
        registry = self._registry
        for number in registry.numbers():
            version = registry.readable_version(number)
            if version is None or self._hide_names(version.files) == version.files:
                continue
            if not self._dry_run:
                version.files = self._hide_names(version.files)
                for path in (registry.backup_path(number), registry.version_path(number)):
                    self._store.write(path, version.to_bytes())
            yield f"{registry.folder(number)}: the ids in its files' names"

    def _hide_names(self, files: list[SourceFile]) -> list[SourceFile]:
        return without_names(files) if may_name_users(files, self._forgotten).any() else files


def finish_concurrent_erasure(registry: Registry, known: ForgottenUsers) -> None:
    """Call this after publishing scores that left out the `known` users.

    `forget` records its users before it erases them, so either it has seen the new scores, or its
    record is seen here.
    """
    forgotten = ForgottenUsers.load(registry.store, registry.name)
    if forgotten.keys != known.keys:
        list(Eraser(registry, forgotten, dry_run=False).erase_scores())


def _read(store: Store, path: str) -> Iterator[pa.Table]:
    with store.open(path) as stream:
        for batch in pq.ParquetFile(stream).iter_batches(_ROWS_AT_ONCE):
            yield pa.table(batch)
