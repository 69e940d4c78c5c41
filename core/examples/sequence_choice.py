"""Chooses, from training users' rows of one log, the events that a model reads."""

import numpy as np

from ..spec.durations import parse_duration
from .definitions import Aggregate, DerivedFeature, EventSequence, Span
from .events import Timeline
from .feature_choice import LogDescription, span_ladder

_MAX_ITEMS = 512
_MIN_ITEMS = 8
_DEFAULT_LENGTH = 32
_MAX_BUCKETS = 64
_ROOM_TO_GROW = 1.15
_MAX_FIELDS = 128
_MAX_COUNTED_LABELS = 10  # of one column
_MIN_SHARE_COUNTED = 0.02


def sequence_of_items(
    log: LogDescription, examples: Timeline, columns: list[str], length: int | None
) -> EventSequence:
    """Returns single rows, with the columns that a task needs as their only categories."""
    if length is None:
        usual = np.quantile(_past_rows(log, examples), 0.95) if len(examples) else 0
        length = int(np.clip(2 ** np.ceil(np.log2(max(usual, 1))), _MIN_ITEMS, _MAX_ITEMS))
    fields = [_field(log, "newest", column) for column in columns]
    fields += [_field(log, "count", where=where) for where in dict.fromkeys(log.label_filters)]
    fields += [_field(log, "mean", name) for name in log.roles.numbers if name not in columns]
    return _sequence(log, fields, length, bucket=None)


def default_sequences(
    log: LogDescription, examples: Timeline, has_dates: bool, every: float | str | None
) -> list[EventSequence]:
    """Proposes the newest rows and, where those are only a small part of the past, buckets.

    Cut-offs that are `every` apart share their buckets only if a whole number lies between them.
    """
    usual_rows = np.quantile(_past_rows(log, examples), 0.9)
    length = int(np.clip(8 * np.ceil(usual_rows / 4), 8, _DEFAULT_LENGTH))
    sequences = [sequence_of_events(log, length, bucket=None)]
    if usual_rows > 2 * length:
        timeline = log.sample.timeline
        with_past = examples[_past_rows(log, examples) > 0]
        pasts = with_past.times - timeline.times[timeline.rows_before(with_past.groups, -np.inf)]
        usual_past = np.quantile(pasts, 0.9)
        shortest = usual_past / _DEFAULT_LENGTH
        spans = [span for span in span_ladder(has_dates) if span.length >= shortest]
        buckets = [span.duration for span in spans]
        if every:
            divisors = [span for span in spans if parse_duration(every) % span.length == 0]
            buckets = [*(span.duration for span in divisors), every]
        for bucket in buckets[:1]:
            # With cut-offs, a pass goes on through the newest label, and the log grows.
            reach = _ROOM_TO_GROW * np.ptp(timeline.times) if every else usual_past
            needed = reach / Span(duration=bucket).length
            length = int(np.clip(8 * np.ceil(needed / 8), 8, _MAX_BUCKETS))
            sequences.append(sequence_of_events(log, length, bucket))
    return sequences


def sequence_of_events(
    log: LogDescription, length: int, bucket: float | str | None
) -> EventSequence:
    """Returns steps with all of the log's usable columns."""
    by = log.measurement_column
    fields = [_field(log, "count")] if bucket else []
    fields += [_field(log, "count", where=where) for where in log.label_filters]
    if by:  # Each kind of measurement has a scale of its own, and so gets a field of its own.
        fields += [
            _field(log, "mean", column, where=(by, label))
            for label in log.labels(by, min_share=0)
            for column in log.roles.numbers
        ]
    else:
        fields += [_field(log, "mean", column) for column in log.roles.numbers]
        fields += [_field(log, "sum", column) for column in log.roles.numbers if bucket]
    for column in log.roles.categories:
        if not bucket:
            fields.append(_field(log, "newest", column))
        elif column != by:
            fields += _category_fields_of_buckets(log, column)
    unique = {field.model_dump_json(): field for field in fields}
    # A first row at the log's start is an old user's, and a later one is a new user's.
    in_log = DerivedFeature(name="time_in_log", table=log.table, aggregate="tenure")
    sequence = _sequence(log, [*list(unique.values())[:_MAX_FIELDS], in_log], length, bucket)
    sequence.keeps_empty = bool(bucket)
    sequence.start = float(log.sample.timeline.times.min()) if len(log.sample) else None
    return sequence


def _category_fields_of_buckets(log: LogDescription, column: str) -> list[DerivedFeature]:
    labels = log.labels(column, _MIN_SHARE_COUNTED)[:_MAX_COUNTED_LABELS]
    fields = [_field(log, "count", where=(column, label)) for label in labels]
    if log.sample.is_ambiguous(column).sum() < len(log.sample) / 2:  # baskets have no newest item
        fields.append(_field(log, "newest", column))
    return fields


def _past_rows(log: LogDescription, examples: Timeline) -> np.ndarray:
    timeline, users = log.sample.timeline, examples.groups
    return timeline.rows_before(users, examples.times) - timeline.rows_before(users, -np.inf)


def _field(
    log: LogDescription,
    aggregate: Aggregate,
    column: str | None = None,
    where: tuple[str, str] | None = None,
) -> DerivedFeature:
    columns_read = [name for name in (column, where[0] if where else None) if name]
    suffix = aggregate if aggregate in ("count", "sum") else None
    parts = [*(where or ()), column, suffix]
    if where and column:
        parts = [where[1], column]
    return DerivedFeature(
        name="_".join(part for part in parts if part),
        table=log.table,
        aggregate=aggregate,
        column=column,
        where=where,
        delay=max((log.label_delays.get(name, 0) for name in columns_read), default=0),
        match_case=any(name in log.case_sensitive for name in columns_read),
    )


def _sequence(
    log: LogDescription, fields: list[DerivedFeature], length: int, bucket: float | str | None
) -> EventSequence:
    times = [
        DerivedFeature(name="time_ago", table=log.table, aggregate="recency"),
        DerivedFeature(name="time_gap", table=log.table, aggregate="gap_last"),
    ]
    return EventSequence(table=log.table, length=length, bucket=bucket, fields=[*times, *fields])
