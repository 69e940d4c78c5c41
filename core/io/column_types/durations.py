"""Parses durations and times of day as seconds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

#: Years and months are as long as PostgreSQL takes them to be.
SECONDS_IN_UNIT = {
    "years": 365.25 * 86_400,
    "months": 30 * 86_400,
    "weeks": 7 * 86_400,
    "days": 86_400,
    "hours": 3600,
    "minutes": 60,
    "seconds": 1,
    "milliseconds": 1e-3,
    "microseconds": 1e-6,
    "nanoseconds": 1e-9,
}
_SYMBOLS = {"weeks": "w", "days": "d", "hours": "h", "minutes": "m(?:in)?", "seconds": "s"}
_SYMBOLS |= {"milliseconds": "ms", "microseconds": "[uµμ]s", "nanoseconds": "ns"}
_WORDS = {"years": "year|yr", "months": "mon|month", "weeks": "week", "days": "day"}
_WORDS |= {"hours": "hour|hr", "minutes": "minute|min", "seconds": "second|sec"}
_NUMBER = r"[-+]?\d+(?:\.\d+)?"
_SIGN = r"(?P<sign>[-+])?"
_MINUTES_AND_SECONDS = r":(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?"


def _amounts(suffixes: dict[str, str], after: str = "") -> str:
    """Returns a pattern with an optional number for each unit, followed by the unit's suffix."""
    return "".join(
        f"(?:(?P<{unit}>{_NUMBER}){suffix}{after})?" for unit, suffix in suffixes.items()
    )


def _worded_amounts(*units: str) -> str:
    return _amounts({unit: f" ?(?i:(?:{_WORDS[unit]})s?)" for unit in units}, after=",? ?")


_PATTERNS = (
    # 1:23.4, from a stopwatch
    rf"{_SIGN}(?P<minutes>\d+):(?P<seconds>[0-5]\d\.\d+)",
    # 09:30 and 36:05:10, and with days as .NET and standard SQL write them
    rf"{_SIGN}(?:(?P<days>\d+)[. ])?(?P<hours>\d+){_MINUTES_AND_SECONDS}",
    # 2:30 PM
    rf"(?P<hours>0?[1-9]|1[0-2])(?:{_MINUTES_AND_SECONDS})? ?(?P<half_day>[AaPp])\.?[Mm]\.?",
    # 09:30:00+02, whose time is taken as the local clock shows it
    rf"(?P<hours>\d\d){_MINUTES_AND_SECONDS}(?:Z|[-+]\d\d(?::?\d\d)?)",
    # ISO 8601's P1DT2H30M
    f"{_SIGN}P{_amounts({'years': 'Y', 'months': 'M', 'weeks': 'W', 'days': 'D'})}"
    f"(?:T{_amounts({'hours': 'H', 'minutes': 'M', 'seconds': 'S'})})?",
    # 1h30m and 250 ms
    _SIGN + _amounts({unit: f" ?{symbol}" for unit, symbol in _SYMBOLS.items()}, after=" ?"),
    # -1 days +02:30:00, as pandas, Python and PostgreSQL write it
    _worded_amounts("years", "months", "weeks", "days")
    + rf"(?P<clock_sign>[-+])?(?P<hours>\d+){_MINUTES_AND_SECONDS}",
    # 3 days 2 hours, and PostgreSQL's @ 3 days ago
    f"(?:@ )?{_worded_amounts(*_WORDS)}(?P<sign>ago)?",
)
# This rules out most other text before the slower patterns are tried.
_MAY_BE_DURATION = r"^(?:@ )?[-+]?(?:PT?-?\d|\d[\d. ]*[:a-zA-Zµμ])"


def parse_durations(labels: pa.Array) -> pa.Array:
    """Returns each duration in seconds, and null for any other text.

    A time of day is the time since midnight.
    """
    seconds = np.full(len(labels), np.nan)
    unparsed = pc.indices_nonzero(pc.match_substring_regex(labels, _MAY_BE_DURATION)).to_numpy()
    for pattern in _PATTERNS:
        if not len(unparsed):
            break
        parts = pc.extract_regex(labels.take(unparsed), f"^(?:{pattern})$")
        is_match = parts.is_valid().to_numpy(zero_copy_only=False)
        if is_match.any():
            seconds[unparsed[is_match]] = _total_seconds(parts.filter(is_match))
            unparsed = unparsed[~is_match]
    return pa.array(seconds, from_pandas=True)


def _total_seconds(parts: pa.StructArray) -> np.ndarray:
    """Adds up the amounts that one of the patterns has captured."""
    names = {field.name for field in parts.type}

    def is_any_of(name: str, *texts: str) -> np.ndarray:
        if name not in names:
            return np.zeros(len(parts), bool)
        return pc.is_in(parts.field(name), pa.array(texts)).to_numpy(zero_copy_only=False)

    total = np.zeros(len(parts))
    for unit, unit_seconds in SECONDS_IN_UNIT.items():
        if unit not in names:
            continue
        text = parts.field(unit)
        amounts = pc.if_else(pc.equal(text, ""), "0", text).cast(pa.float64()).to_numpy()
        if unit == "hours" and "half_day" in names:
            amounts = amounts % 12 + 12 * is_any_of("half_day", "P", "p")
        if unit in ("hours", "minutes", "seconds"):
            amounts = np.where(is_any_of("clock_sign", "-"), -amounts, amounts)
        total += amounts * unit_seconds
    return np.where(is_any_of("sign", "-", "ago"), -total, total)
