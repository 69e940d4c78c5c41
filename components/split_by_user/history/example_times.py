"""Decides at which times there are examples, and which of them are held out of training."""

from collections.abc import Mapping

import numpy as np

from ....core.documents import Record
from ....core.errors import InputError
from ....core.examples.cutoffs import cutoff_times, time_like_log
from ....core.examples.definitions import MAIN, TableColumns
from ....core.examples.events import Events
from ....core.examples.examples import cutoff_examples, keep
from ....core.features.coverage import Coverage
from ....core.features.period import Period
from ....core.formatting import format_time
from ....core.spec import Spec
from ....core.spec.durations import parse_duration
from ..time_range import period_up_to, selects_by_time

_MAX_CUTOFFS = 5000


class ExampleTimes(Record):
    coverage: Coverage  # up to where labels are final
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

    def label_ends(self, spec: Spec) -> np.ndarray:
        """Returns the end of each label at each cut-off, or NaN where the log does not cover it."""
        starts = np.array(self.cutoffs)[:, None]
        ends = starts + np.array(_label_spans(spec))
        return np.where(self.coverage.covers(starts, ends), ends, np.nan)

    def end_of_labels(self, spec: Spec) -> float:
        """No example depends on a row at or after this time."""
        return float(np.nanmax(self.label_ends(spec)))

    def overlaps_holdout(self, spec: Spec, times: np.ndarray) -> np.ndarray:
        """Marks the earlier cut-offs whose labels reach into the held-out period."""
        if not self.cutoffs or self.period is None or self.period.cutoff is None:
            return np.zeros(len(times), bool)
        first_held_out = min(time for time in self.cutoffs if time > self.period.cutoff)
        return (times < first_held_out) & (times + max(_label_spans(spec)) > first_held_out)


def choose_example_times(spec: Spec, coverage: Coverage) -> ExampleTimes:
    """`data.lookback` and `split.holdout` select examples. Older rows still count as history."""
    if spec.cutoffs and spec.cutoffs.until:
        until = time_like_log(spec.cutoffs.until, "cutoffs.until", coverage.has_dates)
        coverage = coverage.until(until)
    coverage = coverage.until(coverage.end - parse_duration(spec.data.label_delay or 0))
    cutoffs = _place_cutoffs(spec, coverage) if spec.cutoffs else []
    period = None
    if selects_by_time(spec):
        period = period_up_to(cutoffs[-1] if cutoffs else coverage.end, spec)
    return ExampleTimes(coverage=coverage, cutoffs=cutoffs, period=period)


def _label_spans(spec: Spec) -> list[float]:
    return [parse_duration(target.label.within) for target in spec.targets if target.label]


def _place_cutoffs(spec: Spec, coverage: Coverage) -> list[float]:
    """Returns the cut-offs that have a row before them and a finished label after them."""
    assert spec.cutoffs
    oldest, log_end, has_dates = coverage.start, coverage.end, coverage.has_dates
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
    cutoffs = cutoff_times(every, after, last_possible)
    cutoffs = cutoffs[coverage.covers(cutoffs, cutoffs + min(_label_spans(spec)))]
    if not coverage.covers(cutoffs, cutoffs + max(_label_spans(spec))).any():
        outside_lost = ", outside checks.lost" if coverage.lost else ""
        raise InputError(
            f"The log runs from {format_time(oldest, has_dates)} to "
            f"{format_time(log_end, has_dates)}, which leaves no cut-off with a row before it and "
            f"a whole label after it{outside_lost}. Shorten the label's `within`, cutoffs.every or "
            "data.label_delay, or add more of the log."
        )
    return cutoffs.tolist()
