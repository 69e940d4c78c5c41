"""Parses months, quarters and weeks, such as 2024-01, 2024Q1 and 2024-W05."""

import re
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_MONTH_BY_NAME = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES, start=1)
    for spelling in (name, name[:3], name[:4])
}
# With any four digits for a year, many product codes would be months.
_YEAR = r"(?P<year>(?:1[6-9]|2[01])\d\d|0001|9999)"
_SHORT_YEAR = r"(?P<short_year>\d\d)"
_NAME = r"(?P<name>[a-z]{3,9})\.?"
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        rf"{_YEAR}(?:[-/]|[- ]?m)(?P<month>\d\d?)",
        rf"(?P<month>\d\d?)[-/]{_YEAR}",
        rf"{_YEAR}[-/ ]?{_NAME}",
        rf"{_NAME},?[-/ ]?{_YEAR}",
        rf"{_NAME}(?:-| ?'){_SHORT_YEAR}",  # as Excel shows a month
        rf"{_YEAR}[-/ ]?q(?P<quarter>[1-4])",
        rf"q(?P<quarter>[1-4])[-/ ]?{_YEAR}",
        rf"q(?P<quarter>[1-4])(?:-| ?'){_SHORT_YEAR}",
        rf"(?P<quarter>[1-4])q ?{_YEAR}",
        rf"{_YEAR}[- ]?w(?P<week>\d\d?)(?:-?(?P<weekday>[1-7]))?",
        rf"w(?P<week>\d\d?)[-/ ]{_YEAR}",
        rf"{_YEAR}-(?P<month>\d\d)-(?P<day>\d\d)/\d{{4}}-\d\d-\d\d",  # as pandas writes a week
    )
]
# This rules out most other text before the slower patterns are tried.
_MAY_BE_PERIOD = (
    r"(?i)^(\d{4}[-/ ]?[a-z]{0,9}\.?\d{0,3}(-\d)?|[a-z]{1,9}\.?\d{0,2}[-/ ,']*\d{2,4}"
    r"|\d\d?[-/q] ?\d{4}|[-\d]{10}/[-\d]{10})$"
)


def parse_periods(labels: pa.Array) -> pa.Array:
    """Returns the start of each period as a timestamp, and null for any other text."""
    candidates = labels.filter(pc.match_substring_regex(labels, _MAY_BE_PERIOD))
    starts = [_parse_period(label.lower()) for label in candidates.to_pylist()]
    return pa.array(starts, pa.timestamp("us")).take(pc.index_in(labels, candidates))


def _parse_period(label: str) -> datetime | None:
    for pattern in _PATTERNS:
        match = pattern.fullmatch(label)
        if match:
            try:
                return _first_day(match.groupdict())
            except ValueError:  # There is no such month or week.
                return None
    return None


def _first_day(parts: dict[str, str]) -> datetime:
    if "short_year" in parts:
        year = datetime.strptime(parts["short_year"], "%y").year
    else:
        year = int(parts["year"])
    if "week" in parts:
        week = int(parts["week"])
        weekday = int(parts["weekday"] if parts.get("weekday") else 1)
        return datetime.fromisocalendar(year, week, weekday)
    if "quarter" in parts:
        month = 3 * int(parts["quarter"]) - 2
    elif "name" in parts:
        month = _MONTH_BY_NAME.get(parts["name"], 0)
    else:
        month = int(parts["month"])
    return datetime(year, month, int(parts.get("day", 1)))
