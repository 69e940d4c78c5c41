"""Opens logs as a model reads them, and derives the model's examples from them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..examples.definitions import MAIN, Derivation
from ..examples.events import Events, Timeline
from ..examples.features import OF_NUMBERS, with_features
from ..examples.period import Periods
from ..examples.tables import SHARED_SETTINGS, InputTable, UserGroups, rows_per_user
from ..features.reading import Reading
from ..features.schema import FeatureSchema
from ..features.selection import check_time
from ..io.files import SourceFile
from ..io.shuffle import pack_users
from .scoring_input import ModelInput, check_column_type

#: Takes some users' rows of the main table, and returns those users' examples.
ExampleMaker = Callable[[Events], Events]


def main_columns(schema: FeatureSchema, derivation: Derivation) -> list[str]:
    """Returns the columns of `data.path` that the model reads, directly or through its history."""
    derived = derivation.feature_names
    own_inputs = [name for name in schema.input_columns if name not in derived]
    return list(dict.fromkeys([*derivation.columns_of(MAIN), *own_inputs]))


class HistoryInput:
    """Raises InputError if the files do not fit the model."""

    def __init__(
        self,
        schema: FeatureSchema,
        derivation: Derivation,
        reading: Reading,
        files: Mapping[str, list[SourceFile]],
        lookup_files: Sequence[SourceFile] = (),
        other_columns: Sequence[str] = (),
    ) -> None:
        """`files` has each of the derivation's tables. `other_columns` are of the main one."""
        self._schema = schema
        self._derivation = derivation
        own_inputs = {
            name: column
            for name, column in reading.inputs.items()
            if name not in derivation.feature_names
        }
        inputs = derivation.readings[MAIN] | own_inputs
        main_reading = reading.model_copy(update={"inputs": inputs})
        columns = list(dict.fromkeys([*main_columns(schema, derivation), *other_columns]))
        self.tables = {MAIN: self._open(MAIN, main_reading, columns, files[MAIN], lookup_files)}
        self.main_source = cast(ModelInput, self.tables[MAIN].source)
        for name, keys in derivation.tables.items():
            if name != MAIN:
                settings = reading.model_dump(include=SHARED_SETTINGS) | keys.model_dump()
                own_reading = Reading(**settings, inputs=derivation.readings[name])
                columns = derivation.columns_of(name)
                self.tables[name] = self._open(name, own_reading, columns, files[name])

    def _open(
        self,
        name: str,
        reading: Reading,
        columns: list[str],
        files: list[SourceFile],
        lookup_files: Sequence[SourceFile] = (),
    ) -> InputTable:
        lookup_key = [reading.users.key] if reading.users else []
        source = ModelInput(files, reading, [*columns, *lookup_key], lookup_files)
        for column in columns:
            if not source.was_empty(column):
                self._require(source, name, column)
        real_dates = {column: how.real_dates for column, how in reading.inputs.items()}
        source.infer_as_in_training([*columns, *lookup_key], real_dates)
        keys = self._derivation.tables[name]
        if keys.time and any(part.rows for part in source.parts):
            check_time(source.columns[keys.time])
        numbers = self._number_columns(name)
        for column in columns:
            if column in reading.inputs and not source.was_empty(column):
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
                feature.aggregate in ("newest", "age") and feature.name in model_numbers
            )
            if feature.table == table and is_number:
                numbers.add(feature.column)
        return numbers

    def skip(self, lost: Periods) -> None:
        """Sets the periods that features skip. They are those known today, not in training."""
        self._derivation = self._derivation.model_copy(update={"lost": lost})

    def derive(self, ids: pa.Array, make_examples: ExampleMaker) -> Iterator[tuple[Events, Events]]:
        """Yields examples with their features, and with those users' rows of the main table.

        They come in the order of `ids`, and each user is numbered by their position there.
        """
        if not len(ids):
            return
        cells_per_user = np.sum(
            [rows_per_user(table, ids) * len(table.columns) for table in self.tables.values()], 0
        )
        buckets = pack_users(cells_per_user, column_count=1)
        groups = UserGroups(None, "rows", self.tables, ids, buckets)
        try:
            groups.spill(lambda rows: None)
            for bucket in range(buckets[-1] + 1):
                for events in groups.read(bucket):
                    examples = make_examples(events[MAIN])
                    for piece in with_features(
                        self._derivation, examples, events, self._schema.view
                    ):
                        yield piece, events[MAIN]
        finally:
            groups.discard()

    def without_history(self, rows: pa.Table) -> Iterator[pa.Table]:
        """Adds the features of an empty past, for rows that lack a user or a time."""

        def unplaced(table: pa.Table) -> Events:
            return Events(table, Timeline(np.zeros(len(table), np.int32), np.zeros(len(table))))

        no_rows = {name: unplaced(table.empty()) for name, table in self.tables.items()}
        for piece in with_features(self._derivation, unplaced(rows), no_rows):
            yield piece.table

    def warnings(self) -> list[str]:
        warnings = []
        for table in self.tables.values():
            warnings += table.source.placeholder_warnings()
        return warnings
