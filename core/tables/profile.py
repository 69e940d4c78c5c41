"""Which readings fit the text of one column of one file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from .cells import BOOLEANS, FLAGS, MISSING_UNLESS_TEXT, Cells, look_up, nullify, parse_numbers
from .dates import has_zone, parse_dates

_GLANCE = 256  # cells that rule out most readings before the rest are looked at


def _parse_integers(cells: Cells) -> Cells:
    plain = pc.match_substring_regex(cells, r"^-?\d{1,19}$")
    try:
        return pc.if_else(plain, cells, pa.scalar(None, pa.string())).cast(pa.int64())
    except pa.ArrowInvalid:
        return pa.nulls(len(cells), pa.int64())


#: Each turns tidy text into values, with null for the cells that do not fit.
READINGS: dict[str, Callable[[Cells], Cells]] = {
    "integer": _parse_integers,
    ".": lambda cells: parse_numbers(cells, "."),
    ",": lambda cells: parse_numbers(cells, ","),
    "boolean": lambda cells: look_up(cells, BOOLEANS).cast(pa.bool_()),
    "flag": lambda cells: look_up(cells, FLAGS),
    "dmy": lambda cells: parse_dates(cells, "dmy"),
    "mdy": lambda cells: parse_dates(cells, "mdy"),
}
#: Rival readings, by the setting that chooses between them.
PAIRS = {"decimal": (".", ","), "date_order": ("dmy", "mdy")}


class Cell(NamedTuple):
    place: str
    value: str

    def describe(self, column: str) -> str:
        return f"{self.place}, column {column!r}: {self.value!r:.80}"


@dataclass
class Fit:
    misfits: int = 0
    first_misfit: Cell | None = None
    ruled_out: bool = False


@dataclass
class TextProfile:
    filled: int = 0
    looks_like_codes: bool = False  # leading zeros, or more digits than a number holds
    has_trailing_zeros: bool = False  # among the first cells
    zoned: bool = False
    #: For a pair of readings, the first cell that fits both with different values.
    ambiguous: dict[tuple[str, str], Cell] = field(default_factory=dict)
    fits: dict[str, Fit] = field(default_factory=lambda: {name: Fit() for name in READINGS})

    def add(self, tidy_cells: Cells, place: Callable[[int], str]) -> None:
        cells = nullify(tidy_cells, MISSING_UNLESS_TEXT)
        rows = pc.indices_nonzero(cells.is_valid())
        cells = cells.drop_null()
        for start, stop in ((0, _GLANCE), (_GLANCE, len(cells))):
            if start < len(cells):
                self._add_filled(cells[start:stop], lambda i, n=start: place(rows[n + i].as_py()))

    def _add_filled(self, cells: Cells, place: Callable[[int], str]) -> None:
        def cell(position: int) -> Cell:
            return Cell(place(position), cells[position].as_py())

        if not self.filled:
            self.zoned = has_zone(cells)
            self.has_trailing_zeros = pc.any(
                pc.match_substring_regex(cells, r"\.0*[1-9]\d*0$")
            ).as_py()
        self.filled += len(cells)
        parsed: dict[str, Cells] = {}
        for name, fit in self.fits.items():
            all_integers = "integer" in parsed and not parsed["integer"].null_count
            if fit.ruled_out or (all_integers and name in PAIRS["decimal"]):
                continue
            values = parsed[name] = READINGS[name](cells)
            if values.null_count:
                fit.misfits += values.null_count
                fit.first_misfit = fit.first_misfit or cell(
                    pc.index(values.is_null(), True).as_py()
                )
                hopeless = self.filled >= _GLANCE and fit.misfits > self.filled / 2
                fit.ruled_out = hopeless or name in ("integer", "boolean")
        for one, other in PAIRS.values():
            if one in parsed and other in parsed and (one, other) not in self.ambiguous:
                position = pc.index(pc.not_equal(parsed[one], parsed[other]), True).as_py()
                if position >= 0:
                    self.ambiguous[one, other] = cell(position)
        if not self.looks_like_codes and not self.fits["."].ruled_out:
            coded = pc.match_substring_regex(cells, r"^(0\d+|\d{20,})$")
            self.looks_like_codes = pc.any(coded).as_py()

    def misfits(self, reading: str) -> int:
        fit = self.fits[reading]
        return self.filled if fit.ruled_out else fit.misfits
