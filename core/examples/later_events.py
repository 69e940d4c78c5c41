"""Gives training the events that follow its newest cut-off, which are labels of shorter spans."""

import numpy as np
import pyarrow as pa

from ..spec.durations import parse_duration
from .definitions import MAIN, Derivation
from .events import Events, Timeline, keep
from .features import compute_features
from .rows import ExampleTimes
from .views import EVENTS, LATER_EVENTS


def span_of_later_events(times: ExampleTimes) -> tuple[float, float]:
    """Returns the newest cut-off that is trained on, and the time at which its later events end."""
    cutoffs, held_out = np.array(times.cutoffs), times.first_held_out()
    newest = cutoffs[(cutoffs < held_out) & ~times.overlaps_holdout(cutoffs)].max(initial=-np.inf)
    return float(newest), min(times.end_of_labels(), held_out)


def with_later_events(
    derivation: Derivation, examples: Events, log: Events, times: ExampleTimes
) -> pa.Table:
    """Appends LATER_EVENTS. They end where training's labels do, and are no model's input."""
    sequence = derivation.events
    if not sequence or sequence.table != MAIN or not times.cutoffs:
        return examples.table
    newest, end = span_of_later_events(times)
    is_newest = examples.timeline.times == newest
    later = pa.nulls(len(examples), examples.table[EVENTS].type)
    if is_newest.any():
        reach = end - newest
        if sequence.bucket:  # so that the buckets are those of the cut-offs
            reach -= reach % parse_duration(sequence.bucket)
        own = keep(examples, is_newest)
        own = Events(own.table, Timeline(own.timeline.groups, own.timeline.times + reach))
        rows = {MAIN: log.of_users(*own.timeline.groups[[0, -1]])}
        lists = compute_features(derivation.restricted_to([EVENTS]), own, rows)[EVENTS]
        later = lists.take(pa.array(is_newest.cumsum() - 1, mask=~is_newest))
    return examples.table.append_column(LATER_EVENTS, later)
