"""Picks rows by time, counting back from the newest, so that a schedule needs no dates."""

import time
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ...core.errors import InputError
from ...core.features.period import Period
from ...core.spec import Spec
from ...core.spec.durations import parse_duration
from ...core.tables.cells import as_ids, as_numbers
from ...core.tables.counts import ValueCounts
from ...core.tables.source import Source

_TIME_ZONES = 86_400  # by which an honest date may lie ahead of our clock


def find_period(source: Source, spec: Spec) -> Period | None:
    data, holdout = spec.data, spec.split.holdout
    if not data.time or not (data.lookback or data.label_delay or holdout):
        return None
    # One date mistyped as 2099 must not push all others out of the lookback.
    now = time.time() + _TIME_ZONES if source.columns[data.time].type == "timestamp" else np.inf
    oldest, latest, latest_past = np.inf, np.zeros(0), np.zeros(0)
    for table in _tables(source, [data.time]):
        times = as_numbers(table[data.time]).astype(np.float64, copy=False)
        times = times[np.isfinite(times)]
        oldest, latest = times.min(initial=oldest), _last_two(np.r_[latest, times])
        latest_past = _last_two(np.r_[latest_past, times[times < now]])
    *before, end = (latest_past if len(latest_past) else latest).tolist() or [0.0]
    longest = max(map(parse_duration, spec.spans().values()))
    if before and end - before[0] > 10 * max(before[0] - oldest, longest):
        raise InputError(
            f"The newest {data.time!r} lies far beyond all the others, and periods count back "
            "from it. Mend it, or add it to data.missing."
        )
    end -= parse_duration(data.label_delay or 0)
    return Period(
        column=data.time,
        start=end - parse_duration(data.lookback) if data.lookback else None,
        end=end,
        cutoff=end - parse_duration(holdout) if holdout else None,
    )


def _last_two(times: np.ndarray) -> np.ndarray:
    last = times.max(initial=-np.inf)
    ends = np.array([times.max(initial=-np.inf, where=times < last), last])
    return ends[np.isfinite(ends)]


def count_within(
    source: Source, user: str, period: Period
) -> tuple[ValueCounts, ValueCounts, Counter[str]]:
    """Each user's rows in the period, and before its cutoff; and what was left out."""
    rows, early, dropped = ValueCounts(), ValueCounts(), Counter[str]()
    for table in _tables(source, [user, period.column]):
        dropped += Counter({why: int(hit.sum()) for why, hit in period.faults(table).items()})
        table = period.within(table)
        rows.add(table[user])
        early.add(table[user].filter(~period.held_out(table)))
    if not early.counts.sum():
        raise InputError(
            "No rows are left to train on. Shorten data.label_delay or split.holdout, or lengthen "
            "data.lookback."
        )
    return rows.relabelled(as_ids), early.relabelled(as_ids), dropped


def _tables(source: Source, columns: list[str]) -> Iterator[pa.Table]:
    return (table for part in source.parts for table in source.tables(part, columns))
