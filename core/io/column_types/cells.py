"""Converts whole columns of cells to numbers, flags, labels and ids."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..users.ids import canonical_ids, needs_spelling, spell
from .durations import parse_durations
from .periods import parse_periods
from .placeholder_dates import POSSIBLY_REAL_NAMES, drop_placeholders

Cells: TypeAlias = pa.Array | pa.ChunkedArray

#: These spellings mean a missing value in any column.
MISSING = (
    *("", "NULL", "Null", "null", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NaT", "<NA>", "\\N"),
    "__HIVE_DEFAULT_PARTITION__",
)
#: These mean a missing number, flag or date. In text, "NA" may be Namibia and "None" an answer.
MISSING_UNLESS_TEXT = ("NA", "na", "n.a.", "None", "none", "nil", "-", "--", "\u2014", "?", ".")

TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
BOOLEANS = {"true": 1.0, "false": 0.0}
#: A flag is any of these ways to write yes or no.
FLAGS = BOOLEANS | {"yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0, "t": 1.0, "f": 0.0}
FLAGS |= {"on": 1.0, "off": 0.0, "1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}


def null_where(mask: Cells, cells: Cells) -> Cells:
    return pc.if_else(mask, pa.scalar(None, cells.type), cells) if pc.any(mask).as_py() else cells


def replace_with_null(cells: Cells, spellings: Sequence[str]) -> Cells:
    return null_where(pc.is_in(cells, pa.array(spellings, pa.string())), cells)


def keep_matching(cells: Cells, pattern: str) -> Cells:
    """Returns the text with null wherever it does not match the regular expression."""
    return pc.if_else(pc.match_substring_regex(cells, pattern), cells, pa.scalar(None, pa.string()))


def any_match(cells: Cells, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def clean_text(cells: Cells, missing: Sequence[str] = ()) -> Cells:
    """Strips padding, normalises Unicode, and turns `MISSING` and `missing` into null."""
    cells = pc.ascii_rtrim(cells, "\0")  # Fixed-width exports pad with NUL.
    cells = pc.utf8_trim_whitespace(cells)
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = pc.utf8_normalize(cells, "NFC")
    return replace_with_null(cells, (*MISSING, *missing))


def parse_numbers(cells: Cells, decimal: str = ".") -> Cells:
    """Parses clean text as float64, with null for each cell that is not a number."""
    if decimal == ".":
        try:
            return cells.cast(pa.float64())
        except pa.ArrowInvalid:
            pass
    return by_label(cells, lambda labels: _parse_formatted_numbers(labels, decimal))


def _parse_formatted_numbers(cells: Cells, decimal: str) -> Cells:
    """Parses numbers that may have thousands separators, a currency sign or a percent sign."""
    if decimal == ".":
        decimal_mark = r"\."
        thousands_separator = r"[, ']"
    else:
        decimal_mark = ","
        thousands_separator = r"[. ']"
    cells = pc.utf8_lower(pc.utf8_normalize(cells, "NFKC"))
    cells = pc.replace_substring(cells, "\u2212", "-")
    cells = pc.replace_substring_regex(cells, " ?[$€£] ?", "")
    # Accountants write -5 as (5), and some of their systems write it as 5-.
    cells = pc.replace_substring_regex(cells, r"^\((.+)\)$|^(.+)-$", r"-\1\2")

    integer_part = rf"(\d+|[1-9]\d{{0,2}}({thousands_separator}\d{{3}})+)"
    mantissa = rf"({integer_part}({decimal_mark}\d*)?|{decimal_mark}\d+)"
    cells = keep_matching(cells, rf"^[-+]?({mantissa}(e[-+]?\d+)?( ?%)?|inf|infinity)$")

    plain = pc.replace_substring_regex(cells, f"{thousands_separator}|%", "")
    values = pc.replace_substring(plain, ",", ".").cast(pa.float64())
    return pc.if_else(pc.ends_with(cells, "%"), pc.divide(values, 100.0), values)


def look_up(cells: Cells, label_map: dict[str, float]) -> Cells:
    """Maps each text to its value in `label_map`, whatever its case, or else to null."""
    positions = pc.index_in(pc.utf8_lower(cells), pa.array(list(label_map), pa.string()))
    return pa.array(list(label_map.values()), pa.float64()).take(positions)


def as_numbers(cells: Cells) -> np.ndarray:
    """Returns floats, with NaN for missing values. Dates become seconds since 1970, in UTC.

    So do periods such as 2024-01, and durations become seconds.
    """
    if pa.types.is_timestamp(cells.type) or pa.types.is_duration(cells.type):
        return as_numbers(cells.cast(pa.int64())) / TICKS_PER_SECOND[cells.type.unit]
    if pa.types.is_string(cells.type):
        cells = by_label(cells, _parse_quantities)
    elif not pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64(), safe=False)
    return cells.to_numpy(zero_copy_only=False)


def _parse_quantities(labels: Cells) -> Cells:
    labels = replace_with_null(labels, MISSING_UNLESS_TEXT)
    numbers = pc.coalesce(parse_numbers(labels), look_up(labels, FLAGS))
    if numbers.null_count == labels.null_count:
        return numbers
    starts = drop_placeholders(parse_periods(labels), POSSIBLY_REAL_NAMES)
    return pc.coalesce(numbers, parse_durations(labels), pa.array(as_numbers(starts)))


def as_sortable(times: Cells) -> np.ndarray:
    """Returns a time column in a form that can be compared, without rounding large integers."""
    return as_numbers(times) if times.type == pa.string() else times.to_numpy()


def as_labels(cells: Cells) -> Cells:
    """Returns the cells as text, with null for missing values. Both 42 and 42.0 become "42"."""
    if needs_spelling(cells.type):
        return spell(cells)
    if not pa.types.is_floating(cells.type):
        return cells.cast(pa.string())
    floats = cells.cast(pa.float64())
    is_integer = pc.and_(pc.equal(pc.floor(floats), floats), pc.less(pc.abs(floats), 2.0**63))
    integers = pc.if_else(is_integer, floats, 0.0).cast(pa.int64(), safe=False)
    return clean_text(pc.if_else(is_integer, integers.cast(pa.string()), cells.cast(pa.string())))


def as_ids(cells: Cells, missing: Sequence[str] = ()) -> Cells:
    """Returns canonical ids as text: 42, 42.0 and "42" are one id, but "007" is not 7."""
    return canonical_ids(clean_text(as_labels(cells), missing))


def by_label(cells: Cells, convert: Callable[[Cells], Cells]) -> Cells:
    """Applies `convert` once to each distinct label, and returns the result for every cell."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    encoded = pc.dictionary_encode(cells, null_encoding="encode")
    return convert(as_labels(encoded.dictionary)).take(encoded.indices)
