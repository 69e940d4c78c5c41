"""What cells mean: missing values, numbers, flags and labels, whole columns at a time."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Cells: TypeAlias = pa.Array | pa.ChunkedArray

#: Missing in any column.
MISSING = (
    *("", "NULL", "Null", "null", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NaT", "<NA>", "\\N"),
    "__HIVE_DEFAULT_PARTITION__",
)
#: Missing among numbers, flags and dates. Among text they may be Namibia, or an answer.
MISSING_UNLESS_TEXT = ("NA", "na", "n.a.", "None", "none", "nil", "-", "--", "\u2014", "?", ".")

TICKS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}  # in a second
BOOLEANS = {"true": 1.0, "false": 0.0}
FLAGS = BOOLEANS | {"yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0, "t": 1.0, "f": 0.0}
FLAGS |= {"on": 1.0, "off": 0.0, "1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}


def nullify(cells: Cells, spellings: Sequence[str]) -> Cells:
    missing = pc.is_in(cells, pa.array(spellings, pa.string()))
    if not pc.any(missing).as_py():
        return cells
    return pc.if_else(missing, pa.scalar(None, cells.type), cells)


def tidy(cells: Cells, missing: Sequence[str] = ()) -> Cells:
    """Text without padding, and null where it is missing."""
    cells = pc.utf8_trim_whitespace(pc.ascii_rtrim(cells, "\0"))  # fixed-width exports leave NULs
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = pc.utf8_normalize(cells, "NFC")
    return nullify(cells, (*MISSING, *missing))


def parse_numbers(cells: Cells, decimal: str = ".") -> Cells:
    """Tidy text as float64; null where it is no number."""
    if decimal == ".":
        try:
            return cells.cast(pa.float64())
        except pa.ArrowInvalid:
            pass
    mark, group = (r"\.", r"[, ']") if decimal == "." else (",", r"[. ']")
    cells = pc.utf8_lower(pc.utf8_normalize(cells, "NFKC"))
    cells = pc.replace_substring_regex(pc.replace_substring(cells, "\u2212", "-"), " ?[$€£] ?", "")
    # Accountants write -5 as (5), and some of their systems as 5-.
    cells = pc.replace_substring_regex(cells, r"^\((.+)\)$|^(.+)-$", r"-\1\2")
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    number = rf"^[-+]?(({whole}({mark}\d*)?|{mark}\d+)(e[-+]?\d+)?( ?%)?|inf|infinity)$"
    cells = pc.if_else(pc.match_substring_regex(cells, number), cells, pa.scalar(None, pa.string()))
    bare = pc.replace_substring(pc.replace_substring_regex(cells, f"{group}|%", ""), ",", ".")
    values = bare.cast(pa.float64())
    return pc.if_else(pc.ends_with(cells, "%"), pc.divide(values, 100.0), values)


def look_up(cells: Cells, label_map: dict[str, float]) -> Cells:
    """The meaning of each text, whatever its case; null where it has none."""
    positions = pc.index_in(pc.utf8_lower(cells), pa.array(list(label_map), pa.string()))
    return pa.array(list(label_map.values()), pa.float64()).take(positions)


def as_numbers(cells: Cells) -> np.ndarray:
    """Floats with NaN for missing. Dates are seconds since 1970, in UTC."""
    if pa.types.is_timestamp(cells.type):
        return as_numbers(cells.cast(pa.int64())) / TICKS[cells.type.unit]
    if pa.types.is_string(cells.type):
        cells = nullify(cells, MISSING_UNLESS_TEXT)
        cells = pc.coalesce(parse_numbers(cells), look_up(cells, FLAGS))
    elif not pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64(), safe=False)
    return cells.to_numpy(zero_copy_only=False)


def as_labels(cells: Cells) -> Cells:
    """Text in which 42 and 42.0 are the same; null where missing."""
    if pa.types.is_floating(cells.type):
        wide = cells.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(wide), wide), pc.less(pc.abs(wide), 2.0**63))
        integers = pc.if_else(whole, wide, 0.0).cast(pa.int64(), safe=False)
        return tidy(pc.if_else(whole, integers.cast(pa.string()), cells.cast(pa.string())))
    return cells.cast(pa.string())


def as_ids(cells: Cells, missing: Sequence[str] = ()) -> Cells:
    """Canonical ids: 42, 42.0 and "42" are one, but "007" is not 7."""
    text = tidy(as_labels(cells), missing)
    return pc.replace_substring_regex(text, r"^(-?\d+)(?:\.00?|,0)$", r"\1")


def by_label(cells: Cells, convert: Callable[[Cells], Cells]) -> Cells:
    """Convert each distinct label once, rather than every cell."""
    whole = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    encoded = pc.dictionary_encode(whole, null_encoding="encode")
    return convert(as_labels(encoded.dictionary)).take(encoded.indices)
