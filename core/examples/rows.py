"""The kinds of example that are rows of `data.path`. Every other kind overrides their methods.

The methods are pure functions of some whole users' events, so any worker can run them.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from ..documents import Record
from ..io.column_types.type_inference import Column
from ..spec import Spec
from ..spec.durations import parse_duration
from .coverage import Coverage
from .events import Events, keep
from .period import Period, period_up_to, selects_by_time
from .views import SINGLE_ROW, View
from .windows import Windows


class ExampleTimes(Record):
    """Says at which times a run has examples, and which of them are held out of training."""

    coverage: Coverage  # up to where labels are final
    period: Period | None = None
    cutoffs: list[float] = []
    label_spans: list[float] = []  # of the labels that are computed from the log
    has_censored_labels: bool = False  # those are learned from unfinished spans too

    def label_ends(self) -> np.ndarray:
        """Returns the end of each label at each cut-off, or NaN where the log does not cover it."""
        starts = np.array(self.cutoffs)[:, None]
        ends = starts + np.array(self.label_spans)
        return np.where(self.coverage.covers(starts, ends), ends, np.nan)

    def end_of_labels(self) -> float:
        """No example depends on a row at or after this time."""
        if self.has_censored_labels:
            return min(self.coverage.end, self.cutoffs[-1] + max(self.label_spans))
        return float(np.nanmax(self.label_ends()))

    def known_in_training(self, times: np.ndarray) -> np.ndarray:
        """Marks the rows of a log that may shape the features."""
        if self.period and self.period.cutoff is not None:
            return times <= self.period.cutoff
        if self.cutoffs:  # Later rows belong to no label, and may be a backtest's future.
            return times < self.end_of_labels()
        return times <= self.coverage.end

    def first_held_out(self) -> float:
        """Returns the oldest cut-off within `split.holdout`, or infinity without one."""
        if not self.cutoffs or self.period is None or self.period.cutoff is None:
            return np.inf
        return min(time for time in self.cutoffs if time > self.period.cutoff)

    def overlaps_holdout(self, times: np.ndarray) -> np.ndarray:
        """Marks the earlier cut-offs whose labels reach into the held-out period, and stay so."""
        first_held_out = self.first_held_out()
        if first_held_out == np.inf or self.has_censored_labels:  # those are cut short instead
            return np.zeros(len(times), bool)
        return (times < first_held_out) & (times + max(self.label_spans) > first_held_out)


class Rows:
    """Each row is an example, and holds its own features and labels."""

    #: Whether features are derived from the user's other rows and tables.
    derives_features = False
    #: Whether there is an example for each row. Otherwise there is one for each user at a time.
    one_per_row = True
    #: The time between one user's examples, if it is fixed.
    spacing = 0.0
    #: Early stopping and the gate judge this many of the newest times, if the spec says how many.
    judged_times: int | None = None
    #: Says in messages when a user must have a row, to be scored at a time.
    eligibility = "before"

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.view: View = Windows.from_spec(spec) or SINGLE_ROW
        #: Training takes every Nth example of a series.
        self.stride = spec.window.stride if spec.window else 1

    def settings(self) -> list[Any]:
        """Returns the parts of the spec that decide the examples, for a cache key."""
        # All columns are kept, so that other features, targets or window lengths reuse the split.
        window = self.spec.window
        return [{"max_gap": window.max_gap} if window else None]

    def own_columns(self, columns: Iterable[str]) -> list[str]:
        """Returns those columns of `data.path` that an example has too."""
        return list(columns)

    def computed_labels(self) -> dict[str, Column]:
        """Returns the columns of the labels that `add_labels` computes."""
        return {}

    def declared_end(self, coverage: Coverage) -> float | None:
        """Returns the time at which the spec has the data end early, if it does."""
        return None

    def place(self, coverage: Coverage) -> ExampleTimes:
        """`data.lookback` and `split.holdout` select examples. Older rows are still history."""
        coverage = coverage.until(coverage.end - parse_duration(self.spec.data.label_delay or 0))
        period = period_up_to(coverage.end, self.spec) if selects_by_time(self.spec) else None
        return ExampleTimes(coverage=coverage, period=period)

    def for_training(self, log: Events, times: ExampleTimes) -> Events:
        """Returns the examples to train and test on, without derived features or labels."""
        return keep(log, times.period.includes(log.table)) if times.period else log

    def for_scoring(self, log: Events, time: float) -> Events:
        """Returns the examples to score. `time` matters only if they have none of their own."""
        return log

    def add_labels(
        self, examples: Events, log: Events, times: ExampleTimes, hidden_from: float = np.inf
    ) -> pa.Table:
        """Returns the examples' table with their labels. Earlier ones end at `hidden_from`."""
        return examples.table

    def unfinished_span(self, column: str) -> float:
        """Returns how long before the newest examples a target's labels may be cut short."""
        return 0.0


class RowsWithHistory(Rows):
    """Each row is an example, with aggregates of its user's earlier rows, and attributes."""

    derives_features = True

    def settings(self) -> list[Any]:
        spec, features = self.spec, self.spec.features
        # The columns' roles decide what is derived from them.
        labels = [
            target.model_dump(include={"column", "task", "label", "observed"})
            for target in spec.targets
        ]
        roles = [features.listed(), features.exclude, features.known_in_advance]
        roles += [spec.data.weight, spec.data.veto, spec.data.samples and spec.data.samples.column]
        roles.append(spec.may_choose_events)
        return [*super().settings(), spec.history, spec.attributes, labels, roles]
