"""Parses dates and times in the formats that people commonly write."""

from datetime import datetime
from itertools import product
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from .cells import Cells, any_match

if TYPE_CHECKING:
    import pandas as pd

_YEAR_FIRST_PATTERN = r"^\d{4}[-/.]\d\d?[-/.]\d\d?([T ]|$)"
_YEAR_LAST_PATTERN = (
    r"^(\d\d?[-/]\d\d?[-/](\d\d|\d{4})|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ](\d\d|\d{4})|[A-Za-z]{3,9} \d\d?,? \d{4})(,? |T|$)"
)
_MAY_BE_DATE = r"\d.{4,}\d|(?i:infinity)"
_TIME_ZONE_PATTERN = r":\d\d(\.\d+)? ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$"

_DATE_FORMATS_BY_ORDER = {"dmy": ("%d/%m/%Y", "%d/%m/%y"), "mdy": ("%m/%d/%Y", "%m/%d/%y")}
_UNAMBIGUOUS_DATE_FORMATS = (
    *("%d.%m.%Y", "%d.%m.%y"),  # Nobody puts the month first with dots.
    *("%d/%b/%Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d/%b/%y"),
    "%Y/%m/%d",
)
_TIME_FORMATS = (
    *("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p"),
    *(" %H:%M:%S%z", " %H:%M:%S %z", " %H:%M:%S.%f%z", " %H:%M%z"),
)
_SAMPLE_SIZE = 50

#: These replacements turn other programs' forms into those above.
_REWRITES = (
    (r"^(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +", ""),
    (r" GMT$", " UTC"),
    # These are ISO 8601's basic form, and compact dates with other times of day.
    (r"^(\d{4})(\d\d)(\d\d)[T _](\d\d)(\d\d)(\d\d)", r"\1-\2-\3T\4:\5:\6"),
    (r"^(\d{4})(\d\d)(\d\d)[T ](\d\d)(\d\d)", r"\1-\2-\3T\4:\5"),
    (r"^(\d{4})(\d\d)(\d\d)[T -]+(\d\d?:\d\d)", r"\1-\2-\3 \4"),
    (r"^(\d\d)([A-Za-z]{3})(\d{4})(?:[: ]|$)", r"\1 \2 \3 "),  # SAS and Stata
    (r"^(\d\d)/([A-Za-z]{3})/(\d{4})(?:[: ]|$)", r"\1 \2 \3 "),  # web servers' logs
    (r"^([A-Za-z]{3}) +(\d\d?) (\d\d:\d\d:\d\d)(?: UTC)? (\d{4})$", r"\1 \2 \4 \3"),  # C's ctime
    (r"( \d\d)\.(\d\d)\.(\d\d)(?:\.\d+)?( [AP]M)$", r"\1:\2:\3\4"),  # Oracle
    (r"(:\d\d\.\d{6})\d+", r"\1"),  # In nanoseconds, years after 2262 would not fit.
    (r" $", ""),
)
# No calendar has these placeholders, so they are read as the first and the last date.
_BEFORE_ALL_DATES = (
    r"(?i)^-infinity$|^(0000[-/.]00[-/.]00|00[-/.]00[-/.](00|0000))([T ]|$)"
    r"|^(-\d{4,9}|000[01])-01-01|^\d{4}-\d\d-\d\d.* BC$"
)
_AFTER_ALL_DATES = (
    r"(?i)^\+?infinity$|^(9999[-/.]99[-/.]99|99[-/.]99[-/.]9999|\+?\d{5,9}-12-31|\+?10000-01-01"
    r"|9999-12-31)([T ]|$)"
)


def has_time_zone(cells: Cells) -> bool:
    return any_match(cells, _TIME_ZONE_PATTERN)


def parse_dates(cells: Cells, order: str) -> Cells:
    """Parses clean text as microsecond timestamps in UTC, with null for cells that are not dates.

    `order` is "dmy" or "mdy", and says whether 03/04/2025 has the day or the month first.
    """
    for time_zone in (None, "UTC"):
        timestamp_type = pa.timestamp("us", time_zone)
        try:
            cells[:1].cast(timestamp_type)  # A cast that fails on every cell is slow.
            return cells.cast(timestamp_type).cast(pa.timestamp("us"))
        except pa.ArrowInvalid:
            pass
    distinct = pc.unique(cells)
    candidates = distinct.filter(pc.match_substring_regex(distinct, _MAY_BE_DATE))
    if not len(candidates):
        return pa.nulls(len(cells), pa.timestamp("us"))
    return _parse_distinct(candidates, order).take(pc.index_in(cells, candidates))


def _parse_distinct(text: pa.Array, order: str) -> pa.Array:
    for pattern, replacement in _REWRITES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    timestamps = pa.nulls(len(text), pa.timestamp("us"))
    for pattern, date in ((_BEFORE_ALL_DATES, datetime.min), (_AFTER_ALL_DATES, datetime.max)):
        timestamps = pc.if_else(pc.match_substring_regex(text, pattern), date, timestamps)
    is_date_like = pc.match_substring_regex(text, f"{_YEAR_FIRST_PATTERN}|{_YEAR_LAST_PATTERN}")
    is_unparsed = pc.and_(is_date_like, timestamps.is_null())
    if not pc.any(is_unparsed).as_py():
        return timestamps
    parsed = _parse_with_pandas(text.filter(is_unparsed), order)
    return pc.replace_with_mask(timestamps, is_unparsed, parsed)


def _parse_with_pandas(cells: pa.Array, order: str) -> pa.Array:
    """Tries ISO 8601, and then each known format on the cells that are still unparsed."""
    import pandas as pd

    text = pd.Series(cells.to_pylist(), dtype="string").str.replace(r" ?UTC$", "Z", regex=True)
    timestamps = pd.Series(pd.NaT, index=text.index, dtype="datetime64[us]")

    def parse(subset: "pd.Series", datetime_format: str) -> "pd.Series":
        return pd.to_datetime(subset, format=datetime_format, errors="coerce", utc=True).dropna()

    def fill_in(parsed: "pd.Series") -> None:
        timestamps.loc[parsed.index] = parsed.dt.tz_localize(None).dt.floor("us")

    starts_with_year = text.str.contains(r"^\d{4}")
    fill_in(parse(text[starts_with_year], "ISO8601"))

    text = _normalize_separators(text)
    date_formats = (*_DATE_FORMATS_BY_ORDER[order], *_UNAMBIGUOUS_DATE_FORMATS)
    unparsed = text[timestamps.isna()]
    # A format that fits none of an evenly spaced sample is not worth a pass over all cells. A
    # rare format is tried in a later round, once the cells in common formats are parsed.
    while len(unparsed):
        count_before = len(unparsed)
        for date_format, time_format in product(date_formats, _TIME_FORMATS):
            sample = unparsed.iloc[:: max(len(unparsed) // _SAMPLE_SIZE, 1)]
            if len(sample) and len(parse(sample, date_format + time_format)):
                fill_in(parse(unparsed, date_format + time_format))
                unparsed = text[timestamps.isna()]
        if len(unparsed) == count_before:
            break
    return pa.array(timestamps, pa.timestamp("us"))


def _normalize_separators(text: "pd.Series") -> "pd.Series":
    """Rewrites 24-03-2025T09:30 as 24/03/2025 09:30, and drops commas."""
    text = text.str.replace(r"^(\w+)-(\w+)-", r"\1/\2/", regex=True)
    text = text.str.replace(",", "")
    return text.str.replace(r"(?<=\d)T(?=\d)", " ", regex=True)
