"""Writes published scores to the table of `scoring.write`, and erases forgotten users from it.

The store says which set is due, and a writer asks it only once it holds the table's lock. So a
slow writer cannot put an older set over a newer one, and the next run makes up for a killed one.
"""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from ..documents import Document, explaining_damage, fingerprint
from ..errors import Failure, InputError, prefixing_errors
from ..io.column_names import find_name
from ..io.databases.database import address_in, needing_driver, retry_database, server_hash
from ..io.databases.destination import MARKER_PREFIX, DestinationTable
from ..io.users.forgotten_users import ForgottenUsers
from ..registry.records import Version
from ..registry.score_sets import ScoreSet, ScoreSets
from ..runs.result import ScoringResult
from ..spec import Spec
from ..spec.operations import Destination
from ..store import Store

_CELLS_AT_ONCE = 1_000_000


class TableOwner(Document):
    """Tells this model from one of the same name in another store. It moves with the store."""

    token: str


class DeliveredTable(Document):
    """Records a table that may hold scores, so that `forget` finds it whatever the spec says."""

    destination: Destination
    marker: str
    database: str
    database_schema: str | None
    server: str  # a hash of the host that has answered
    user_columns: list[str]


class Delivery:
    """The way from one model's sets of scores to one table."""

    def __init__(self, store: Store, name: str, destination: Destination) -> None:
        self._store = store
        self._name = name
        self._destination = destination
        self._sets = ScoreSets(store, name)
        self._owner_path = f"{name}/deliveries/owner.json"
        #: A copy of the manifest of the newest set that was published for this table.
        self.due_path = f"{name}/deliveries/due/{fingerprint(destination)}.json"

    @classmethod
    def of(cls, spec: Spec, store: Store) -> "Delivery | None":
        """`gate.promote: false` does not count: then a person has made the model live."""
        destination = spec.scoring.write
        return cls(store, spec.name, destination) if destination and not spec.data.limit else None

    def deliver(self, user_columns: list[str], own_set: str) -> str | None:
        """Writes the set that is due unless the table has it, and says what it wrote.

        `own_set` is the id of the caller's run, and so of any set that it has published.
        """
        if self.due() is None:
            return None
        try:
            attempt = partial(self._attempt, user_columns, own_set)
            written = retry_database("scoring.write", attempt, self._has_answered_before())
        except Failure as error:
            error.args = (f"{error} The scores are kept in {self._store.uri(self._sets.folder)}.",)
            raise
        if written is None:
            return None
        which = "them" if written.id == own_set else f"the scores of run {written.id}"
        return f"Wrote {which} to the table {self._destination.table!r}."

    def newest_set(self) -> ScoreSet | None:
        """Returns the last set that was published for this table, even if its scores are gone."""
        copy = self._store.find_intact(self.due_path, ScoreSet)
        return copy and (self._sets.find(copy.id) or copy)  # `forget` corrects the original's rows

    def due(self) -> ScoreSet | None:
        due = self.newest_set()
        return due if due and self._store.size(self._sets.scores_path(due.id)) else None

    def _has_answered_before(self) -> bool:
        server = server_hash(self._destination.url_variable)
        paths = _record_paths(self._store, self._name)
        records = (self._store.find_intact(path, DeliveredTable) for path in paths)
        return any(record and record.server == server for record in records)

    def _attempt(self, user_columns: list[str], own_set: str) -> ScoreSet | None:
        with open_table(self._destination, os.environ) as table:
            is_new = table.columns() is None
            prefix = self.marker_prefix(may_create=True)
            marker = prefix + secrets.token_hex(8) if is_new else require_own(table, prefix)
            due = self.due()
            if due is None or (not is_new and _is_delivered(due, table, own_set)):
                return due if due and due.id == own_set else None  # its commit went unanswered
            # `forget` records its users before it looks for tables, so one of us sees the other.
            user_columns = self._record(table, marker, user_columns)
            forgotten = ForgottenUsers.load(self._store, self._name)
            with self._store.open(self._sets.scores_path(due.id)) as stream:
                file = pq.ParquetFile(stream)
                if is_new:
                    table.create(marker, file.schema_arrow)
                table.check_writable()
                table.replace_rows(file.schema_arrow, _other_rows(file, forgotten, user_columns))
            table.commit()
        return due

    def marker_prefix(self, may_create: bool = False) -> str:
        """The table's name counts too, because a copy of a table may have its constraints."""
        if may_create and self._store.size(self._owner_path) is None:
            self._store.swap(
                self._owner_path, None, TableOwner(token=secrets.token_hex()).to_bytes()
            )
        with explaining_damage("Put back your own copy, or delete it and drop the table."):
            owner = self._store.find(self._owner_path, TableOwner)
        table = self._destination.table.rpartition(".")[2]
        return f"{MARKER_PREFIX}{fingerprint(owner and owner.token, self._name, table)}_"

    def _record(self, table: DestinationTable, marker: str, user_columns: list[str]) -> list[str]:
        """Returns the names that the user column has had. The table's lock keeps others out."""
        path = f"{_records_folder(self._name)}/{marker}.json"
        earlier = self._store.find_intact(path, DeliveredTable)
        record = DeliveredTable(
            destination=self._destination,
            marker=marker,
            database=table.database_id(),
            database_schema=table.schema,
            server=server_hash(self._destination.url_variable),
            user_columns=sorted({*user_columns, *(earlier.user_columns if earlier else [])}),
        )
        if record != earlier:
            self._store.write(path, record.to_bytes())
        return record.user_columns


def deliver_scores(spec: Spec, store: Store, version: Version, result: ScoringResult) -> None:
    """Adds what it has done to the result. A stopped run delivers what a killed one has left."""
    delivery = Delivery.of(spec, store)
    if delivery is None:
        if spec.scoring.write:
            result.warnings.append("scoring.write was skipped, because data.limit makes a trial.")
        return
    try:
        if done := delivery.deliver([spec.data.user, version.spec["data"]["user"]], result.run):
            result.reason += f" {done}"
        elif result.outcome == "scored":
            result.reason += " The table was not written, because there are newer scores."
    except Failure as error:
        if result.outcome == "scored":
            raise
        result.warnings.append(str(error))  # so that it does not hide why the run has stopped


def require_own(table: DestinationTable, prefix: str) -> str:
    """Returns the marker of an existing table, which must start with `prefix`."""
    marker = table.marker()
    if marker and marker.startswith(prefix):
        return marker
    whose = "belongs to another model or store" if marker else "was not made by userfold"
    raise InputError(
        f"The table {table.name!r} {whose}, so it is left as it is. Name another table, or drop "
        "that one."
    )


def _is_delivered(due: ScoreSet, table: DestinationTable, own_set: str) -> bool:
    """The table is ahead of a store that was restored. A fresh set does not rely on clocks."""
    held, made = table.scored_at(), datetime.fromisoformat(due.scored_at)
    return held is not None and (held == made or (held > made and due.id != own_set))


def _other_rows(
    file: pq.ParquetFile, forgotten: ForgottenUsers, user_columns: list[str]
) -> Iterator[pa.Table]:
    width = sum(getattr(field.type, "list_size", 1) for field in file.schema_arrow)
    for batch in file.iter_batches(max(_CELLS_AT_ONCE // width, 1)):
        rows = pa.table(batch)
        for column in user_columns:
            rows = forgotten.drop_rows(rows, column)
        yield rows


def erase_from_tables(
    store: Store, name: str, forgotten: ForgottenUsers, dry_run: bool
) -> tuple[list[str], list[str]]:
    """Returns a description of each change, and a message for each table that was not reached."""
    changes, failures = [], []
    for path in _record_paths(store, name):
        try:
            record = store.load(path, DeliveredTable)
            attempt = partial(_erase_from_table, store, path, record, forgotten, dry_run)
            if row_count := retry_database("scoring.write", attempt, has_answered_before=True):
                changes.append(f"{row_count:,} row(s) from {record.destination.describe()}")
        except Failure as error:
            record = store.find_intact(path, DeliveredTable)
            place = record.destination.describe() if record else "a table"
            failures.append(
                f"Their scores may still be in {place}. {error} Then run this command again. If "
                f"that table no longer exists, delete {store.uri(path)}."
            )
    return changes, failures


def _erase_from_table(
    store: Store, path: str, record: DeliveredTable, forgotten: ForgottenUsers, dry_run: bool
) -> int:
    destination = record.destination
    with open_table(destination, os.environ, record) as table:
        if table.marker() != record.marker:
            if table.database_id() != record.database:
                raise Failure(
                    f"{destination.url_variable} now leads to another database. Set it to the "
                    "earlier one."
                )
            if not dry_run:  # The table was dropped.
                store.remove([path])
            return 0
        columns = {find_name(user, table.columns() or {}) for user in record.user_columns}
        if not any(columns):
            raise Failure(f"It has no column {record.user_columns[0]!r}. Give that name back.")
        row_count = sum(table.delete_rows(c, forgotten.includes) for c in filter(None, columns))
        if not dry_run:
            table.commit()
    return row_count


def _records_folder(name: str) -> str:
    return f"{name}/deliveries/tables"


def _record_paths(store: Store, name: str) -> list[str]:
    paths = (entry.path for entry in store.list(_records_folder(name)))
    return [path for path in paths if path.endswith(".json")]


@contextmanager
def open_table(
    destination: Destination, environment: Mapping[str, str], earlier: DeliveredTable | None = None
) -> Iterator[DestinationTable]:
    """Each error starts with the destination's place in the spec."""
    with prefixing_errors("scoring.write"), _open(destination, environment, earlier) as table:
        yield table


def _open(
    destination: Destination, environment: Mapping[str, str], earlier: DeliveredTable | None
) -> AbstractContextManager[DestinationTable]:
    if destination.path:
        from ..io.databases.sqlite_destination import open_sqlite_table

        return open_sqlite_table(destination, may_create=earlier is None)
    with needing_driver(destination.kind):
        from ..io.databases.postgresql_destination import open_postgresql_table

    address = address_in(destination.url_variable, environment)
    return open_postgresql_table(destination, address, earlier.database_schema if earlier else None)
