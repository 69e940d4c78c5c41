"""Makes a stored model's examples from raw rows, as the tables that `predict` takes.

`TableExamples` does so for rows and windows, and `HistoryExamples` for features derived from logs.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..examples.definitions import MAIN, OF_NEWEST_ROW, OF_NUMBERS, Derivation, TableColumns
from ..examples.events import Events, Timeline, keep
from ..examples.features import with_features
from ..examples.kinds import ExampleKind
from ..examples.period import Periods
from ..examples.tables import (
    ROW_NUMBER,
    InputTable,
    UserBucket,
    UserGroups,
)
from ..examples.windows import Windows
from ..features.parse_options import ParseOptions
from ..features.schema import FeatureSchema
from ..features.selection import check_time
from ..io.files import SourceFile
from ..io.shuffle import Router, Spill, pack_users, shuffle_rows, sorted_by_user
from ..io.source import SHARED_SETTINGS, Source
from .model_input import ModelInput, check_column_type

#: Takes some users' rows of the main table, and returns those users' examples.
ExampleMaker = Callable[[Events], Events]


class ExampleParts(NamedTuple):
    """Divides examples into parts that can each be made alone, and so on any worker."""

    parts: Sequence[Any]
    read: Callable[[Any], Iterator[pa.Table]]

    def tables(self) -> Iterator[pa.Table]:
        for part in self.parts:
            yield from self.read(part)


def numbered_rows(source: Source, columns: list[str]) -> Iterator[pa.Table]:
    """Yields all rows with their ROW_NUMBER."""
    for number in range(len(source.groups)):
        yield from _numbered_group(source, columns, None, number)


def _numbered_group(
    source: Source, columns: list[str] | None, wanted: np.ndarray | None, number: int
) -> Iterator[pa.Table]:
    start = sum(part.rows for group in source.groups[:number] for part in group)
    for part in source.groups[number]:
        for table in source.tables(part, columns, written_ids=columns is None):
            stop = start + len(table)
            table = table.append_column(ROW_NUMBER, [np.arange(start, stop)])
            if wanted is not None:
                first, last = np.searchsorted(wanted, [start, stop])
                table = table.take(wanted[first:last] - start)
            yield table
            start = stop


class TableExamples:
    """Each row of one table is an example or, with `windows`, the last step of one."""

    def __init__(self, source: ModelInput, windows: Windows | None) -> None:
        self.source = source
        self._windows = windows
        keys = TableColumns(user=source.parse_options.user, time=source.parse_options.time)
        self.tables = {MAIN: InputTable(source, keys, source.schema.names)}
        present = source.schema.names
        self.key_columns = [name for name in (keys.user, keys.time) if name and name in present]
        self.keeps_input_order = windows is None

    def of_rows(self, wanted: np.ndarray | None = None) -> Iterator[pa.Table]:
        """Yields an example for each row. With ascending `wanted` numbers, others are ignored."""
        return self.parts_of_rows(Spill.open(), wanted).tables()

    def parts_of_rows(self, spill: Spill, wanted: np.ndarray | None = None) -> ExampleParts:
        source, windows = self.source, self._windows
        read_group, inputs = partial(_numbered_group, source, None, wanted), len(source.groups)
        if windows is None:
            return ExampleParts(range(inputs), read_group)
        has_user = source.ids.values.is_valid().to_numpy(zero_copy_only=False)
        if not has_user.any() or (wanted is None and not has_user.all()):
            raise InputError(
                f"Some rows have no user in column {windows.user!r}, so no window can be built for "
                "them. Fill in their users or remove them."
            )
        buckets = pack_users(source.ids.counts[has_user], len(source.schema) + 1)
        ids, id_type = source.ids.values.drop_null(), source.schema.field(windows.user).type
        bucket_of = Router(ids, buckets.astype(np.int32), id_type)
        position_of = Router(ids, np.arange(len(ids), dtype=np.int32), id_type)

        def read_bucket(places: list[Any]) -> Iterator[pa.Table]:
            rows = pa.concat_tables(spill.read(places))
            users = position_of(rows[windows.user])
            return sorted_by_user(rows, users, windows.sequence, windows.time)

        places = shuffle_rows(spill, inputs, read_group, windows.user, bucket_of)
        return ExampleParts(list(places.values()), read_bucket)

    def warnings(self) -> list[str]:
        """Returns warnings about values that the model ignores."""
        source = self.source
        return source.reading_warnings() + [
            f"{name!r} was empty in training, so it has no effect. Retrain to use its values."
            for name, column in source.columns.items()
            if source.was_empty(name) and column.type != "empty"
        ]


def main_columns(schema: FeatureSchema, derivation: Derivation) -> list[str]:
    """Returns the columns of `data.path` that the model reads, directly or through its history."""
    derived = derivation.feature_names
    own_inputs = [name for name in schema.input_columns if name not in derived]
    return list(dict.fromkeys([*derivation.columns_of(MAIN), *own_inputs]))


class HistoryExamples:
    """An example is a user at a time, with features that are derived from the logs before it."""

    keeps_input_order = False

    def __init__(
        self,
        schema: FeatureSchema,
        derivation: Derivation,
        parse_options: ParseOptions,
        files: Mapping[str, list[SourceFile]],
        lookup_files: Sequence[SourceFile] = (),
        other_columns: Sequence[str] = (),
    ) -> None:
        """`files` has each of the derivation's tables. `other_columns` are of the main one.

        It raises InputError if the files do not fit the model.
        """
        self._schema = schema
        self._derivation = derivation
        own_inputs = {
            name: column
            for name, column in parse_options.inputs.items()
            if name not in derivation.feature_names
        }
        inputs = derivation.readings[MAIN] | own_inputs
        main_options = parse_options.model_copy(update={"inputs": inputs})
        columns = list(dict.fromkeys([*main_columns(schema, derivation), *other_columns]))
        self.tables = {MAIN: self._open(MAIN, main_options, columns, files[MAIN], lookup_files)}
        self.source = cast(ModelInput, self.tables[MAIN].source)
        main_keys = derivation.tables[MAIN]
        self.key_columns = [name for name in (main_keys.user, main_keys.time) if name]
        self._rows_without_history = 0
        for name, keys in derivation.tables.items():
            if name != MAIN:
                settings = parse_options.model_dump(include=SHARED_SETTINGS) | keys.model_dump()
                inputs, shaping = derivation.readings[name], derivation.shapings.get(name)
                own_options = ParseOptions(**settings, inputs=inputs, shaping=shaping)
                columns = derivation.columns_of(name)
                self.tables[name] = self._open(name, own_options, columns, files[name])

    def _open(
        self,
        name: str,
        parse_options: ParseOptions,
        columns: list[str],
        files: list[SourceFile],
        lookup_files: Sequence[SourceFile] = (),
    ) -> InputTable:
        lookup_key = [parse_options.users.key] if parse_options.users else []
        source = ModelInput(files, parse_options, [*columns, *lookup_key], lookup_files)
        for column in columns:
            if not source.was_empty(column):
                self._require(source, name, column)
        real_dates = {column: how.real_dates for column, how in parse_options.inputs.items()}
        source.infer_as_in_training([*columns, *lookup_key], real_dates)
        keys = self._derivation.tables[name]
        if keys.time and any(part.rows for part in source.parts):
            check_time(source.columns[keys.time])
        numbers = self._number_columns(name)
        for column in columns:
            if column in parse_options.inputs and not source.was_empty(column):
                check_column_type(source, column, as_number=column in numbers)
        return InputTable(source, keys, columns)

    def _require(self, source: ModelInput, table: str, column: str) -> None:
        is_target = table == MAIN and column in self._schema.label_columns
        if is_target and column not in source.names:
            raise InputError(
                f"The model uses each user's earlier values of {column!r}, but "
                f"{source.parts[0].file.uri} has no such column. Include the earlier rows with "
                "their labels, and leave the label empty in the rows to predict."
            )
        source.require(column, "The model's inputs")

    def _number_columns(self, table: str) -> set[str | None]:
        model_numbers = {f.column for f in self._schema.features if f.label_encoder() is None}
        numbers: set[str | None] = set()
        if table == MAIN:
            numbers |= model_numbers - self._derivation.feature_names
        for feature in self._derivation.features:
            is_number = feature.aggregate in OF_NUMBERS or (
                feature.aggregate in OF_NEWEST_ROW and feature.name in model_numbers
            )
            if feature.table == table and is_number:
                numbers.add(feature.column)
        if (events := self._derivation.events) and events.table == table:
            numbers |= {field.column for field in events.fields if field.aggregate in OF_NUMBERS}
        return numbers

    def skip(self, lost: Periods) -> None:
        """Sets the periods that features skip. They are those known today, not in training."""
        self._derivation = self._derivation.model_copy(update={"lost": lost})

    def user_ids(self) -> pa.Array:
        """Returns the main table's users, sorted."""
        ids = self.source.ids.values.drop_null()
        id_type = self.source.schema.field(self.tables[MAIN].keys.user).type
        return ids.take(pc.sort_indices(ids.cast(id_type)))

    def of_rows(
        self, wanted: np.ndarray | None = None, ids: pa.Array | None = None
    ) -> Iterator[pa.Table]:
        """Yields an example for each row of the main table, or for the `wanted` rows of `ids`."""
        return self.parts_of_rows(Spill.open(), wanted, ids).tables()

    def parts_of_rows(
        self, spill: Spill, wanted: np.ndarray | None = None, ids: pa.Array | None = None
    ) -> ExampleParts:
        """The parts are buckets of users, and then the numbers of inputs, for the other rows."""

        def wanted_rows(rows: Events) -> Events:
            if wanted is None or not len(rows):
                return rows
            return keep(rows, np.isin(rows.table[ROW_NUMBER].to_numpy(), wanted))

        ids = self.user_ids() if ids is None else ids
        buckets, derive = self._shuffle(ids, wanted_rows, spill, row_numbers=True)

        def read(part: UserBucket | int) -> Iterator[pa.Table]:
            if isinstance(part, int):
                return self._without_history(part)
            return (examples.table for examples, _ in derive(part))

        inputs = range(len(self.source.groups) if wanted is None else 0)
        return ExampleParts([*buckets, *inputs], read)

    def count_scored(self, part: UserBucket | int, rows: int) -> None:
        if isinstance(part, int):
            self._rows_without_history += rows

    def parts_at_time(self, kind: ExampleKind, time: float, spill: Spill) -> ExampleParts:
        buckets, derive = self._shuffle(
            self.user_ids(), lambda log: kind.for_scoring(log, time), spill
        )
        return ExampleParts(buckets, lambda bucket: (rows.table for rows, _ in derive(bucket)))

    def at_time(self, kind: ExampleKind, time: float) -> Iterator[tuple[Events, Events]]:
        """Works like `derive`, for the examples that `kind` has at a time."""
        return self.derive(self.user_ids(), lambda log: kind.for_scoring(log, time))

    def derive(self, ids: pa.Array, make_examples: ExampleMaker) -> Iterator[tuple[Events, Events]]:
        """Yields examples with their features, and with those users' rows of the main table.

        They come in the order of `ids`, and each user is numbered by their position there.
        """
        buckets, derive = self._shuffle(ids, make_examples, Spill.open())
        for bucket in buckets:
            yield from derive(bucket)

    def _shuffle(
        self, ids: pa.Array, make_examples: ExampleMaker, spill: Spill, row_numbers: bool = False
    ) -> tuple[list[UserBucket], Callable[[UserBucket], Iterator[tuple[Events, Events]]]]:
        """Returns buckets of users, and the function that derives one bucket's examples."""
        main = self.tables[MAIN]._replace(written_ids=True, row_numbers=row_numbers)
        groups = UserGroups(self.tables | {MAIN: main}, ids, spill)

        def derive(bucket: UserBucket) -> Iterator[tuple[Events, Events]]:
            for events in groups.read(bucket):
                examples = make_examples(events[MAIN])
                for piece in with_features(self._derivation, examples, events, self._schema.view):
                    yield piece, events[MAIN]

        return groups.shuffle() if len(ids) else [], derive

    def _without_history(self, number: int) -> Iterator[pa.Table]:
        """Yields an input's rows that lack a user or a time, with the features of an empty past."""

        def as_events(table: pa.Table) -> Events:
            return Events(table, Timeline(np.zeros(len(table), np.int32), np.zeros(len(table))))

        no_rows = {name: as_events(table.empty()) for name, table in self.tables.items()}
        main = self.tables[MAIN]._replace(written_ids=True, row_numbers=True)
        for part in self.source.groups[number]:
            for rows in main.read(part):
                has_no_user = rows[main.keys.user].is_null().to_numpy()
                rows = rows.filter(has_no_user | np.isnan(main.times(rows)))
                if len(rows) and self._schema.view.is_sequence:
                    raise InputError(
                        "Some rows have no user or no time, so no window can be built for them. "
                        "Fill those in, or remove the rows."
                    )
                for piece in with_features(self._derivation, as_events(rows), no_rows):
                    yield piece.table

    def warnings(self) -> list[str]:
        warnings = []
        if self._rows_without_history:
            warnings.append(
                f"{self._rows_without_history:,} rows have no user or no time, so they were scored "
                "as if they had no history."
            )
        for table in self.tables.values():
            warnings += table.source.reading_warnings()
        return warnings
