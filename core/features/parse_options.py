"""Parsing settings that are saved at training time, so that scoring reads cells the same way."""

import sys
from collections.abc import Iterable, Mapping
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from ..documents import Document, Record, left_out_if_empty
from ..io.column_types.cells import (
    MISSING_UNLESS_TEXT,
    Cells,
    as_labels,
    clean_text,
    keep_matching,
    replace_with_null,
)
from ..io.column_types.conversion import drop_markers
from ..io.column_types.number_dates import NUMBER_DATE_FORMATS
from ..io.column_types.placeholder_dates import (
    PLACEHOLDERS,
    drop_placeholders,
    placeholders_between,
)
from ..io.column_types.text_profile import PARSERS
from ..io.column_types.type_inference import SECONDS, TEXT_QUANTITIES, Column, ColumnType
from ..io.shaping.definition import Shaping
from ..io.stats import ColumnStats, Stats
from ..spec.data import Data, TimeFormat
from .schema import FeatureSchema

PARSE_OPTIONS_FILE = "reading.json"

_NUMBER_TYPES = ("integer", "number")
_NOT_PARSING = {"format", "inputs", "shaping", "user", "users", "time", "sequence"}
_LONG_INTEGER_PATTERN = r"^-?[1-9]\d{15,}$"  # A float would round it.


class ColumnOptions(Record):
    """What one column was read as in training."""

    type: ColumnType
    cell_format: str | None = None  # its decimal mark, date order, or form of period or duration
    is_label: bool = False  # whether the model matches it to labels, and does not compute with it
    real_dates: list[str] = []  # the placeholder dates that are not read as missing

    @property
    def missing_ranges(self) -> list[tuple[float, float]]:
        """These are the placeholder dates that are read as missing, as [start, end) in seconds."""
        if self.type != "timestamp":
            return []
        # JSON has no infinity.
        return [
            (max(start, -sys.float_info.max), min(end, sys.float_info.max))
            for name, start, end in PLACEHOLDERS
            if name not in self.real_dates
        ]

    @property
    def is_text(self) -> bool:
        """Text labels stay as written, even in a file where all of them look like numbers."""
        return self.is_label and self.type == "text"

    @property
    def is_number(self) -> bool:
        """Numbers are parsed even if a file stores them as text, or pads them with zeros."""
        return self.type in _NUMBER_TYPES or (self.type == "text" and not self.is_label)


class _UserLookup(Record):
    path: str
    key: str


class ParseOptions(Document):
    """The content of `reading.json`. Up to `inputs`, the fields are the spec's `data` keys."""

    FORMAT = 2

    format: int = 2
    user: str
    time: str | None = None
    time_format: TimeFormat | None = None
    sequence: str | None = None
    users: _UserLookup | None = None
    missing: list[str] = []
    text: list[str] = []
    columns: list[str] | None = None
    delimiter: str | None = None
    quoting: str | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    #: The features, and the time and sequence columns if their types are known.
    inputs: dict[str, ColumnOptions] = {}
    shaping: Shaping | None = left_out_if_empty(None)

    @classmethod
    def of_model(
        cls, data: Data, schema: FeatureSchema, stats: Stats, columns: Mapping[str, Column]
    ) -> "ParseOptions":
        """Returns a model's options. `columns` is empty if the splits are not at hand."""
        inputs = {}
        for name in (data.time, data.sequence):
            if name and name in columns and columns[name].type != "empty":
                inputs[name] = ColumnOptions(
                    type=columns[name].label_type if name == data.sequence else columns[name].type,
                    cell_format=columns[name].cell_format,
                    real_dates=columns[name].real_dates,
                    is_label=name == data.sequence or columns[name].type == "text",
                )
            elif name and name in schema.cell_formats:
                cell_format = schema.cell_formats[name]
                is_date = cell_format in ("dmy", "mdy", "period", *NUMBER_DATE_FORMATS)
                column_type = "timestamp" if is_date else "number"
                inputs[name] = ColumnOptions(type=column_type, cell_format=cell_format)
        for feature in schema.features:
            name = feature.column
            column = ColumnOptions(
                type=feature.source if stats.columns[name].count else "empty",
                cell_format=schema.cell_formats.get(name),
                is_label=feature.label_encoder() is not None,
            )
            if name in columns:
                column.real_dates = columns[name].real_dates
            elif feature.source == "timestamp":
                column.real_dates = _placeholders_trained_on(stats.columns[name])
            if column.type == "text" and column.is_number:
                column.cell_format = "."  # as `as_numbers` parsed it in training
            inputs[name] = column
        for name, column in inputs.items():
            if name in columns and columns[name].fits_either_order:
                column.cell_format = None
        return cls.model_validate(data.model_dump() | {"inputs": inputs})

    def with_settings(self, data: Data) -> "ParseOptions":
        """Returns the options for files that are formatted as `data` says.

        The model's own missing markers always apply, because its graph has them too.
        """
        missing = list(dict.fromkeys([*self.missing, *data.missing]))
        own_fields = {"missing": missing, "inputs": self.inputs, "shaping": self.shaping}
        return ParseOptions.model_validate(data.model_dump() | own_fields)

    def with_shaping(self, shaping: Shaping | None) -> "ParseOptions":
        return self.model_copy(update={"shaping": shaping})

    @property
    def text_columns(self) -> list[str]:
        """These columns are kept as they are written."""
        listed = [name for name in self.text if name not in self.inputs]
        return listed + [name for name, column in self.inputs.items() if column.is_text]

    def data_settings(self, path: str) -> Data:
        """Returns the settings with which the table readers open `path`."""
        settings = self.model_dump(exclude={"format", "inputs", "shaping"}, exclude_none=True)
        return Data.model_validate(settings | {"path": path, "text": self.text_columns})

    def agrees_with(self, data: Data, columns: Mapping[str, Column], names: Iterable[str]) -> bool:
        """Says whether a run that read its files with `data` has the cells that this would give.

        `columns` are the types that the run inferred, and only `names` are compared. This reads no
        rows, so it says False whenever the cells could differ.
        """
        if set(self.missing) != set(data.missing):
            return False
        # The settings that are left change how every cell of a file is read.
        settings = self.model_dump(
            exclude={"format", "inputs", "shaping", "missing", "text", "time", "sequence"}
        )
        if settings != data.model_dump(include=set(settings), exclude={"users": {"source"}}):
            return False
        for name in names:
            if name not in columns:
                return False
            if columns[name].recipe != (self.shaping.recipe(name) if self.shaping else ""):
                return False
            if name in self.inputs:
                if not _is_read_alike(self.inputs[name], columns[name]):
                    return False
            elif (name in self.text) != (name in data.text):
                return False
        return True

    def changed_settings(self, data: Data) -> str:
        """Names the settings by which `data` parses cells differently. It may be empty."""
        changed = []
        for name, own in self.model_dump(exclude=_NOT_PARSING).items():
            other = getattr(data, name)
            if name in ("missing", "text"):  # their order does not matter
                own, other = set(own), set(other)
            if own != other:
                changed.append(f"data.{name}")
        return " and ".join(changed)

    def decimal_mark(self, name: str) -> str:
        """Returns the mark with which text in the column writes a fraction."""
        column = self.inputs.get(name)
        if column is None or not column.is_number:
            return "."
        return self.decimal or ("," if column.cell_format == "," else ".")

    def read_labels(self, name: str, text: Cells) -> Cells:
        """Returns the label that training would have made of each text, whatever the others are.

        In a column of numbers, "7.0" and "007" are the label 7, even beside a cell like "other".
        """
        column = self.inputs[name]
        if column.type == "empty":
            return pa.nulls(len(text), pa.string())
        text = clean_text(text, self.missing)
        if column.type == "text":
            return text
        text = replace_with_null(text, MISSING_UNLESS_TEXT)
        labels = text
        for cell_format in reversed(self._cell_formats(name)):
            parsed = PARSERS[cell_format](text)
            values = drop_markers(parsed, self.missing, cell_format)
            if column.type == "timestamp":
                values = drop_placeholders(values, column.real_dates)
            labels = pc.if_else(parsed.is_valid(), as_labels(values), labels)
        return pc.coalesce(keep_matching(text, _LONG_INTEGER_PATTERN), labels)

    def _cell_formats(self, name: str) -> list[str]:
        """Returns the formats in which the column's text is parsed, with the preferred first."""
        column = self.inputs[name]
        if column.type in _NUMBER_TYPES:
            return [self.decimal_mark(name), ".", ","]
        if column.type == "timestamp":
            if column.cell_format and column.cell_format in NUMBER_DATE_FORMATS:
                return [column.cell_format, self.date_order or "dmy"]
            return [self.date_order or column.cell_format or "dmy"]
        return []


def _placeholders_trained_on(stats: ColumnStats) -> list[str]:
    """Returns the placeholders within a feature's range, which release 0.1.0 took for dates."""
    if stats.min is None or stats.max is None:  # The dates were labels.
        return [placeholder.name for placeholder in PLACEHOLDERS]
    return [placeholder.name for placeholder in placeholders_between(stats.min, stats.max)]


def _is_read_alike(own: ColumnOptions, other: Column) -> bool:
    if own.is_text and other.cell_format in TEXT_QUANTITIES:
        return True
    if other.cell_format == "duration" and own.cell_format not in ("duration", SECONDS):
        return False
    if own.type == "timestamp" and set(own.real_dates) != set(other.real_dates):
        return False
    both_are_numbers = own.type in _NUMBER_TYPES and other.type in _NUMBER_TYPES
    if own.type != other.type and not both_are_numbers:
        return False
    if own.type == "text":
        return own.is_label  # The run's text was not parsed as numbers.
    return own.cell_format in (None, other.cell_format) or other.type == "integer"
