"""Decides at which times there are examples, and which of them are held out of training."""

from collections.abc import Mapping

import numpy as np

from ....core.documents import Record
from ....core.errors import InputError
from ....core.features.period import Period
from ....core.formatting import format_time
from ....core.history.cutoffs import cutoff_times, time_like_log
from ....core.history.definitions import MAIN, TableColumns
from ....core.history.events import Events
from ....core.history.examples import cutoff_examples, keep
from ....core.spec import Spec
from ....core.spec.durations import parse_duration

_MAX_CUTOFFS = 5000


class ExampleTimes(Record):
    log_end: float  # no label may depend on a later time
    cutoffs: list[float] = []
    period: Period | None = None

    def examples(self, spec: Spec, tables: Mapping[str, Events]) -> Events:
        """Returns the examples of some users, without their features or declared labels."""
        log = tables[MAIN]
        if spec.cutoffs:
            columns = TableColumns(user=spec.data.user, time=spec.data.time)
            return cutoff_examples(columns, log, np.array(self.cutoffs), spec.cutoffs.active_length)
        if self.period is None:
            return log
        return keep(log, ~np.any(list(self.period.excluded_rows(log.table).values()), axis=0))

    def overlaps_holdout(self, spec: Spec, times: np.ndarray) -> np.ndarray:
        """Marks the earlier cut-offs whose labels reach into the held-out period."""
        if not self.cutoffs or self.period is None or self.period.cutoff is None:
            return np.zeros(len(times), bool)
        first_held_out = min(time for time in self.cutoffs if time > self.period.cutoff)
        return (times < first_held_out) & (times + max(_label_spans(spec)) > first_held_out)


def choose_example_times(spec: Spec, oldest: float, newest: float, has_dates: bool) -> ExampleTimes:
    """`data.lookback` and `split.holdout` select examples. Older rows still count as history."""
    data, holdout = spec.data, spec.split.holdout
    if spec.cutoffs and spec.cutoffs.until:
        newest = min(newest, time_like_log(spec.cutoffs.until, "cutoffs.until", has_dates))
    log_end = newest - parse_duration(data.label_delay or 0)
    cutoffs = _place_cutoffs(spec, oldest, log_end, has_dates) if spec.cutoffs else []
    if not data.time or not (data.lookback or data.label_delay or holdout):
        return ExampleTimes(log_end=log_end, cutoffs=cutoffs)
    end = cutoffs[-1] if cutoffs else log_end
    period = Period(
        column=data.time,
        start=end - parse_duration(data.lookback) if data.lookback else None,
        end=end,
        cutoff=end - parse_duration(holdout) if holdout else None,
    )
    return ExampleTimes(log_end=log_end, cutoffs=cutoffs, period=period)


def _label_spans(spec: Spec) -> list[float]:
    return [parse_duration(target.label.within) for target in spec.targets if target.label]


def _place_cutoffs(spec: Spec, oldest: float, log_end: float, has_dates: bool) -> list[float]:
    """Returns the cut-offs that have a row before them and a finished label after them."""
    assert spec.cutoffs
    every = parse_duration(spec.cutoffs.every)
    last_possible = log_end - min(_label_spans(spec))
    after = oldest
    if spec.data.lookback:
        after = max(after, last_possible // every * every - parse_duration(spec.data.lookback))
    if (last_possible - after) / every > _MAX_CUTOFFS:
        raise InputError(
            f"The log would have {(last_possible - after) / every:,.0f} cut-offs, and the limit is "
            f"{_MAX_CUTOFFS:,}. Lengthen cutoffs.every, or set data.lookback."
        )
    cutoffs = cutoff_times(every, after, last_possible).tolist()
    if not cutoffs or cutoffs[0] + max(_label_spans(spec)) > log_end:
        raise InputError(
            f"The log runs from {format_time(oldest, has_dates)} to "
            f"{format_time(log_end, has_dates)}, which leaves no cut-off with a row before it and "
            "a whole label after it. Shorten the label's `within`, cutoffs.every or "
            "data.label_delay, or add more of the log."
        )
    return cutoffs
