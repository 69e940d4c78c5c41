"""Infers each column's type from what all the files hold."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import pyarrow as pa

from ...documents import Record, left_out_if_empty, stored_as
from ...spec.data import Data
from ..column_names import names_codes
from .number_dates import (
    COMPACT,
    NUMBER_DATE_FORMATS,
    NumberDateProfile,
    ambiguous_layout,
    recognise_format,
)
from .placeholder_dates import POSSIBLY_REAL_NAMES, DateProfile
from .text_profile import FORMATS_BY_SETTING, ExampleCell, NumberShapes, TextProfile

#: `flag` is yes/no text, kept as written. `nested` is a list or a record, which no model takes.
ColumnType = Literal["integer", "number", "boolean", "flag", "timestamp", "text", "empty", "nested"]

# With a larger share of unparsable cells, a column is text rather than numbers with typos.
_MAX_BAD_CELL_SHARE = 0.1
_FORMAT_DESCRIPTIONS = {".": "a number", ",": "a number", "dmy": "a date", "mdy": "a date"}
_FORMAT_DESCRIPTIONS |= {"flag": "a yes or no", "period": "a month, quarter or week"}
_FORMAT_DESCRIPTIONS |= {"duration": "a duration or time of day"}
#: Periods and durations stay as written, so they can also be labels. `as_numbers` parses them.
TEXT_QUANTITIES = ("period", "duration")
#: This stands for the cell format of a duration that a typed file declares.
SECONDS = "seconds"
_AMBIGUITY_MESSAGES = {
    "decimal": 'may have a decimal mark or a thousands separator. Set data.decimal to "." or ","',
    "date_order": "may have the day or the month first. Set data.date_order to dmy or mdy",
}


class Column(Record):
    """Holds a column's inferred type, with the facts that later checks need."""

    name: str
    type: ColumnType
    #: Why a text column is probably not meant as text. This is an error only if it is used.
    problem: str | None = None
    #: The location and value of the first cell that stops a text column from being numbers.
    not_number: str | None = None
    #: The number of cells that are not numbers, if the column holds codes such as 5361 and C5362.
    lettered_codes: int = 0
    #: The decimal mark, the date order or the form of a date or duration, if all files share it.
    cell_format: Annotated[str | None, stored_as("reading")] = None
    #: Whether its dates say nothing of the order of day and month, despite `cell_format`.
    fits_either_order: bool = False
    #: The time zone that the files declare, such as Europe/Berlin. The cells are read in UTC.
    time_zone: str | None = None
    #: A layout of dates that a time column's numbers all fit, but do not prove, such as YYMMDD.
    date_layout: str | None = None
    #: Whether it has numbers written like 1.10 and like 1.1, which may be two labels.
    may_merge_labels: bool = False
    #: The placeholder dates that are ordinary dates in this column, such as a birth on 1970-01-01.
    real_dates: list[str] = []
    #: The number of cells with each other placeholder date. These are read as missing.
    placeholder_counts: dict[str, int] = {}
    #: The spec's section that made the column, unless it was read from `data.path`.
    derived_by: Literal["history", "attributes"] | None = None
    #: The columns from which `derive` has computed it, directly or through others.
    made_from: list[str] = left_out_if_empty([])
    #: The keys of the joins that have given it, or any of those columns.
    joined_on: list[str] = left_out_if_empty([])
    recipe: str = left_out_if_empty("")  # a hash of how it is derived or joined

    @property
    def label_type(self) -> ColumnType:
        """Returns the column's type if its cells are used as labels."""
        return "text" if self.cell_format in (*TEXT_QUANTITIES, SECONDS) else self.type


@dataclass
class ColumnProfile:
    """Describes one column of one file."""

    uri: str
    declared_type: pa.DataType | None  # None in formats without types, such as CSV
    text: TextProfile | None  # None unless the cells are text
    points_are_decimal: bool
    dates: DateProfile | None = None  # set if the file declares timestamps
    number_dates: NumberDateProfile | None = None  # set if its numbers may be dates
    time_zone: str | None = None


def join_stretches(stretches: list[ColumnProfile], data: Data) -> tuple[ColumnProfile, bool]:
    """Returns a whole file's profile, and whether its counts are good enough to choose a type.

    A stretch gives up on a format that its first cells do not fit. If the earlier ones have not,
    it is unknown whether the column is text, or has a run of bad cells.
    """
    if len(stretches) == 1:
        return stretches[0], True
    whole, is_exact = deepcopy(stretches[0]), True
    unused = set()
    for setting, formats in FORMATS_BY_SETTING.items():
        if chosen := getattr(data, setting):
            unused |= set(formats) - {chosen}
    for later in stretches[1:]:
        if whole.text and later.text:
            if whole.text.value_count and whole.text.still_tries() - later.text.still_tries():
                is_exact = False
            whole.text.merge(later.text)
        if whole.dates and later.dates:
            whole.dates.merge(later.dates)
        if whole.number_dates and later.number_dates:
            whole.number_dates.merge(later.number_dates)
    if whole.text and not all(map(whole.text.failure_count, whole.text.failures.keys() - unused)):
        return whole, True  # One format fits every cell, so the others do not matter.
    return whole, is_exact


class InferredColumn(NamedTuple):
    """Holds the result of type inference for a column, over all files."""

    column: Column
    arrow_type: pa.DataType
    #: The cell format to parse the column with in each file, by URI.
    cell_formats: dict[str, str | None]


class InferredType(NamedTuple):
    """Holds a column's type in one file, or in all of them once they are unified."""

    type: ColumnType
    arrow_type: pa.DataType
    cell_format: str | None = None  # a key of PARSERS
    problem: str | None = None


class _Candidate(NamedTuple):
    """Holds a possible type, with the number of cells that do not fit it."""

    inferred: InferredType
    failure_count: int


_TEXT = InferredType("text", pa.string())
_FLAG = InferredType("flag", pa.string(), "flag")
_PERIOD = InferredType("timestamp", pa.string(), "period")
_DURATION = InferredType("number", pa.string(), "duration")


class TypeInferrer:
    """Chooses the type and the cell format of each column.

    When a cell such as 03/04/2025 can be parsed in two ways, the same column in other files
    decides. Failing that, the format that was used in training or other columns do.
    """

    def __init__(
        self,
        data: Data,
        profiles: dict[str, list[ColumnProfile]],
        training_formats: dict[str, str],
        numbers: Collection[str] = (),
        real_dates: Mapping[str, list[str]] | None = None,
        number_dates: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """Takes each column's profile in every file, and the arguments of `infer_schema`."""
        self._number_dates = number_dates or {}
        self._data = data
        self._profiles = profiles
        self._training_formats = training_formats
        self._numbers = numbers
        self._real_dates = real_dates or {}
        self._proven_by_column: dict[str, set[str]] = defaultdict(set)
        self._proven_by_file: dict[str, set[str]] = defaultdict(set)
        #: The formats that columns of each file have changed to since training.
        self._changed_by_file: dict[str, set[str]] = defaultdict(set)
        for name, column_profiles in profiles.items():
            for profile in column_profiles:
                proven = _proven_formats(profile)
                self._proven_by_column[name] |= proven
                self._proven_by_file[profile.uri] |= proven
                if name in training_formats:
                    self._changed_by_file[profile.uri] |= proven - {training_formats[name]}

    def infer_column(self, name: str) -> InferredColumn:
        profiles = self._profiles[name]
        texts = [profile.text for profile in profiles if profile.text]
        shapes = NumberShapes.of_all([text.shapes for text in texts])
        holds_codes = names_codes(name) or shapes.are_lettered_codes
        by_file = {
            profile.uri: self._infer_in_file(name, profile, holds_codes) for profile in profiles
        }
        by_file |= self._infer_number_dates(name)
        non_empty = {uri: inferred for uri, inferred in by_file.items() if inferred.type != "empty"}
        unified = _unify(list(non_empty.values()))
        if self._would_round_codes(name, unified, shapes):
            unified, non_empty = _TEXT, {}

        column = Column(name=name, type=unified.type)
        if unified.type == "number" and not self._data.decimal:
            column.may_merge_labels = shapes.has_trailing_zeros and shapes.has_one_decimal
        is_plain = unified.type in ("integer", "number") and self._data.time_format != "number"
        if name == self._data.time and is_plain:
            column.date_layout = ambiguous_layout(filter(None, (p.number_dates for p in profiles)))
        problems = [inferred.problem for inferred in non_empty.values() if inferred.problem]
        if problems:
            column.problem = problems[0]
        elif unified.type == "text" and name not in self._data.text:
            holds_codes |= any(text.looks_like_codes for text in texts)
            column.problem = _describe_conflict(name, non_empty, holds_codes)
        if unified.type == "text":
            column.not_number = _describe_first_non_number(name, texts)
            if shapes.are_lettered_codes:
                column.lettered_codes = sum(text.failure_count(".") for text in texts)

        cell_formats: dict[str, str | None] = dict.fromkeys(by_file)
        if unified.arrow_type != pa.string():  # Otherwise the cells are kept as written.
            cell_formats = {uri: inferred.cell_format for uri, inferred in by_file.items()}
        column.cell_format = unified.cell_format or _shared_format(set(cell_formats.values()))
        if unified.type == "timestamp":
            self._count_placeholders(column, by_file)
            column.time_zone = profiles[-1].time_zone
        if column.cell_format in FORMATS_BY_SETTING["date_order"]:
            column.fits_either_order = not any(map(_has_dates_in_order, texts))
        return InferredColumn(column, unified.arrow_type, cell_formats)

    def _infer_number_dates(self, name: str) -> dict[str, InferredType]:
        """Returns the column's type in each file that writes its dates as numbers, by URI."""
        declared = self._data.time_format if name == self._data.time else None
        formats = self._number_dates.get(name)
        if not formats or declared == "number" or name in self._data.text:
            return {}
        files = {
            profile.uri: profile.number_dates
            for profile in self._profiles[name]
            if profile.number_dates and (not profile.text or _has_only_numbers(profile.text))
        }
        expected = declared or self._training_formats.get(name)
        expected = expected if expected in formats else None
        column_format = recognise_format(files.values(), formats, expected)
        if column_format is None:
            return {}
        by_file = {}
        for uri, numbers in files.items():
            cell_format = recognise_format([numbers], formats, column_format)
            if cell_format is None:
                continue
            by_file[uri] = InferredType("timestamp", pa.timestamp("us"), cell_format)
            if cell_format == COMPACT and numbers.not_compact:
                problem = self._describe_bad_date(name, ExampleCell(*numbers.not_compact))
                by_file[uri] = _TEXT._replace(problem=problem)
        return by_file

    def _describe_bad_date(self, name: str, cell: ExampleCell) -> str:
        setting = "list it in features.numeric"
        if name == self._data.time:
            setting = "set data.time_format to number"
        return (
            f"{cell.describe(name)} is not a date, but the column holds dates such as 20230131. "
            "Fix the cell, or add its value to data.missing if it means a missing value. If the "
            f"column holds plain numbers after all, {setting}."
        )

    def _would_round_codes(self, name: str, unified: InferredType, shapes: NumberShapes) -> bool:
        """Says whether the column has only whole numbers, some too long for its type."""
        if unified.type != "number" or name in self._numbers:
            return False
        return shapes.has_long_integers and not shapes.has_fractions

    def _count_placeholders(self, column: Column, by_file: dict[str, InferredType]) -> None:
        """Decides which of the column's dates are placeholders, unless training has decided."""
        dates = DateProfile()
        for profile in self._profiles[column.name]:
            cell_format = by_file[profile.uri].cell_format
            if profile.dates:
                dates.merge(profile.dates)
            elif profile.number_dates and cell_format and cell_format in NUMBER_DATE_FORMATS:
                dates.merge(profile.number_dates.dates(cell_format))
            elif profile.text and cell_format:
                dates.merge(profile.text.dates[cell_format])
        if column.cell_format == "period":
            column.real_dates = POSSIBLY_REAL_NAMES  # as in `as_numbers`
        else:
            column.real_dates = self._real_dates.get(column.name, dates.real_dates())
        column.placeholder_counts = {
            name: count for name, count in dates.counts.items() if name not in column.real_dates
        }

    def _infer_in_file(self, name: str, profile: ColumnProfile, holds_codes: bool) -> InferredType:
        text = profile.text
        if text is None:
            return _from_declared_type(profile.declared_type or pa.null())
        if name in self._data.text:
            return _TEXT
        if text.value_count == 0:
            return InferredType("empty", pa.null())
        # In a typed file, digits in a text column are text on purpose.
        numbers_allowed = profile.declared_type is None and not text.looks_like_codes
        numbers_allowed |= name in self._numbers or self._has_decimal_commas(text)
        if numbers_allowed and text.failure_count("integer") == 0:
            return InferredType("integer", pa.int64(), "integer")
        if text.failure_count("boolean") == 0:
            return InferredType("boolean", pa.bool_(), "boolean")

        # A file's dates may all be "infinity", which is also a number.
        all_dates = text.failure_count("dmy") == 0 and name not in self._numbers
        candidates = []  # The first one wins a tie.
        if numbers_allowed and not all_dates:
            number = InferredType("number", pa.float64())
            candidates.append(self._choose_format(name, profile, "decimal", number))
        timestamp_type = pa.timestamp("us", "UTC" if text.has_time_zone else None)
        timestamp = InferredType("timestamp", timestamp_type)
        candidates.append(self._choose_format(name, profile, "date_order", timestamp))
        candidates.append(_Candidate(_FLAG, text.failure_count("flag")))
        candidates.append(_Candidate(_PERIOD, text.failure_count("period")))
        candidates.append(_Candidate(_DURATION, text.failure_count("duration")))
        best = min(candidates, key=lambda candidate: candidate.failure_count)

        if best.inferred.problem:
            return _TEXT._replace(problem=best.inferred.problem)
        if best.failure_count and holds_codes and best.inferred.cell_format in (".", ","):
            return _TEXT
        if best.failure_count:
            return _TEXT._replace(problem=_describe_bad_cell(name, text, best))
        if clock := text.ambiguous_clock():
            return _TEXT._replace(
                problem=f"{clock.describe(name)} may be hours and minutes, or minutes and "
                "seconds. Write every cell as H:MM:SS, or add the column to data.text."
            )
        return best.inferred

    def _has_decimal_commas(self, text: TextProfile) -> bool:
        """Says whether data.decimal explains why a typed file has the column as text."""
        if self._data.decimal != "," or text.looks_like_codes:
            return False
        return text.failure_count(",") == 0 and text.failure_count("integer") > 0

    def _choose_format(
        self, name: str, profile: ColumnProfile, setting: str, inferred: InferredType
    ) -> _Candidate:
        """Completes `inferred` with one of the setting's two formats, or else with a problem."""
        text = profile.text
        assert text is not None
        formats = FORMATS_BY_SETTING[setting]
        ambiguous_cell = text.ambiguous_cells.get(setting)
        cell_format = getattr(self._data, setting)
        if cell_format is None:
            both_fit = not any(map(text.failure_count, formats))
            if ambiguous_cell is None or not both_fit:
                cell_format = min(formats, key=text.failure_count)
            else:
                cell_format = self._resolve_ambiguity(name, profile, setting, ambiguous_cell)
                if cell_format is None:
                    problem = f"{ambiguous_cell.describe(name)} {_AMBIGUITY_MESSAGES[setting]}."
                    return _Candidate(inferred._replace(problem=problem), 0)
        failure_count = text.failure_count(cell_format)
        return _Candidate(inferred._replace(cell_format=cell_format), failure_count)

    def _resolve_ambiguity(
        self, name: str, profile: ColumnProfile, setting: str, cell: ExampleCell
    ) -> str | None:
        """Returns the format from the first source of evidence that supports exactly one."""
        in_column = self._proven_by_column[name]
        in_file = self._proven_by_file[profile.uri]
        in_training = {self._training_formats.get(name, "")}
        if setting == "decimal" and profile.points_are_decimal and "," not in cell.value:
            # A "1,2" in another column may be a list. It casts doubt on the point, but does not
            # prove the comma.
            evidence = [in_column, in_training, in_file | {"."}]
        else:
            in_any_file = set().union(*self._proven_by_file.values())
            changed = self._changed_by_file[profile.uri]
            evidence = [in_column, changed, in_training, in_file, in_any_file]
        for formats in evidence:
            supported = formats.intersection(FORMATS_BY_SETTING[setting])
            if len(supported) == 1:
                return supported.pop()
        return None


def _proven_formats(profile: ColumnProfile) -> set[str]:
    """Returns each format that fits every cell while its alternative does not."""
    if profile.text is None:
        return set()
    proven = set()
    for formats in FORMATS_BY_SETTING.values():
        fitting = [option for option in formats if profile.text.failure_count(option) == 0]
        if len(fitting) == 1:
            proven.add(fitting[0])
    return proven


def _has_only_numbers(text: TextProfile) -> bool:
    return text.value_count > 0 and text.failure_count(".") == 0


def _has_dates_in_order(text: TextProfile) -> bool:
    """Says whether the order of day and month matters to any cell. In ISO 8601, it does not."""
    is_ambiguous = "date_order" in text.ambiguous_cells
    return is_ambiguous or text.failure_count("dmy") != text.failure_count("mdy")


def _shared_format(cell_formats: set[str | None]) -> str | None:
    """Returns the format that a setting could have chosen, if the files have exactly one."""
    choices = cell_formats & set(NUMBER_DATE_FORMATS).union(*FORMATS_BY_SETTING.values())
    return choices.pop() if len(choices) == 1 else None


def _from_declared_type(arrow_type: pa.DataType) -> InferredType:
    if pa.types.is_integer(arrow_type):
        return InferredType("integer", arrow_type)
    if pa.types.is_floating(arrow_type):
        return InferredType("number", arrow_type)
    if pa.types.is_boolean(arrow_type):
        return InferredType("boolean", arrow_type)
    if pa.types.is_timestamp(arrow_type):
        return InferredType("timestamp", arrow_type)
    if pa.types.is_duration(arrow_type):
        return InferredType("number", pa.float64(), SECONDS)
    if pa.types.is_null(arrow_type):
        return InferredType("empty", arrow_type)
    return InferredType("nested", pa.null())


def _unify(file_types: list[InferredType]) -> InferredType:
    """Returns the narrowest type that holds a column's values from every file."""
    if not file_types:
        return InferredType("empty", pa.float64())
    types = {inferred.type for inferred in file_types}
    arrow_types = {inferred.arrow_type for inferred in file_types}
    cell_formats = {inferred.cell_format for inferred in file_types}
    if cell_formats in ({"period"}, {"duration"}, {SECONDS}):
        return file_types[0]
    if cell_formats == {"duration", SECONDS}:
        return InferredType("number", pa.float64(), SECONDS)
    if "duration" in cell_formats:  # Plain numbers need not be seconds.
        return _TEXT
    if len(types) == 1 and len(arrow_types) == 1:
        return InferredType(file_types[0].type, file_types[0].arrow_type)
    if "nested" in types:
        return InferredType("nested", pa.null())
    if pa.uint64() in arrow_types and types == {"integer"}:  # No integer type holds both.
        return _TEXT
    if types <= {"boolean", "integer"}:
        return InferredType("integer", pa.int64())
    if types <= {"boolean", "integer", "number"}:
        return InferredType("number", pa.float64())
    if types == {"timestamp"}:
        return InferredType("timestamp", pa.timestamp("us", "UTC"))
    if types == {"boolean", "flag"}:
        return InferredType("flag", pa.string())
    return _TEXT


def _describe_bad_cell(name: str, text: TextProfile, best: _Candidate) -> str | None:
    """Returns a message if so few cells fail to fit the type that they are probably typos."""
    cell_format = best.inferred.cell_format
    assert cell_format is not None
    if cell_format == "flag" and len(text.flag_values) < 2:
        return None  # Without a "t" beside it, "f" is a label like "m".
    cell = text.failures[cell_format].first
    max_typos = _MAX_BAD_CELL_SHARE * text.value_count
    if text.value_count > 4:
        max_typos = max(max_typos, 1)
    if cell is None or best.failure_count > max_typos:
        return None
    return (
        f"{cell.describe(name)} is not {_FORMAT_DESCRIPTIONS[cell_format]}, unlike the rest "
        "of the column. Fix the cell, add its value to data.missing if it means a missing value, "
        "or add the column to data.text if it holds labels."
    )


def _describe_first_non_number(name: str, texts: list[TextProfile]) -> str | None:
    for text in texts:
        cell = text.failures["."].first
        if cell is not None:
            return cell.describe(name)
    return None


def _describe_conflict(name: str, by_file: dict[str, InferredType], has_codes: bool) -> str | None:
    """Returns a message that names two files, if the files disagree about a column's type."""
    uri_by_type: dict[str, str] = {}
    for uri, inferred in by_file.items():
        # Labels may look like flags, and postcodes like integers where none starts with a zero.
        may_be_text = inferred.type == "flag" or (has_codes and inferred.type == "integer")
        if inferred.cell_format in TEXT_QUANTITIES:
            uri_by_type[inferred.cell_format] = uri
        else:
            uri_by_type["text" if may_be_text else inferred.type] = uri
    if len(uri_by_type) < 2:
        return None
    first, second = list(uri_by_type)[:2]
    return (
        f"Column {name!r} is {first} in {uri_by_type[first]} but {second} in "
        f"{uri_by_type[second]}. Make the files agree, or add the column to data.text if it holds "
        "labels."
    )
