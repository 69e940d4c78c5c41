"""Looks up the labels of scored rows in today's training data."""

from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..checks.findings import check_repeats, explain_stop
from ..checks.logs import scan_for_gaps
from ..errors import InputError
from ..examples.coverage import Coverage
from ..examples.events import Timeline
from ..examples.kinds import example_kind
from ..examples.labels import Spans
from ..examples.period import merge_periods
from ..examples.tables import InputTable, as_events, open_main_table, rows_per_user, user_router
from ..features.schema import FeatureSchema
from ..io.column_types.cells import as_numbers
from ..parallel import map_parts
from ..registry.score_sets import PENDING_TIME, PENDING_USER, PendingLabels
from ..spec import Spec
from ..spec.durations import parse_duration

_MAX_ROWS_AT_ONCE = 15_000_000


class LabelLookup:
    """Reads the true labels of scored rows from `data.path`, or raises InputError if it cannot."""

    def __init__(self, spec: Spec, store: str) -> None:
        self._spec = spec
        self._store = store
        self._tables: dict[tuple[str, ...], InputTable] = {}
        self._kept_chunks: dict[tuple[str, ...], list[pa.Table]] = {}

    def labels(self, pending: PendingLabels, scores: pa.Table) -> np.ndarray:
        """Returns [rows, targets] labels, with NaN where there is none yet."""
        ids = pc.unique(scores[PENDING_USER])
        users = pc.index_in(scores[PENDING_USER], ids).to_numpy()
        examples = Timeline(users, scores[PENDING_TIME].to_numpy())
        if pending.labels:
            return self._from_log(pending, ids, examples)
        return self._from_rows(pending.label_schema, ids, examples)

    def is_large(self) -> bool:
        return _count_rows(self._open([])) > _MAX_ROWS_AT_ONCE

    def is_lost(self, pending: PendingLabels, scores: pa.Table) -> bool:
        """Says whether the log has lost rows from each label's span."""
        if not pending.labels:
            return False
        cutoff = scores[PENDING_TIME][0].as_py()
        shortest = min(parse_duration(label.within) for label in pending.labels.values())
        return any(start < cutoff + shortest and cutoff < end for start, end in self._coverage.lost)

    @cached_property
    def _coverage(self) -> Coverage:
        """Ends where labels may still change. Holes that nobody has explained count as lost."""
        spec = self._spec
        if not spec.data.time:
            return Coverage(start=-np.inf, end=np.inf, has_dates=False)
        log = scan_for_gaps(self._open([]), spec)
        coverage, lost = log.coverage, log.coverage.lost
        if example_kind(spec).computed_labels() and spec.checks.gaps == "stop":
            lost = merge_periods([*lost, *((gap.after, gap.before) for gap in log.gaps())])
        end = coverage.end - parse_duration(spec.data.label_delay or 0)
        return coverage.model_copy(update={"end": end, "lost": lost})

    def _open(self, columns: list[str]) -> InputTable:
        """With no columns, it returns any table that is open, since each has users and times."""
        if not columns and self._tables:
            return next(iter(self._tables.values()))
        key = tuple(columns)
        if key not in self._tables:
            table = open_main_table(self._spec, columns, self._store)
            checks, keys = self._spec.checks, table.keys
            repeats = (
                [] if self._tables else check_repeats(table.source, keys.user, keys.time, checks)
            )
            if reason := explain_stop(repeats, self._spec, "Labels from them would be wrong."):
                raise InputError(reason)
            self._tables[key] = table
        return self._tables[key]

    def _from_log(self, pending: PendingLabels, ids: pa.Array, examples: Timeline) -> np.ndarray:
        schema = pending.label_schema
        labels = [pending.labels[target.column] for target in schema.targets]
        cutoff, spans = examples.times[0], [parse_duration(label.within) for label in labels]
        if not self._coverage.covers(cutoff, cutoff + np.array(spans)).any():
            return np.full((len(examples), schema.label_width), np.nan)
        columns = [name for label in labels for name in (label.of, *label.where) if name]
        table = self._open(columns)
        router = user_router(table, ids)
        # A label's span can hold much of a large log, so its users are taken a share at a time.
        shares = 1 + int(rows_per_user(table, ids).sum()) // _MAX_ROWS_AT_ONCE
        y_true = np.full((len(examples), schema.label_width), np.nan)
        for share in range(shares):
            rows = self._read(table, ids, cutoff, cutoff + max(spans), share, shares)
            log = as_events(table, rows, router(rows[table.keys.user]))
            own = np.flatnonzero(examples.groups % shares == share)
            own = own[np.argsort(examples.groups[own])]
            by_target = []
            for target, label in zip(schema.targets, labels, strict=True):
                spans_after = Spans(label, log, examples[own], self._coverage)
                cells = target.labels_from_log(target.column, spans_after)
                by_target.append(target.labels(pa.table(cells)))
            y_true[own] = schema.join_labels(by_target)
        return y_true

    def _from_rows(self, schema: FeatureSchema, ids: pa.Array, examples: Timeline) -> np.ndarray:
        data, horizon = self._spec.data, schema.view.horizon
        has_times = bool(data.time)
        if horizon and (not has_times or not {*schema.view.columns} <= {data.user, data.time}):
            raise InputError("a forecast is matched to its label only by user and data.time.")
        table = self._open(schema.label_columns)
        end = np.inf if horizon else np.nextafter(examples.times.max(), np.inf)
        rows = (
            self._read(table, ids, examples.times.min(), end)
            if has_times
            else self._read(table, ids)
        )
        events = as_events(table, rows, user_router(table, ids)(rows[table.keys.user]))
        labels = schema.labels(events.table) if len(events) else np.zeros((0, schema.label_width))
        labels[events.timeline.times > self._coverage.end] = np.nan
        if len(events):
            labels = schema.view.at_horizon(labels, events.table)
        times = events.timeline.times if has_times else np.zeros(len(events))
        known = pd.DataFrame(labels, pd.MultiIndex.from_arrays([events.timeline.groups, times]))
        wanted = pd.MultiIndex.from_arrays([examples.groups, examples.times])
        # Rows that share a user and a time cannot be told apart.
        y_true = known[~known.index.duplicated(keep=False)].reindex(wanted).to_numpy(copy=True)
        y_true[wanted.duplicated(keep=False)] = np.nan
        return y_true

    def _read(
        self,
        table: InputTable,
        ids: pa.Array,
        start: float = -np.inf,
        end: float = np.inf,
        share: int = 0,
        shares: int = 1,
    ) -> pa.Table:
        """Returns the rows with `start <= time < end` of one share of the users."""
        router = user_router(table, ids)

        def select(rows: pa.Table) -> pa.Table:
            times = table.times(rows)
            rows = rows.filter((times >= start) & (times < end))
            users = router(rows[table.keys.user])
            return rows.filter((users >= 0) & (users % shares == share))

        def read_group(number: int) -> list[pa.Table]:
            return [select(rows) for rows in table.read_group(number)]

        if _count_rows(table) > _MAX_ROWS_AT_ONCE:
            pieces = chain(*map_parts(read_group, range(len(table.source.groups))))
        else:
            pieces = map(select, self._all_rows(table))
        return pa.concat_tables([table.empty(), *pieces]).combine_chunks()

    def _all_rows(self, table: InputTable) -> list[pa.Table]:
        """Every set of scores needs the rows, so they are read only once if they fit in memory."""
        key = tuple(table.columns)
        if key not in self._kept_chunks:
            self._kept_chunks[key] = [
                rows for part in table.source.parts for rows in table.read(part)
            ]
        return self._kept_chunks[key]


def _count_rows(table: InputTable) -> int:
    return sum(part.rows for part in table.source.parts)


def without_known_labels(
    lookup: LabelLookup, pending: PendingLabels, scores: pa.Table | None
) -> pa.Table:
    """Keeps the scores that are real predictions: a model may have trained on a known label."""
    if scores is None:
        return pa.table({})
    labels = lookup.labels(pending, scores)
    is_pending = np.isnan(labels).all(axis=1)
    if pending.labels:
        return scores.filter(is_pending)
    keys = pd.MultiIndex.from_arrays(
        [scores[PENDING_USER].to_numpy(), as_numbers(scores[PENDING_TIME])]
    )
    is_unique = ~keys.duplicated(keep=False)
    if not is_unique.any():
        raise InputError("no row has a user and a time of its own. Set data.time.")
    return scores.filter(is_pending & is_unique)
