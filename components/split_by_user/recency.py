"""Picks rows by time, counting back from the newest, so that a schedule needs no dates."""

import time
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ...core.errors import InputError
from ...core.period import Period
from ...core.spec import Spec
from ...core.spec.spans import length_of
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
    newest = newest_past = -np.inf
    for table in _tables(source, [data.time]):
        times = as_numbers(table[data.time]).astype(np.float64, copy=False)
        newest = times.max(initial=newest, where=np.isfinite(times))
        newest_past = times.max(initial=newest_past, where=times < now)
    end = float(newest_past if np.isfinite(newest_past) else newest)
    end -= length_of(data.label_delay or 0)
    return Period(
        column=data.time,
        start=end - length_of(data.lookback) if data.lookback else None,
        end=end,
        cutoff=end - length_of(holdout) if holdout else None,
    )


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
