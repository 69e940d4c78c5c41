"""Opens files as a model reads them, and checks that they fit the model."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa

from ..errors import InputError, Problems, first_few
from ..features.monitoring import Expected, is_third_value
from ..features.parse_options import ParseOptions
from ..features.schema import FeatureSchema, NumberFeature
from ..features.selection import (
    check_no_parse_problem,
    check_time,
    check_usable,
    mixes_dates_and_numbers,
)
from ..io.column_types.cells import (
    Cells,
    as_labels,
    as_numbers,
    by_label,
    keep_matching,
    parse_numbers,
)
from ..io.column_types.number_dates import NUMBER_DATE_FORMATS
from ..io.column_types.placeholder_dates import PLACEHOLDERS
from ..io.column_types.type_inference import SECONDS
from ..io.files import SourceFile
from ..io.parts import Part
from ..io.source import Source


def needed_columns(schema: FeatureSchema, parse_options: ParseOptions) -> list[str]:
    """Returns the columns that scoring reads: the model's inputs, and the keys of each row."""
    users_key = parse_options.users.key if parse_options.users else None
    keys = [name for name in (parse_options.user, parse_options.time, users_key) if name]
    return [*schema.input_columns, *keys]


class ModelInput(Source):
    """A source whose tables hold the cells as one model parses them."""

    def __init__(
        self,
        files: list[SourceFile],
        parse_options: ParseOptions,
        names: Collection[str],
        lookup_files: Sequence[SourceFile] = (),
    ) -> None:
        data, shaping = parse_options.data_settings(files[0].uri), parse_options.shaping
        super().__init__(files, data, names, lookup_files, shaping=shaping, is_for_model=True)
        self.parse_options = parse_options
        self._codes_used_as_numbers: list[str] = []

    def infer_as_in_training(self, names: list[str], real_dates: dict[str, list[str]]) -> None:
        inputs = self.parse_options.inputs
        self.infer_schema(
            names,
            ids=self.parse_options.user if self.parse_options.user in self.names else None,
            training_formats={
                name: column.cell_format for name, column in inputs.items() if column.cell_format
            },
            # Labels may have more digits than a number holds. `tables` reads those one by one.
            numbers=[
                name for name, column in inputs.items() if column.is_number and not column.is_label
            ],
            real_dates=real_dates,
            number_dates={
                name: NUMBER_DATE_FORMATS
                for name, column in inputs.items()
                if column.type == "timestamp"
            },
        )

    def tables(
        self, part: Part, columns: list[str] | None = None, written_ids: bool = False
    ) -> Iterator[pa.Table]:
        """Yields the rows of one file. A feature that was empty in training is empty here too."""
        inputs = self.parse_options.inputs
        empty = [name for name in columns or inputs if self.was_empty(name)]
        columns = [name for name in columns or self.schema.names if name not in empty]
        for table in super().tables(part, columns, written_ids):
            cells = dict(zip(table.column_names, table.columns, strict=True))
            for name in columns:
                if name in inputs and inputs[name].is_label and self._is_mixed(name):
                    cells[name] = self._read_each_label(name, table)
                elif name in self._codes_used_as_numbers:
                    cells[name] = keep_matching(table[name], r"^\d+(\.0*)?$")
            yield pa.table(cells | dict.fromkeys(empty, pa.nulls(len(table), pa.float64())))

    def ignore_lettered_codes(self, name: str) -> None:
        """Reads a code such as C5362 as missing, for a model that took its column for numbers."""
        self._codes_used_as_numbers.append(name)

    def reading_warnings(self) -> list[str]:
        return super().reading_warnings() + [
            f"Column {name!r} had only digits in training, and the model uses it as numbers. Its "
            f"{self.columns[name].lettered_codes:,} codes with letters are read as missing. The "
            "next model will use the column as categories, unless it is in features.numeric."
            for name in self._codes_used_as_numbers
        ]

    def _may_have_nulls(self, name: str) -> bool:
        """`tables` builds its tables anew, and the schema must be theirs."""
        return True

    def was_empty(self, name: str) -> bool:
        return name in self.parse_options.inputs and self.parse_options.inputs[name].type == "empty"

    def _is_mixed(self, name: str) -> bool:
        """Says whether some cells keep the column from having the type that it had in training."""
        return self.columns[name].type == "text" and self.parse_options.inputs[name].type != "text"

    def _read_each_label(self, name: str, table: pa.Table) -> pa.Array:
        return by_label(table[name], lambda text: self.parse_options.read_labels(name, text))


def open_model_input(
    schema: FeatureSchema,
    parse_options: ParseOptions,
    files: list[SourceFile],
    lookup_files: Sequence[SourceFile] = (),
    other_columns: Collection[str] = (),
) -> ModelInput:
    """Opens files as the model reads them. Raises InputError if they do not fit it.

    The tables have the model's inputs, and the user, the time and `other_columns` where the files
    have those. `lookup_files` are the files at `data.users.path`, if the users are to be looked up.
    """
    names = [*needed_columns(schema, parse_options), *other_columns]
    source = ModelInput(files, parse_options, names, lookup_files)
    source.require_all(
        {name: "The model's inputs" for name in schema.input_columns if not source.was_empty(name)}
    )
    source.infer_as_in_training(names, _real_dates(schema, parse_options))
    problems = Problems()
    if schema.windows and schema.windows.time:
        with problems.collect():
            check_time(source.columns[schema.windows.time])
    for feature in schema.features:
        if not source.was_empty(feature.column):
            with problems.collect():
                check_column_type(source, feature.column, feature.label_encoder() is None)
                _check_labels_are_not_merged(source, feature.column, feature.labels)
    if schema.windows and schema.windows.sequence:
        with problems.collect():
            _check_labels_are_not_merged(source, schema.windows.sequence, None)
    problems.raise_if_any()
    return source


def _real_dates(schema: FeatureSchema, parse_options: ParseOptions) -> dict[str, list[str]]:
    """Returns the placeholder dates that stay dates, for each column that had dates in training."""
    real_dates = {
        name: column.real_dates
        for name, column in parse_options.inputs.items()
        if column.type == "timestamp"
    }
    time = parse_options.time
    if time and time not in schema.input_columns:  # It is only written back.
        real_dates[time] = [placeholder.name for placeholder in PLACEHOLDERS]
    return real_dates


def _check_labels_are_not_merged(source: ModelInput, name: str, labels: list[str] | None) -> None:
    """Fails if text has become numbers that fit several of the `labels`, as 1.1 fits 1.10.

    Where the labels are not known, any number with a fraction may do so.
    """
    if name not in source.parse_options.text_columns:
        return
    if source.columns[name].type not in ("integer", "number"):
        return
    as_typed = as_numbers(parse_numbers(pa.array(labels or [], pa.string())))
    known, counts = np.unique(as_typed, return_counts=True)
    ambiguous = known[(counts > 1) & ~np.isnan(known)]
    if labels is not None and not len(ambiguous):
        return
    for part in source.parts:
        for table in source.tables(part, [name]):
            numbers = as_numbers(table[name])
            is_merged = numbers % 1 > 0 if labels is None else np.isin(numbers, ambiguous)
            if is_merged.any():
                raise InputError(
                    f"{name!r} was text in training but holds numbers here, so labels such as "
                    "'1.1' and '1.10', or '7' and '007', cannot be told apart. Keep the column as "
                    "text, for example with dtype=str in pandas."
                )


def check_column_type(source: ModelInput, name: str, as_number: bool) -> None:
    """Fails if a column cannot mean what it meant in training."""
    column, training = source.columns[name], source.parse_options.inputs[name]
    if as_number and training.type == "integer" and column.lettered_codes:
        source.ignore_lettered_codes(name)
        return
    check_usable(column, as_number)
    if training.type in ("flag", "timestamp"):
        check_no_parse_problem(column)
    was_duration = training.cell_format in ("duration", SECONDS)
    if column.cell_format == "duration" and not was_duration and not training.is_label:
        raise InputError(
            f"Column {column.name!r} holds durations here, but did not in training. Write it in "
            "the same format as in the training data."
        )
    if mixes_dates_and_numbers(training.type, column.type):
        raise InputError(
            f"Column {column.name!r} was of type {training.type} in training, but is of type "
            f"{column.type} here. Write it in the same format as in the training data."
        )


def check_binary_feature(feature: NumberFeature, expected: Expected, cells: Cells) -> None:
    """Refuses a third value in a binary feature, which the graph would take as missing."""
    known_labels = feature.spellings
    unknown_labels = feature.unknown_labels(cells)
    if expected.values:
        known_labels = as_labels(pa.array(expected.values)).to_pylist()
        third_values = cells.filter(is_third_value(as_numbers(cells), expected.values))
        unknown_labels = as_labels(third_values.unique()).to_pylist()
    if unknown_labels:
        raise InputError(
            f"The binary feature {feature.column!r} was {first_few(known_labels)} in "
            f"training, but has {first_few(unknown_labels)} here. Use the same labels as in "
            "the training data. If a value means missing, empty it or add it to data.missing."
        )
