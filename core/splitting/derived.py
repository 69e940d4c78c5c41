"""Derives some users' examples for their split, as a pure function of their events."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ..documents import Record
from ..examples.definitions import MAIN
from ..examples.events import Events, keep
from ..examples.features import with_features
from ..examples.kinds import example_kind
from ..io.repeated_rows import hash_rows
from ..runs.outputs.splits import SPLITS
from ..spec import Spec
from ..spec.history import Log
from .history_plan import HistoryPlan

_ONLY_HISTORY = "rows outside data.lookback or within data.label_delay, which count only as history"


class RowCounts(Record):
    """Sums up what was met while rows were written. Each part of the work has its own."""

    dropped: Counter[str] = Counter()  # by reason
    time_irregularities: Counter[str] = Counter()
    #: With cut-offs: the sum of the hashes of all that the examples are made from.
    row_hashes: int = 0

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(
            dropped=self.dropped + other.dropped,
            time_irregularities=self.time_irregularities + other.time_irregularities,
            row_hashes=(self.row_hashes + other.row_hashes) % 2**64,
        )


def derive_examples(
    spec: Spec, history: HistoryPlan, events: dict[str, Events], split: str, counts: RowCounts
) -> Iterator[pa.Table]:
    """Yields the examples with their features and labels, and adds to `counts`."""
    kind, times, derivation = example_kind(spec), history.times, history.derivation
    examples = kind.for_training(events[MAIN], times)
    if kind.one_per_row:
        counts.dropped[_ONLY_HISTORY] += len(events[MAIN]) - len(examples)
    hidden_from = np.inf
    if split != "test":
        hidden_from = times.first_held_out()
        overlaps = times.overlaps_holdout(examples.timeline.times)
        counts.dropped["examples whose labels reach into split.holdout"] += int(overlaps.sum())
        examples = keep(examples, ~overlaps)
    if split == "val" and times.period:
        is_late = times.period.held_out(examples.table)
        counts.dropped["examples of validation users within split.holdout"] += int(is_late.sum())
        examples = keep(examples, ~is_late)

    if times.cutoffs:
        counts.row_hashes += _hash_logs(spec, history, events, examples, split)
    # An attribute's row may change without any example seeing it, as when `valid_to` is filled in.
    attributes = sorted(derivation.feature_names - derivation.history_features())
    for shard in with_features(derivation, examples, events, kind.view):
        if times.cutoffs and attributes:
            columns = [spec.data.user, spec.data.time or "", *attributes]
            counts.row_hashes += int(hash_rows(shard.table, columns, SPLITS.index(split)).sum())
        yield kind.add_labels(shard, events[MAIN], times, hidden_from)


def _hash_logs(
    spec: Spec, history: HistoryPlan, events: dict[str, Events], examples: Events, split: str
) -> int:
    """Sums a hash of each row that the examples depend on, however the rows are ordered or cut."""
    others = [name for name, (_, table) in spec.other_tables().items() if isinstance(table, Log)]
    total = 0
    for name in [MAIN, *others]:
        rows = events[name]
        end = history.times.end_of_labels() if name == MAIN else history.times.cutoffs[-1]
        is_used = np.isin(rows.timeline.groups, examples.timeline.groups, kind="table")
        is_used &= rows.timeline.times < end
        hashes = hash_rows(rows.table, history.columns_read(spec, name), SPLITS.index(split))
        total += int(hashes[is_used].sum())
    return total
