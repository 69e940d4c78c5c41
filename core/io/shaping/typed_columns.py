"""Reads the columns that expressions and joins use, with the types that training gave them."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError, Problems
from ..column_types.cells import (
    MISSING_UNLESS_TEXT,
    Cells,
    as_labels,
    as_numbers,
    null_where,
    replace_with_null,
)
from ..column_types.number_dates import NUMBER_DATE_FORMATS
from ..column_types.profiling import ProfileCache
from ..parts import Part
from .definition import DATES, NUMBERS, InputKind, InputType

if TYPE_CHECKING:
    from ..source import Source

_ARROW_TYPES: dict[InputKind, pa.DataType] = {
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "timestamp": pa.timestamp("us"),
    "zoned timestamp": pa.timestamp("us", "UTC"),
    "flag": pa.string(),
    "text": pa.string(),
}
_TEXTS = ("flag", "text")
#: For each kind in training, these are the kinds that can stand for it.
_READABLE_AS: dict[InputKind, tuple[InputKind, ...]] = {
    "integer": NUMBERS,
    "number": NUMBERS,
    "boolean": ("boolean", "flag", *NUMBERS),
    "timestamp": DATES,
    "zoned timestamp": DATES,
    "flag": _TEXTS,
    "text": (*_TEXTS, *NUMBERS),
}


class TypedColumns:
    """`wanted_by` has a setting for each column, and `trained` the types that are known."""

    def __init__(
        self, source: "Source", wanted_by: Mapping[str, str], trained: Mapping[str, InputType]
    ) -> None:
        self.source = source
        self._wanted_by = dict(wanted_by)
        self._trained = dict(trained)
        #: A column that has never had a value is not among these.
        self.types: dict[str, InputType] = {}
        texts = [name for name in source.data.text if name not in trained]
        source.data = source.data.model_copy(update={"text": [*texts, *self._trained_as(_TEXTS)]})

    @property
    def names(self) -> list[str]:
        return list(self._wanted_by)

    def _trained_as(self, kinds: Collection[str]) -> list[str]:
        return [name for name, trained in self._trained.items() if trained.kind in kinds]

    def infer(
        self,
        ids: str | None = None,
        cache: ProfileCache | None = None,
        number_dates: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """Raises InputError if a column has a bad cell, or cannot mean what it did in training."""
        trained = self._trained
        if self.names:
            formats = {name: known.cell_format for name, known in trained.items()}
            dates = self._trained_as(DATES)
            untrained = {
                name: each for name, each in (number_dates or {}).items() if name not in trained
            }
            self.source.infer_schema(
                [*self.names, ids] if ids else self.names,
                ids,
                training_formats={name: each for name, each in formats.items() if each},
                numbers=self._trained_as(NUMBERS),
                real_dates={name: trained[name].real_dates for name in dates},
                cache=cache,
                number_dates=untrained | dict.fromkeys(dates, NUMBER_DATE_FORMATS),
            )
        self.settle_types()

    def settle_types(self) -> None:
        """Call this once the source has its schema."""
        problems = Problems()
        for name in self.names:
            with problems.collect():
                if settled := self._settled_type(name):
                    self.types[name] = settled
        problems.raise_if_any()

    def _settled_type(self, name: str) -> InputType | None:
        column, trained, setting = (
            self.source.columns[name],
            self._trained.get(name),
            self._wanted_by[name],
        )
        if column.type == "nested":
            raise InputError(f"{setting}: column {name!r} holds lists or records. Flatten it.")
        if column.problem:
            raise InputError(f"{setting}: {column.problem}")
        if column.type == "empty":
            return trained
        kind = self._kind(name)
        cell_format = None if column.fits_either_order else column.cell_format
        if trained is None:
            return InputType(kind=kind, cell_format=cell_format, real_dates=column.real_dates)
        if kind not in _READABLE_AS[trained.kind]:
            cell = f" {column.not_number} is not a number." if column.not_number else ""
            raise InputError(
                f"{setting}: column {name!r} was of type {trained.kind} in training, but is of "
                f"type {kind} here.{cell if trained.kind in NUMBERS else ''} Write it in the same "
                "format as in the training data."
            )
        if trained.kind == "integer" and kind == "number" and self._has_fractions(name):
            return trained.model_copy(update={"kind": "number"})
        # Of a key, it is known at first only that it holds dates.
        return trained.model_copy(update={"cell_format": trained.cell_format or cell_format})

    def _kind(self, name: str) -> InputKind:
        dtype = self.source.schema.field(name).type
        if pa.types.is_timestamp(dtype):
            return "zoned timestamp" if dtype.tz else "timestamp"
        if pa.types.is_boolean(dtype):
            return "boolean"
        if pa.types.is_string(dtype):
            return "flag" if self.source.columns[name].type == "flag" else "text"
        return "integer" if pa.types.is_integer(dtype) and dtype != pa.uint64() else "number"

    def _has_fractions(self, name: str) -> bool:
        """pandas and JSON write whole numbers as floats, and those must stay integers."""
        for part in self.source.parts:
            for table in self.source.tables(part, [name]):
                numbers = as_numbers(table[name])
                if ((np.floor(numbers) < numbers) | (np.abs(numbers) >= 2.0**63)).any():
                    return True
        return False

    def arrow_type(self, name: str) -> pa.DataType:
        return _ARROW_TYPES[self.types[name].kind] if name in self.types else pa.null()

    def convert(self, part: Part, rows: pa.Table, name: str) -> Cells:
        """Takes some unconverted rows of one file."""
        if self.source.columns[name].type == "empty":
            return pa.nulls(len(rows), self.arrow_type(name))
        cells = self.source.convert_column(part, rows, self.source.schema.field(name))
        kind = self.types[name].kind
        if kind in _TEXTS:
            labels = as_labels(cells)
            return replace_with_null(labels, MISSING_UNLESS_TEXT) if kind == "flag" else labels
        if pa.types.is_string(cells.type):
            cells = pa.array(as_numbers(cells))
        if pa.types.is_floating(cells.type):  # To SQL, NaN is a value above all others.
            cells = null_where(pc.is_nan(cells), cells)
        return cells.cast(self.arrow_type(name), safe=False)

    def conversions(self, part: Part) -> list[object]:
        """Returns all that decides what a file's cells become, for a cache key."""
        return [[name, self.types.get(name), part.cell_formats.get(name)] for name in self.names]
