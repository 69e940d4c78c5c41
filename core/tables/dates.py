"""Dates and times as people write them."""

from itertools import product

import pyarrow as pa
import pyarrow.compute as pc

from .cells import Cells

_ISO = r"^\d{4}[-/.]\d\d?[-/.]\d\d?([T ]|$)"
_OTHER = (
    r"^(\d\d?[-/]\d\d?[-/](\d\d|\d{4})|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ](\d\d|\d{4})|[A-Za-z]{3,9} \d\d?,? \d{4})(,? |T|$)"
)
_ZONE = r":\d\d(\.\d+)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)$"
_CLOCKS = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p")
_ZONED_CLOCKS = (" %H:%M:%S%z", " %H:%M:%S %z", " %H:%M:%S.%f%z", " %H:%M%z")
_WITH_MONTH_NAME = ("%d/%b/%Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d/%b/%y")
_DOTTED = ("%d.%m.%Y", "%d.%m.%y")  # nobody puts the month first with dots
_BY_ORDER = {"dmy": ("%d/%m/%Y", "%d/%m/%y"), "mdy": ("%m/%d/%Y", "%m/%d/%y")}


def has_zone(cells: Cells) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, _ZONE)).as_py())


def parse_dates(cells: Cells, order: str) -> Cells:
    """Tidy text as microseconds in UTC; null where it is no date in that order of day and month."""
    for zone in (None, "UTC"):
        try:
            cells[:1].cast(pa.timestamp("us", zone))  # failing on all of them is slow
            return cells.cast(pa.timestamp("us", zone)).cast(pa.timestamp("us"))
        except pa.ArrowInvalid:
            pass
    distinct = pc.unique(cells)
    plausible = distinct.filter(pc.match_substring_regex(distinct, f"{_ISO}|{_OTHER}"))
    if not len(plausible):
        return pa.nulls(len(cells), pa.timestamp("us"))
    return _parse_plausible(plausible, order).take(pc.index_in(cells, plausible))


def _parse_plausible(cells: pa.Array, order: str) -> pa.Array:
    import pandas as pd

    text = pd.Series(cells.to_pylist(), dtype="string").str.replace(r" ?UTC$", "Z", regex=True)
    moments = pd.Series(pd.NaT, index=text.index, dtype="datetime64[us]")

    def attempt(written: "pd.Series", schema: str) -> None:
        parsed = pd.to_datetime(written, format=schema, errors="coerce", utc=True).dropna()
        moments.loc[parsed.index] = parsed.dt.tz_localize(None).dt.floor("us")

    iso = text.str.contains(r"^\d{4}")
    attempt(text[iso], "ISO8601")
    text = text.str.replace(r"^(\w+)-(\w+)-", r"\1/\2/", regex=True).str.replace(",", "")
    text = text.str.replace(r"(?<=\d)T(?=\d)", " ", regex=True)
    days = (*_BY_ORDER[order], *_DOTTED, *_WITH_MONTH_NAME, "%Y/%m/%d")
    # A layout that fits none of a spread-out sample is not worth a pass over all. A rare one
    # gets its turn in a later round, once the common ones are out of the way.
    left, left_before = text[moments.isna()], len(text) + 1
    while 0 < len(left) < left_before:
        left_before = len(left)
        for day, clock in product(days, (*_CLOCKS, *_ZONED_CLOCKS)):
            sample = left.iloc[:: max(len(left) // 50, 1)]
            if (
                len(left)
                and pd.to_datetime(sample, format=day + clock, errors="coerce", utc=True)
                .notna()
                .any()
            ):
                attempt(left, day + clock)
                left = text[moments.isna()]
    return pa.array(moments, pa.timestamp("us"))
