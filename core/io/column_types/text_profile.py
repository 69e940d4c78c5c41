"""Records which cell formats fit the text in one column of one file.

A cell format is one way to parse text: as integers, as numbers with a decimal point or a decimal
comma, as booleans, as flags, as dates with the day or the month first, as periods such as 2024-01,
or as durations.
"""

from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from functools import partial
from typing import ClassVar, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from .cells import (
    BOOLEANS,
    FLAGS,
    MISSING_UNLESS_TEXT,
    Cells,
    any_match,
    by_label,
    keep_matching,
    look_up,
    parse_numbers,
    replace_with_null,
)
from .dates import has_time_zone, parse_dates
from .durations import parse_durations
from .number_dates import NUMBER_DATE_FORMATS, parse_number_dates
from .periods import parse_periods
from .placeholder_dates import DateProfile

# These first cells rule out most formats, which then need not be tried on the rest.
_PROBE_SIZE = 256
_TRAILING_ZERO_PATTERN = r"^\d+\.[1-9]0+$"
_ONE_DECIMAL_PATTERN = r"^\d+\.[1-9]$"
_CODE_PATTERN = r"^(0\d+|\d{20,})$"
_LONG_INTEGER_PATTERN = r"^[-+]?\d{16,}(\.0*)?$"
_LARGEST_EXACT_FLOAT = 2**53
# I, l and O are left out, because beside digits they are more often a mistyped 1 or 0.
_PREFIXED_CODE_PATTERN = r"^([A-HJ-NP-Za-km-np-z]|[A-Z]{2})-?\d{3,}$"
_SUFFIXED_CODE_PATTERN = r"^\d{4,}-?([A-HJ-NP-Z]|[A-Z]{2})$"
# A clock with two parts has hours and minutes, unless the column looks like a stopwatch's times.
_CLOCK_PATTERNS = {
    "two parts": r"^\d+:\d\d$",
    "stopwatch": r"^\d+:\d\d\.\d+$|^\d:\d\d:\d\d$",
    "over a day": r"^(2[5-9]|[3-5]\d):\d\d$",
    "three parts": r"^\d+:\d\d:\d\d",
}


def _parse_integers(cells: Cells) -> Cells:
    try:
        return keep_matching(cells, r"^-?\d{1,19}$").cast(pa.int64())
    except pa.ArrowInvalid:  # A value is too large for int64.
        return pa.nulls(len(cells), pa.int64())


def _parse_number_dates(cell_format: str, cells: Cells) -> Cells:
    return parse_number_dates(parse_numbers(cells), cell_format)


#: A text profile tries each of these formats.
_PROFILED_PARSERS: dict[str, Callable[[Cells], Cells]] = {
    "integer": _parse_integers,
    ".": lambda cells: parse_numbers(cells, "."),
    ",": lambda cells: parse_numbers(cells, ","),
    "boolean": lambda cells: look_up(cells, BOOLEANS).cast(pa.bool_()),
    "flag": lambda cells: look_up(cells, FLAGS),
    "dmy": lambda cells: parse_dates(cells, "dmy"),
    "mdy": lambda cells: parse_dates(cells, "mdy"),
    "period": lambda cells: by_label(cells, parse_periods),
    "duration": lambda cells: by_label(cells, parse_durations),
}
#: The parser of each cell format takes clean text, and returns null where a cell does not fit.
PARSERS = _PROFILED_PARSERS | {
    name: partial(_parse_number_dates, name) for name in NUMBER_DATE_FORMATS
}
#: Each of these `data` settings chooses between two formats that can fit the same cell.
FORMATS_BY_SETTING = {"decimal": (".", ","), "date_order": ("dmy", "mdy")}
_NUMBER_AND_DATE_FORMATS = ("integer", ".", ",", "dmy", "mdy")
_RULED_OUT_BY_ONE_FAILURE = {"integer", "boolean"}  # since numbers and flags include them


class ExampleCell(NamedTuple):
    """Locates a cell that a message may point to."""

    location: str
    value: str

    def describe(self, column: str) -> str:
        return f"{self.location}, column {column!r}: {self.value!r:.80}"


@dataclass
class ParseFailures:
    """Counts the cells that one format could not parse."""

    count: int = 0
    first: ExampleCell | None = None
    #: Whether the format fits so badly that it is no longer tried.
    ruled_out: bool = False


@dataclass
class NumberShapes:
    """Records the facts about a column's numbers that tell codes from quantities."""

    has_fractions: bool = False
    has_negatives: bool = False
    has_short_numbers: bool = False  # below 1,000
    has_long_integers: bool = False  # that a float would round
    has_trailing_zeros: bool = False  # as in version 1.10
    has_one_decimal: bool = False  # as in version 1.1
    has_prefixed_codes: bool = False  # such as C536379
    has_suffixed_codes: bool = False  # such as 85123A

    def add(self, text: Cells, numbers: Cells) -> None:
        """`numbers` has null for each text that is not a number."""
        lowest, highest = (value.as_py() or 0 for value in pc.min_max(numbers).values())
        self.has_negatives |= lowest < 0
        self.has_short_numbers |= lowest < 1000 and numbers.null_count < len(numbers)
        if pa.types.is_floating(numbers.type) and not self.has_fractions:
            self.has_fractions = bool(pc.any(pc.not_equal(pc.floor(numbers), numbers)).as_py())
        if self.has_fractions:
            # These two tests spare most cells the slower regular expressions.
            if not self.has_trailing_zeros:
                ends_in_zero = text.filter(pc.ends_with(text, "0"))
                self.has_trailing_zeros = any_match(ends_in_zero, _TRAILING_ZERO_PATTERN)
            if not self.has_one_decimal:
                tails = pc.subtract(pc.binary_length(text), pc.find_substring(text, "."))
                self.has_one_decimal = any_match(
                    text.filter(pc.equal(tails, 2)), _ONE_DECIMAL_PATTERN
                )
        if max(highest, -lowest) >= _LARGEST_EXACT_FLOAT and not self.has_long_integers:
            self.has_long_integers = any_match(text, _LONG_INTEGER_PATTERN)
        if numbers.null_count:
            others = text.filter(numbers.is_null())
            self.has_prefixed_codes |= any_match(others, _PREFIXED_CODE_PATTERN)
            self.has_suffixed_codes |= any_match(others, _SUFFIXED_CODE_PATTERN)

    @classmethod
    def of_all(cls, files: "list[NumberShapes]") -> "NumberShapes":
        return cls(*map(any, zip(*map(astuple, files), strict=True)))

    @property
    def are_lettered_codes(self) -> bool:
        """Says whether the numbers are codes, of which some have a letter. 12V is a quantity."""
        if self.has_fractions or self.has_negatives:
            return False
        return self.has_prefixed_codes or (self.has_suffixed_codes and not self.has_short_numbers)


@dataclass
class TextProfile:
    """Summarises a column of text, a chunk at a time, for type inference."""

    #: A format is no longer tried once it has failed on a larger share of the cells.
    MAX_FAILING_SHARE: ClassVar[float] = 0.5

    #: The number of cells that are not missing.
    value_count: int = 0
    #: Whether a cell has leading zeros, or more digits than a number can hold.
    looks_like_codes: bool = False
    #: Whether one of the first cells has a time zone.
    has_time_zone: bool = False
    #: Whether a cell was parsed as a number or a date.
    has_numbers_or_dates: bool = False
    shapes: NumberShapes = field(default_factory=NumberShapes)
    #: For each setting, the first cell that both of its formats parse, to different values.
    ambiguous_cells: dict[str, ExampleCell] = field(default_factory=dict)
    #: The first cell that matches each of the clock patterns.
    clocks: dict[str, ExampleCell] = field(default_factory=dict)
    #: This has 1 if any cell spells yes, and 0 if any spells no.
    flag_values: set[float] = field(default_factory=set)
    #: The dates that each format of dates or periods gives.
    dates: dict[str, DateProfile] = field(default_factory=dict)
    failures: dict[str, ParseFailures] = field(
        default_factory=lambda: {cell_format: ParseFailures() for cell_format in _PROFILED_PARSERS}
    )

    def add(self, clean_cells: Cells, locate_row: Callable[[int], str]) -> None:
        cells = replace_with_null(clean_cells, MISSING_UNLESS_TEXT)
        rows = pc.indices_nonzero(cells.is_valid())
        values = cells.drop_null()

        def example_at(start: int, index: int) -> ExampleCell:
            position = start + index
            return ExampleCell(locate_row(rows[position].as_py()), values[position].as_py())

        for start, stop in ((0, _PROBE_SIZE), (_PROBE_SIZE, len(values))):
            if start < len(values):
                self._add_values(values[start:stop], partial(example_at, start))

    def merge(self, later: "TextProfile") -> None:
        """Adds the next stretch of the same file."""
        if self.value_count == 0:
            self.has_time_zone = later.has_time_zone
        self.value_count += later.value_count
        self.looks_like_codes |= later.looks_like_codes
        self.has_numbers_or_dates |= later.has_numbers_or_dates
        self.shapes = NumberShapes.of_all([self.shapes, later.shapes])
        self.ambiguous_cells = later.ambiguous_cells | self.ambiguous_cells
        self.clocks = later.clocks | self.clocks
        self.flag_values |= later.flag_values
        for cell_format, dates in later.dates.items():
            self.dates.setdefault(cell_format, DateProfile()).merge(dates)
        for cell_format, failures in self.failures.items():
            if count := later.failure_count(cell_format):
                self._add_failures(cell_format, count)
                failures.first = failures.first or later.failures[cell_format].first

    def still_tries(self) -> set[str]:
        """Returns the formats whose failures it goes on counting."""
        possible = {name for name, failures in self.failures.items() if not failures.ruled_out}
        return possible - _RULED_OUT_BY_ONE_FAILURE

    def failure_count(self, cell_format: str) -> int:
        """Returns how many cells the format cannot parse. If it is ruled out, all cells count."""
        failures = self.failures[cell_format]
        return self.value_count if failures.ruled_out else failures.count

    def has_mixed_formats(self) -> bool:
        """Says whether it has numbers or dates, and yet no format of those fits every cell."""
        return self.has_numbers_or_dates and all(map(self.failure_count, _NUMBER_AND_DATE_FORMATS))

    def ambiguous_clock(self) -> ExampleCell | None:
        """Returns a cell like 59:30, if other cells suggest that it has minutes and seconds."""
        if "stopwatch" in self.clocks:
            return self.clocks.get("two parts")
        if "three parts" in self.clocks:
            return self.clocks.get("over a day")
        return None

    def _add_values(self, values: Cells, example_at: Callable[[int], ExampleCell]) -> None:
        if self.value_count == 0:
            self.has_time_zone = has_time_zone(values)
        self.value_count += len(values)
        parsed = self._try_formats(values, example_at)
        self._find_ambiguous_cells(parsed, example_at)
        for cell_format, result in parsed.items():
            if result.null_count == len(result):
                continue
            self.has_numbers_or_dates |= cell_format in _NUMBER_AND_DATE_FORMATS
            if pa.types.is_timestamp(result.type):
                self.dates.setdefault(cell_format, DateProfile()).add(result)
            elif cell_format == "flag":
                self.flag_values.update(pc.unique(result.drop_null()).to_pylist())
            elif cell_format == "duration":
                self._find_clocks(values, example_at)
        numbers = parsed.get(".", parsed.get("integer"))
        if numbers is not None:
            self.shapes.add(values, numbers)
        if not self.looks_like_codes and not self.failures["."].ruled_out:
            digits = values.filter(pc.ascii_is_decimal(values))  # quicker than the pattern
            self.looks_like_codes = any_match(digits, _CODE_PATTERN)

    def _try_formats(
        self, values: Cells, example_at: Callable[[int], ExampleCell]
    ) -> dict[str, Cells]:
        """Records the failures of each format that is still possible, and returns its results."""
        parsed: dict[str, Cells] = {}
        for cell_format, failures in self.failures.items():
            if failures.ruled_out:
                continue
            all_integers = "integer" in parsed and parsed["integer"].null_count == 0
            if all_integers and cell_format in FORMATS_BY_SETTING["decimal"]:
                continue  # Integers fit either decimal mark.
            result = PARSERS[cell_format](values)
            parsed[cell_format] = result
            if result.null_count == 0:
                continue
            self._add_failures(cell_format, result.null_count)
            if failures.first is None:
                failures.first = example_at(pc.index(result.is_null(), True).as_py())
        return parsed

    def _add_failures(self, cell_format: str, count: int) -> None:
        failures = self.failures[cell_format]
        failures.count += count
        mostly_fails = failures.count > self.MAX_FAILING_SHARE * self.value_count
        failures.ruled_out |= mostly_fails and self.value_count >= _PROBE_SIZE
        failures.ruled_out |= cell_format in _RULED_OUT_BY_ONE_FAILURE

    def _find_clocks(self, values: Cells, example_at: Callable[[int], ExampleCell]) -> None:
        for name in _CLOCK_PATTERNS.keys() - self.clocks.keys():
            index = pc.index(pc.match_substring_regex(values, _CLOCK_PATTERNS[name]), True).as_py()
            if index >= 0:
                self.clocks[name] = example_at(index)

    def _find_ambiguous_cells(
        self, parsed: dict[str, Cells], example_at: Callable[[int], ExampleCell]
    ) -> None:
        for setting, (first, second) in FORMATS_BY_SETTING.items():
            if setting in self.ambiguous_cells or first not in parsed or second not in parsed:
                continue
            index = pc.index(pc.not_equal(parsed[first], parsed[second]), True).as_py()
            if index >= 0:
                self.ambiguous_cells[setting] = example_at(index)


class ThoroughTextProfile(TextProfile):
    """Counts the failures exactly, however badly the first cells fit a format."""

    MAX_FAILING_SHARE = 1.0
