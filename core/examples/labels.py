"""Computes the labels that a spec declares, from the rows at and after each cut-off."""

import numpy as np
import pyarrow as pa

from ..spec.durations import parse_duration
from ..spec.history import Label
from .aggregates import NumberAggregates, Ranges
from .coverage import Coverage
from .events import Events, Timeline


def compute_label(label: Label, log: Events, examples: Timeline, coverage: Coverage) -> pa.Array:
    """Aggregates the rows with `t <= time < t + within`. An uncovered span gives null."""
    ends = examples.times + parse_duration(label.within)
    values = _aggregate(label, log, examples.groups, examples.times, ends)
    return pa.array(values, mask=~coverage.covers(examples.times, ends) | np.isnan(values))


def compute_previous_label(label: Label, log: Events, examples: Timeline) -> pa.Array:
    """Returns the label of the span that ends at each example's time."""
    starts = examples.times - parse_duration(label.within)
    return pa.array(
        _aggregate(label, log, examples.groups, starts, examples.times), from_pandas=True
    )


def counted_rows(label: Label, log: Events) -> np.ndarray:
    is_counted = np.ones(len(log), bool)
    for column, values in label.where.items():
        is_counted &= log.categories(column, label.match_case).is_among(values)
    if label.of:
        is_counted &= np.isfinite(log.numbers(label.of))
    return is_counted


def _aggregate(
    label: Label, log: Events, users: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    is_used = counted_rows(label, log)
    rows = log.timeline if is_used.all() else log.timeline[is_used]
    ranges = Ranges(rows.rows_before(users, starts)[None], rows.rows_before(users, ends), len(rows))
    if label.of:
        aggregates = NumberAggregates(ranges, rows, log.numbers(label.of)[is_used])
        return getattr(aggregates, label.aggregate)[0]
    count = ranges.count[0]
    if label.aggregate == "count":
        return count
    return (count == 0 if label.aggregate == "none" else count > 0).astype(np.int64)
