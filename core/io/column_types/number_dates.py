"""Recognises and parses dates that are written as numbers: 20230131 or 1675123200."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ...spec import Spec
from ..column_names import names_dates
from .cells import Cells, as_numbers
from .placeholder_dates import DateProfile, extremes_suffice, seconds_at

COMPACT = "compact"
_TICKS_PER_SECOND = {
    "epoch_seconds": 1.0,
    "epoch_milliseconds": 1e3,
    "epoch_microseconds": 1e6,
    "epoch_nanoseconds": 1e9,
}
#: These are cell formats, and the values of `data.time_format` that mean dates.
NUMBER_DATE_FORMATS = (COMPACT, *_TICKS_PER_SECOND)

# Numbers are recognised as dates only in these years. No epoch unit then looks like another.
_COMPACT_YEARS = ("1900", "2101")
_EPOCH_YEARS = ("1990", "2050")
# Few other numbers are valid compact dates, so a majority decides and the rest are mistakes.
# Any number is a valid epoch time, so nearly all must lie in those years.
_MIN_COMPACT_SHARE = 0.5
_MIN_EPOCH_SHARE = 0.95
#: A compact date may go on with the hour, the minute, the second and the millisecond.
_TIME_DIGITS = (0, 2, 4, 6, 9)
_NO_DATE = (0, -1, 99_999_999)
_IS_MONTH_AND_DAY = np.zeros((100, 100), bool)
_IS_MONTH_AND_DAY[1:13, 1:32] = True


_FIRST_DAY, _LAST_DAY = seconds_at("0001-01-01"), seconds_at("9999-12-31")


def parse_number_dates(numbers: Cells, cell_format: str) -> pa.Array:
    """Returns microsecond timestamps, with null for each number that is no date."""
    values = as_numbers(numbers).astype(np.float64, copy=False)
    if cell_format == COMPACT:
        return _as_timestamps(_compact_microseconds(values))
    return _as_timestamps(_epoch_microseconds(values, cell_format))


def date_of_number(number: float) -> float | None:
    """Returns the seconds since 1970 if one number is recognised as a date."""
    profile = NumberDateProfile()
    profile.add(pa.array([number]), None, lambda row: "")
    cell_format = recognise_format([profile], NUMBER_DATE_FORMATS, None)
    if cell_format is None:
        return None
    return float(as_numbers(parse_number_dates(pa.array([number]), cell_format))[0])


def _compact_microseconds(values: np.ndarray) -> np.ndarray:
    microseconds = np.where(np.isin(values, _NO_DATE), _FIRST_DAY * 1e6, np.nan)
    for digits in _TIME_DIGITS:
        rows = np.flatnonzero((values >= 1e7 * 10**digits) & (values < 1e8 * 10**digits))
        if digits != 6:  # Only a second may have a fraction.
            rows = rows[values[rows] % 1 == 0]
        date, clock = np.divmod(values[rows].astype(np.int64), 10**digits)
        clock = clock * 10 ** (9 - digits) + np.round(values[rows] % 1 * 1000).astype(np.int64)
        year, month, day = date // 10_000, date // 100 % 100, date % 100
        hour, minute, millisecond = clock // 10**7, clock // 10**5 % 100, clock % 10**5
        months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1)
        is_valid = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
        is_valid &= (hour < 24) & (minute < 60) & (millisecond <= 60_000)
        minutes = (days.astype(np.int64) * 24 + hour) * 60 + minute
        microseconds[rows[is_valid]] = (minutes * 60_000 + millisecond)[is_valid] * 1e3
    return microseconds


def _may_be_compact(times: np.ndarray) -> np.ndarray:
    """Returns the rows of those epoch times whose digits have a valid month and day."""
    lowest, highest = times.min(), times.max()
    has_date = np.zeros(len(times), bool)
    for digits in _TIME_DIGITS:
        if highest >= 1e7 * 10**digits and lowest < 1e8 * 10**digits:
            dates = times.astype(np.int64)
            dates //= 10**digits
            dates -= dates // 10_000 * 10_000  # NumPy divides many times faster than it takes `%`.
            has_date |= _IS_MONTH_AND_DAY.take(dates)
    return np.flatnonzero(has_date)


def _ambiguous_layouts(values: np.ndarray) -> set[str]:
    """Returns the layouts that all the numbers fit, of those that no number can prove."""
    if values.min() < 1e5 or values.max() >= 1e8 or (values % 1).any():
        return set()
    digits = np.unique(values).astype(np.int64)

    def is_between(numbers: np.ndarray, lowest: int, highest: int) -> bool:
        return bool(lowest <= numbers.min() and numbers.max() <= highest)

    fits = {
        "YYYYMM or YYYYWW": is_between(digits // 100, 1990, 2050)
        and is_between(digits % 100, 1, 53),
        "YYMMDD": digits.max() < 1e6
        and is_between(digits // 100 % 100, 1, 12)
        and is_between(digits % 100, 1, 31),
        "DDMMYYYY or MMDDYYYY": is_between(digits % 10_000, 1990, 2050)
        and is_between(digits // 10_000 % 100, 1, 31)
        and is_between(digits // 10**6, 1, 31),
    }
    return {layout for layout, is_fitting in fits.items() if is_fitting}


def _epoch_microseconds(values: np.ndarray, cell_format: str) -> np.ndarray:
    """A number that is plainly in another unit is read in that one, as exports do change units."""
    if unit := common_epoch_unit(values):
        return values * (1e6 / _TICKS_PER_SECOND[unit])
    ticks_per_second = np.full(len(values), _TICKS_PER_SECOND[cell_format])
    for ticks in _TICKS_PER_SECOND.values():
        ticks_per_second[_is_within(values, _EPOCH_YEARS, ticks)] = ticks
    return np.clip(values * (1e6 / ticks_per_second), _FIRST_DAY * 1e6, _LAST_DAY * 1e6)


def common_epoch_unit(values: np.ndarray) -> str | None:
    """Returns the unit in which every one of the numbers is a likely date, if there is one."""
    extremes = np.array([values.min(), values.max()] if len(values) else [np.nan])
    for unit, ticks in _TICKS_PER_SECOND.items():
        if _is_within(extremes, _EPOCH_YEARS, ticks).all():
            return unit
    return None


def _is_within(times: np.ndarray, years: tuple[str, str], ticks_per_second: float) -> np.ndarray:
    start, end = (seconds_at(year) * ticks_per_second for year in years)
    return (times >= start) & (times < end)


def _as_timestamps(microseconds: np.ndarray) -> pa.Array:
    is_missing = np.isnan(microseconds)
    if not is_missing.any():
        return pa.array(np.round(microseconds).astype(np.int64), pa.timestamp("us"))
    whole = np.round(np.where(is_missing, 0, microseconds)).astype(np.int64)
    return pa.array(whole, pa.timestamp("us"), mask=is_missing)


@dataclass
class NumberDateProfile:
    """Records, a chunk at a time, how well a column of numbers fits each format."""

    #: The number of cells, apart from those that stand for "no date" or "for ever".
    count: int = 0
    #: The number of those that each format turns into a likely date.
    likely_dates: Counter[str] = field(default_factory=Counter)
    #: The location and value of the first cell that is no compact date.
    not_compact: tuple[str, str] | None = None
    compact_dates: DateProfile = field(default_factory=DateProfile)
    epoch_dates: DateProfile = field(default_factory=DateProfile)
    #: The other layouts of dates that every cell fits, once there is one.
    layouts: set[str] | None = None
    #: The lowest and the highest number.
    extremes: list[float] = field(default_factory=list)

    def add(self, numbers: Cells, declared: str | None, locate_row: Callable[[int], str]) -> None:
        """`declared` is the setting data.time_format, if this is the time column."""
        values = as_numbers(numbers).astype(np.float64, copy=False)
        # Long logs mostly have epoch times in one unit, which need few of the tests.
        common_unit = common_epoch_unit(values)
        rows = _may_be_compact(values) if common_unit else np.arange(len(values))
        compact = _compact_microseconds(values[rows])
        is_ordinary = np.isfinite(values)
        is_ordinary[rows[(compact == _FIRST_DAY * 1e6) | (compact >= _LAST_DAY * 1e6)]] = False
        if common_unit:
            self.likely_dates[common_unit] += len(values)
        else:
            for unit, ticks in _TICKS_PER_SECOND.items():
                is_ordinary &= abs(values - _LAST_DAY * ticks) > 2 * 86_400 * ticks
                self.likely_dates[unit] += int(_is_within(values, _EPOCH_YEARS, ticks).sum())
        self.likely_dates[COMPACT] += int(_is_within(compact, _COMPACT_YEARS, 1e6).sum())
        ordinary = values if is_ordinary.all() else values[is_ordinary]
        self.count += len(ordinary)
        if len(ordinary) and self.layouts != set():
            layouts = _ambiguous_layouts(ordinary)
            self.layouts = layouts & (self.layouts or layouts)
            self.extremes = [
                float(pick([*self.extremes, pick(ordinary)])) for pick in (np.min, np.max)
            ]

        is_mistake = ~np.isnan(values)
        is_mistake[rows] &= np.isnan(compact)
        if self.not_compact is None and is_mistake.any():
            row = int(is_mistake.argmax())
            self.not_compact = (locate_row(row), f"{values[row]:.17g}")
        self.compact_dates.add(_as_timestamps(compact))
        unit = self.likeliest(list(_TICKS_PER_SECOND), declared) or "epoch_seconds"
        if common_unit:
            extremes = np.array([values.min(), values.max()])
            if extremes_suffice(*extremes / _TICKS_PER_SECOND[common_unit]):
                values = extremes
        self.epoch_dates.add(_as_timestamps(_epoch_microseconds(values, unit)))

    def merge(self, later: "NumberDateProfile") -> None:
        self.count += later.count
        self.likely_dates += later.likely_dates
        self.not_compact = self.not_compact or later.not_compact
        self.compact_dates.merge(later.compact_dates)
        self.epoch_dates.merge(later.epoch_dates)
        if later.layouts is not None:
            self.layouts = later.layouts if self.layouts is None else self.layouts & later.layouts
            self.extremes = [pick([*self.extremes, *later.extremes]) for pick in (min, max)]

    def has_mixed_formats(self) -> bool:
        return 0 < self.likely_dates[COMPACT] < self.likely_dates.total()

    def likeliest(self, formats: Collection[str], expected: str | None) -> str | None:
        """Returns the format that gives the most likely dates. The expected one wins a tie."""
        best = max(formats, key=lambda name: (self.likely_dates[name], name == expected))
        return best if self.likely_dates[best] or best == expected else None

    def dates(self, cell_format: str) -> DateProfile:
        return self.compact_dates if cell_format == COMPACT else self.epoch_dates


def recognise_format(
    files: Iterable[NumberDateProfile], formats: Collection[str], expected: str | None
) -> str | None:
    """Returns the format of a column's dates, or else the `expected` one, which may be None."""
    total = NumberDateProfile()
    for file in files:
        total.merge(file)
    if total.count and not total.likely_dates and total.epoch_dates.years <= {0}:
        return None  # Whatever is expected, small numbers are not times in 1970.
    best = total.likeliest(formats, expected)
    is_compact = total.likely_dates[COMPACT] > _MIN_COMPACT_SHARE * total.count
    likely_dates = sum(total.likely_dates[name] for name in formats)
    return best if is_compact or likely_dates >= _MIN_EPOCH_SHARE * total.count else expected


def ambiguous_layout(files: Iterable[NumberDateProfile]) -> str | None:
    """Returns a layout such as YYMMDD that all numbers fit, if they jump as a calendar does."""
    profiles = [file for file in files if file.layouts is not None]
    hundreds = {number // 100 for file in profiles for number in file.extremes}
    if len(hundreds) < 2:
        return None
    return min(set.intersection(*(file.layouts or set() for file in profiles)), default=None)


def formats_to_try(spec: Spec, names: Sequence[str], time: str | None) -> dict[str, Sequence[str]]:
    """Returns the formats in which each column of a table may hold dates as numbers.

    Where it matters neither to the order nor to a length of time, the numbers stay as they are.
    So do epoch times, if the spec gives its lengths of time in their units.
    """
    if spec.data.time_format == "number":
        return {}
    durations = list(spec.spans().values())
    if spec.history and spec.history.spans:
        durations += spec.history.spans
    has_units = any(isinstance(duration, str) for duration in durations)
    if spec.data.time_format or has_units or (spec.derives_examples and not durations):
        formats = NUMBER_DATE_FORMATS
    elif durations or spec.window:
        formats = (COMPACT,)
    else:
        return {}
    columns = [time] if time else []
    if spec.derives_examples:  # As a number, a date in a log or in attributes may leak the future.
        named = spec.named_columns()
        columns += [name for name in names if names_dates(name) and name not in named]
    return dict.fromkeys(columns, formats)
