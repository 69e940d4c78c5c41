"""Decides each column's type from what all the files hold."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple

import pyarrow as pa

from ..documents import Record
from ..spec.data import Data
from .profile import PAIRS, TextProfile

#: `flag` is yes/no text, kept as written. `nested` is a list or the like, which no model takes.
ColumnType = Literal["integer", "number", "boolean", "flag", "timestamp", "text", "empty", "nested"]

_MOST_BAD_CELLS = 0.1  # with a larger share, a column is text rather than numbers with typos
_NOUNS = {"number": "a number", "timestamp": "a date", "flag": "a yes or no"}
_DOUBTS = {
    "decimal": 'may have a decimal mark or a thousands separator. Set data.decimal to "." or ","',
    "date_order": "may have the day or the month first. Set data.date_order to dmy or mdy",
}


class Column(Record):
    name: str
    type: ColumnType
    #: Why a text column is probably not meant as text. An error only if the column is used.
    problem: str | None = None
    #: The first cell that stops a text column from being used as numbers.
    not_number: str | None = None
    #: The decimal mark or date order, if all its text had the same.
    reading: str | None = None
    #: Whether it has a number written like 1.10, which as a label is not 1.1.
    has_trailing_zeros: bool = False


@dataclass
class ColumnProfile:
    """One column of one file."""

    uri: str
    type: pa.DataType | None  # None in formats without types
    profile: TextProfile | None  # for text of either origin
    points_are_decimal: bool


class InferredType(NamedTuple):
    type: ColumnType
    stored_as: pa.DataType
    reading: str | None = None  # a key of READINGS
    problem: str | None = None


class TypeInferrer:
    """Where a cell can be read two ways, the same column elsewhere settles it, or else others."""

    def __init__(
        self, data: Data, evidence: dict[str, list[ColumnProfile]], usual: dict[str, str]
    ) -> None:
        """`usual` has the reading that a column had in training."""
        self._data, self._usual = data, usual
        self._by_column: dict[str, set[str]] = defaultdict(set)
        self._by_file: dict[str, set[str]] = defaultdict(set)
        for name, items in evidence.items():
            for item, pair in product(items, PAIRS.values()):
                fitting = [r for r in pair if item.profile and not item.profile.misfits(r)]
                if len(fitting) == 1:
                    self._by_column[name].update(fitting)
                    self._by_file[item.uri].update(fitting)

    def column(
        self, name: str, evidence: list[ColumnProfile]
    ) -> tuple[Column, pa.DataType, dict[str, str | None]]:
        """The column, the type that it is stored as, and the reading for each file."""
        verdicts = {item.uri: self._verdict(name, item) for item in evidence}
        filled = {uri: verdict for uri, verdict in verdicts.items() if verdict.type != "empty"}
        kind, stored_as = _unify(list(filled.values()))
        problem = next((verdict.problem for verdict in filled.values() if verdict.problem), None)
        if kind == "text" and name not in self._data.text:
            problem = problem or _conflict(name, filled, evidence)
        misfits = (item.profile.fits["."].first_misfit for item in evidence if item.profile)
        misfit = next(filter(None, misfits), None) if kind == "text" else None
        column = Column(
            name=name, type=kind, problem=problem, not_number=misfit and misfit.describe(name)
        )
        keeps_text = kind in ("text", "flag")
        readings = {uri: None if keeps_text else v.reading for uri, v in verdicts.items()}
        rivals = {reading for pair in PAIRS.values() for reading in pair} & set(readings.values())
        column.reading = rivals.pop() if len(rivals) == 1 else None
        column.has_trailing_zeros = any(
            e.profile and e.profile.has_trailing_zeros for e in evidence
        )
        return column, stored_as, readings

    def _verdict(self, name: str, item: ColumnProfile) -> InferredType:
        text, profile = InferredType("text", pa.string()), item.profile
        if profile is None:
            return _typed_verdict(item.type or pa.null())
        if name in self._data.text:
            return text
        if not profile.filled:
            return InferredType("empty", pa.null())
        # In a typed file, digits in a text column are text on purpose.
        numbers_allowed = item.type is None and not profile.looks_like_codes
        if numbers_allowed and not profile.misfits("integer"):
            return InferredType("integer", pa.int64(), "integer")
        if not profile.misfits("boolean"):
            return InferredType("boolean", pa.bool_(), "boolean")
        date = pa.timestamp("us", "UTC" if profile.zoned else None)
        options = [
            self._either(name, item, profile, "date_order", InferredType("timestamp", date)),
            (InferredType("flag", pa.string(), "flag"), profile.misfits("flag")),
        ]
        if numbers_allowed:
            number = InferredType("number", pa.float64())
            options.insert(0, self._either(name, item, profile, "decimal", number))
        best, misfits = min(options, key=lambda option: option[1])
        if not misfits:
            return text._replace(problem=best.problem) if best.problem else best
        cell = profile.fits[best.reading or ""].first_misfit
        if cell is None or misfits > max(_MOST_BAD_CELLS * profile.filled, profile.filled > 4):
            return text
        return text._replace(
            problem=f"{cell.describe(name)} is not {_NOUNS[best.type]}, unlike the rest of the "
            "column. Mend the cell, add it to data.missing if it means no value, or add the "
            "column to data.text if it holds labels."
        )

    def _either(
        self,
        name: str,
        item: ColumnProfile,
        profile: TextProfile,
        setting: str,
        verdict: InferredType,
    ) -> tuple[InferredType, int]:
        """The better of two rival readings, and how many cells it leaves out."""
        pair, cell = PAIRS[setting], profile.ambiguous.get(PAIRS[setting])
        reading = getattr(self._data, setting)
        if reading is None and (cell is None or any(map(profile.misfits, pair))):
            reading = min(pair, key=profile.misfits)
        if reading is None and cell is not None:
            in_file = self._by_file[item.uri] & set(pair)
            proven = [self._by_column[name], in_file, {self._usual.get(name, "")}]
            if setting == "decimal" and item.points_are_decimal and "," not in cell.value:
                # Here a "1,2" in another column may be a list. It casts doubt, and proves nothing.
                proven[1:] = [proven[2], in_file | {"."}]
            else:
                proven.append(set().union(*self._by_file.values()))
            choices = (found & set(pair) for found in proven)
            reading = next((found.pop() for found in choices if len(found) == 1), None)
            if reading is None:
                return verdict._replace(problem=f"{cell.describe(name)} {_DOUBTS[setting]}."), 0
        return verdict._replace(reading=reading), profile.misfits(str(reading))


def _typed_verdict(kind: pa.DataType) -> InferredType:
    tests: dict[ColumnType, bool] = {
        "integer": pa.types.is_integer(kind),
        "number": pa.types.is_floating(kind),
        "boolean": pa.types.is_boolean(kind),
        "timestamp": pa.types.is_timestamp(kind),
        "empty": pa.types.is_null(kind),
    }
    for name, holds in tests.items():
        if holds:
            return InferredType(name, kind)
    return InferredType("nested", pa.null())


def _unify(verdicts: list[InferredType]) -> tuple[ColumnType, pa.DataType]:
    if not verdicts:
        return "empty", pa.float64()
    kinds = {verdict.type for verdict in verdicts}
    if len(kinds) == 1 and len({verdict.stored_as for verdict in verdicts}) == 1:
        return verdicts[0].type, verdicts[0].stored_as
    if "nested" in kinds:
        return "nested", pa.null()
    if kinds <= {"boolean", "integer"}:
        return "integer", pa.int64()
    if kinds <= {"boolean", "integer", "number"}:
        return "number", pa.float64()
    if kinds == {"timestamp"}:
        return "timestamp", pa.timestamp("us", "UTC")
    return "flag" if kinds == {"boolean", "flag"} else "text", pa.string()


def _conflict(
    name: str, verdicts: dict[str, InferredType], evidence: list[ColumnProfile]
) -> str | None:
    # Postcodes look like numbers in a file where none starts with a zero, and labels like flags.
    codes = any(item.profile and item.profile.looks_like_codes for item in evidence)
    kinds = {
        "text" if (codes and v.type == "integer") or v.type == "flag" else v.type: uri
        for uri, v in verdicts.items()
    }
    if len(kinds) < 2:
        return None
    found = " but ".join(f"{kind} in {uri}" for kind, uri in list(kinds.items())[:2])
    return (
        f"Column {name!r} is {found}. Make the files agree, or add the column to data.text if it "
        "holds labels."
    )
