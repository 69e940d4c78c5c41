"""Fits the scaling and the vocabularies of the events to a sample of the training examples."""

import math

import pyarrow as pa
import pyarrow.compute as pc

from ..features.label_summary import LabelSummary
from ..features.number_summary import NumberSummary
from ..features.schema import (
    CategoryFeature,
    EventSchema,
    FeatureSchema,
    FreeLabels,
    NumberFeature,
    PassSchema,
)
from ..features.split_rows import SplitRows
from ..features.summaries import users_needed
from ..features.transforms import fit_chain
from ..io.column_types.cells import as_numbers
from ..io.stats import ColumnStats
from ..spec import Spec
from ..spec.durations import parse_duration
from .definitions import MAIN, EventSequence
from .period import DAY
from .views import EVENTS

_CELLS_SAMPLED = 20_000_000
_MAX_EXAMPLES_IN_PASS = 32
_TICKS_IN_SPAN = 12  # of the longest label, where steps are rows
_MAX_TICKS = 64
_MAX_STRIDE = 4
_SHARES_OF_SPAN = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)
_MAX_FREE_FIELDS = 6
#: Amounts and times have long tails, and a log of measurements has typing errors.
_TRANSFORMS = ["signed_log", "clip", "zscore"]


def fit_events(
    spec: Spec,
    sequence: EventSequence,
    schema: FeatureSchema,
    splits: SplitRows,
    shared: EventSchema | None = None,
) -> EventSchema:
    """The schema's targets must be fitted already, because a task may bring a vocabulary.

    A fold keeps only the labels that are in the `shared` schema of all users.
    """
    task_vocabularies = {
        settings.task_class.event_column(settings): target.event_vocabulary()
        for settings, target in zip(spec.targets, schema.targets, strict=True)
    }
    limits, min_users = spec.features, users_needed(spec, splits)
    summaries: dict[str, NumberSummary | LabelSummary] = {}
    for field in sequence.fields:
        if field.aggregate == "newest":
            summaries[field.name] = LabelSummary(limits.min_count, limits.max_categories, min_users)
        else:
            summaries[field.name] = NumberSummary()
    user = spec.data.user
    for table in splits.sample("train", [user, EVENTS], max(_CELLS_SAMPLED // sequence.cells, 1)):
        lists = table[EVENTS].combine_chunks()
        steps: pa.StructArray = lists.flatten()
        users = table[user].take(pc.list_parent_indices(lists))
        for name, summary in summaries.items():
            if isinstance(summary, NumberSummary):
                summary.add(as_numbers(steps.field(name)).astype(float))
            elif task_vocabularies.get(name) is None:
                summary.add(steps.field(name), users)

    events = EventSchema(length=sequence.length, numeric=[], categorical=[])
    if not spec.event_columns():
        events.passes = _fit_passes(spec, sequence, splits)
    for name, summary in summaries.items():
        if isinstance(summary, NumberSummary):
            events.numeric.append(_fit_number(name, summary.result()))
        else:
            vocabulary = task_vocabularies.get(name) or list(summary.result().vocabulary)
            feature = CategoryFeature(column=name, source="text", vocabulary=vocabulary)
            events.categorical.append(feature)
    for feature, of_all in zip(
        events.categorical, shared.categorical if shared else [], strict=False
    ):
        known = set(of_all.vocabulary)
        feature.vocabulary = [label for label in feature.vocabulary if label in known]
    return events


def _fit_passes(spec: Spec, sequence: EventSequence, splits: SplitRows) -> PassSchema:
    rows_per_user = splits.rows("train") / splits.users("train")
    examples = min(math.ceil(2 * rows_per_user) - 1, _MAX_EXAMPLES_IN_PASS)
    passes = PassSchema(user=spec.data.user, examples=examples, is_optional=sequence.is_optional)
    if not spec.cutoffs or sequence.table != MAIN:
        return passes
    span = max(parse_duration(target.label.within) for target in spec.targets if target.label)
    tick = parse_duration(sequence.bucket) if sequence.bucket else span / _TICKS_IN_SPAN
    longest = min(max(round(span / tick), 1), _MAX_TICKS // 2)
    ticks = math.ceil(examples * parse_duration(spec.cutoffs.every) / tick) + longest
    ticks = min(ticks, _MAX_TICKS)
    # Most ticks of a pass with few rows would read the same state again.
    stride = 1 if sequence.bucket else min(max(ticks // (2 * sequence.length), 1), _MAX_STRIDE)
    numeric = [
        field for field in sequence.fields[2:] if field.aggregate not in ("newest", "tenure")
    ]
    counted = {column for t in spec.targets if t.label for column in t.label.where}
    filters = [f.name for f in numeric if not f.column and f.where and f.where[0] in counted]
    has_dates = splits.columns()[spec.data.time or ""].type == "timestamp"
    passes.free_labels = FreeLabels(
        tick=tick / DAY if has_dates else tick,
        ticks=ticks,
        stride=stride,
        spans=sorted({math.ceil(longest * share) for share in _SHARES_OF_SPAN}),
        rows=next((field.name for field in numeric if not field.column and not field.where), None),
        filters=filters[:_MAX_FREE_FIELDS],
        values=[field.name for field in numeric[:_MAX_FREE_FIELDS]],
    )
    return passes


def _fit_number(name: str, stats: ColumnStats) -> NumberFeature:
    return NumberFeature(
        column=name,
        source="number",
        fill=stats.quantiles[50] if stats.count else 0.0,
        transforms=_TRANSFORMS,
        chain=fit_chain(_TRANSFORMS, stats).operations,
        flag_missing=stats.missing > 0 and stats.count > 0,
    )
