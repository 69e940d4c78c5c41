"""Writes the examples that are derived from logs, as a pure function of some users' events."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..documents import fingerprint
from ..examples.definitions import MAIN
from ..examples.events import Events, concatenated_ranges, keep
from ..examples.features import with_features
from ..examples.kinds import example_kind
from ..examples.later_events import span_of_later_events, with_later_events
from ..examples.rows import ExampleTimes
from ..examples.tables import as_events, cells_per_user, groups_of_users
from ..io.hashing import hash_cells
from ..io.shuffle import partition_rows
from ..io.users.user_column import WRITTEN_ID, restore_canonical_ids
from ..runs.outputs.splits import FUTURE, SPLITS, RowCounts
from ..runs.outputs.step_output import PendingOutput
from ..spec import Spec
from ..spec.durations import parse_duration
from .buckets import Bucket, BucketWriter
from .earlier_grid import read_as_written
from .grid import Grid
from .history_plan import HistoryPlan
from .plan import SplitPlan
from .writing import PartWriter

_ONLY_HISTORY = "rows outside data.lookback or within data.label_delay, which count only as history"
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class DerivedWriter(BucketWriter):
    """With cut-offs, a block holds a few of them, and depends on no event after their labels."""

    sorts_users = True

    def __init__(
        self, spec: Spec, plan: SplitPlan, pending: PendingOutput, history: HistoryPlan
    ) -> None:
        super().__init__(spec, pending, plan.summary.period)
        self._kind, self._times = example_kind(spec), history.times
        self.tables = history.tables
        derivation, cutoffs, users = history.derivation, history.times.cutoffs, plan.users
        cells = int(cells_per_user(self.tables.values(), users.ids).sum())
        self._has_passes = bool(derivation.events) and not spec.event_columns()
        if cutoffs:  # A bucket's examples wait in memory until they are cut into blocks.
            examples = self._most_examples(users.rows)
            width = len(derivation.features) + (derivation.events.cells if derivation.events else 0)
            grid = Grid.fitting(len(users.ids), cells + examples * width)
            self.grid = grid.with_blocks(examples, cutoffs[0], cutoffs[-1], self._kind.spacing)
        else:
            self.grid = Grid.fitting(len(users.ids), cells)
        if self.grid.edges:  # Features come in the order of their labels' counts, which may tie.
            features = sorted(derivation.features, key=lambda feature: feature.name)
            derivation = derivation.model_copy(update={"features": features})
            # Events are copied no faster than they are derived, and the future split of sequences
            # depends on the whole part.
            if not derivation.events and not self._kind.view.is_sequence:
                self.movable_times = cutoffs
        self._derivation = derivation
        # These change from week to week. `_length_of_events` says where the length matters.
        changing = {"log_users": True, "log_end": True, "events": {"is_optional", "length"}}
        self._definitions = fingerprint(
            derivation.model_dump(mode="json", exclude=changing),
            self._kind.settings(),
            self._has_passes,
            spec.data.sequence,
            all(cutoff % 1 == 0 for cutoff in cutoffs),  # which decides the type of their column
        )

    def _most_examples(self, rows_per_user: np.ndarray) -> int:
        assert self.spec.cutoffs
        per_row = np.ceil(self.spec.cutoffs.active_length / self._kind.spacing)
        return int(np.minimum(rows_per_user * per_row, len(self._times.cutoffs)).sum())

    def _cutoffs(self, block: int) -> list[float]:
        start, stop = self.grid.limits(block)
        return [cutoff for cutoff in self._times.cutoffs if start <= cutoff < stop]

    def _reach(self, block: int, table: str) -> float:
        """No example of the block depends on a row of the table at or after this time."""
        if not self._times.cutoffs:
            return np.inf
        newest = max(self._cutoffs(block), default=-np.inf)
        if table != MAIN:
            return newest
        return max([newest + max(self._times.label_spans), *self._later_span(block)])

    def _later_span(self, block: int) -> tuple[float, ...]:
        """Is empty unless the block has the cut-off whose examples hold the later events."""
        span = span_of_later_events(self._times) if self._has_passes else ()
        return span if span and span[0] in self._cutoffs(block) else ()

    def _length_of_events(self, bucket: Bucket, block: int) -> int | None:
        """Is None unless the limit on an example's steps may cut some user's past in the block."""
        sequence = self._derivation.events
        if not sequence:
            return None
        oldest = bucket.events[sequence.table].segments["first"].min(initial=np.inf)
        span = sequence.length * parse_duration(sequence.bucket or 0)
        return None if span and self._reach(block, MAIN) < oldest + span else sequence.length

    def depends_on(self, bucket: Bucket, block: int) -> list[Any]:
        times, reach = self._times, self._reach(block, MAIN)
        inputs: list[Any] = [self._definitions, self._length_of_events(bucket, block)]
        for name, events in bucket.events.items():
            inputs.append(events.keys_of(events.between(-np.inf, self._reach(block, name))))
        if not times.cutoffs:
            return [*inputs, times.period]
        cutoffs = self._cutoffs(block)
        held_out_from = max([min(times.first_held_out(), reach), *cutoffs[:1]])
        inputs += [cutoffs, min(times.coverage.end, reach), held_out_from]
        return [*inputs, self._later_span(block)]

    def write(self, bucket: Bucket) -> dict[int, RowCounts]:
        counts = self._write_from_events(bucket) if bucket.blocks else {}
        return counts | (self._move(bucket) if bucket.moved else {})

    def _move(self, bucket: Bucket) -> dict[int, RowCounts]:
        """Writes the `moved` blocks. The earlier files have other users and times too."""
        main, counts = self.tables[MAIN], defaultdict(RowCounts)
        position_of = bucket.router(MAIN, main)
        for block, files in bucket.moved.items():
            number = self.grid.part_number(bucket.number, block)
            with PartWriter(self._pending, number, main.keys.user, period=None) as writer:
                for split in [split for split in files if files[split]]:
                    rows = pa.concat_tables(read_as_written(self.store, f) for f in files[split])
                    users = position_of(restore_canonical_ids(rows)[main.keys.user])
                    is_own = (users >= 0) & (self.grid.blocks_of(main.times(rows)) == block)
                    rows = rows.take(np.flatnonzero(is_own)[users[is_own].argsort(kind="stable")])
                    counts[block].add_hashes(self._hashes(restore_canonical_ids(rows), split))
                    writer.write(split, rows.combine_chunks())
        return dict(counts)

    def _hashes(self, examples: pa.Table, split: str) -> np.ndarray:
        seed = SPLITS.index("train" if split == FUTURE else split)
        return _hash_rows(examples, self.spec.data.time, seed)

    def _write_from_events(self, bucket: Bucket) -> dict[int, RowCounts]:
        events = {name: self._read(bucket, name) for name in self.tables}
        counts: dict[int, RowCounts] = defaultdict(RowCounts)
        is_sequence, grid = self._kind.view.is_sequence, self.grid
        future = PartWriter.Future.WITH_HISTORY if is_sequence else PartWriter.Future.HELD_OUT_ROWS
        for index, split in enumerate(SPLITS):
            first, end = np.searchsorted(bucket.splits, [index, index + 1])
            shards = (
                shard
                for group in groups_of_users(events, int(first), int(end))
                for shard in self._derive(group, split, bucket.blocks, counts)
            )
            if not grid.edges:
                self.write_part(bucket, 0, split, (shard.table for shard in shards), future)
                continue
            by_block = [
                partition_rows(shard.table, grid.blocks_of(shard.timeline.times), grid.blocks)
                for shard in shards
            ]
            for block in bucket.blocks if by_block else []:
                rows = pa.concat_tables(tables[block] for tables in by_block)
                self.write_part(bucket, block, split, [rows.combine_chunks()], future)
        return dict(counts)

    def _times_of(self, blocks: list[int]) -> ExampleTimes:
        """Leaves out the other blocks' cut-offs, unless their column's type may depend on them."""
        if self._kind.spacing % 1:
            return self._times
        cutoffs = [cutoff for block in blocks for cutoff in self._cutoffs(block)]
        return self._times.model_copy(update={"cutoffs": cutoffs})

    def _read(self, bucket: Bucket, name: str) -> Events:
        table, events = self.tables[name], bucket.events[name]
        # The last of the blocks may have no cut-off, if it lies in a lost period.
        is_read = events.between(-np.inf, max(self._reach(block, name) for block in bucket.blocks))
        rows = pa.concat_tables(events.read(self.store, is_read) or [table.empty()])
        users = bucket.router(name, table)(rows[table.keys.user])
        if (users < 0).any():
            rows, users = rows.filter(users >= 0), users[users >= 0]
        return as_events(table, rows, users)

    def _derive(
        self, events: dict[str, Events], split: str, blocks: list[int], counts: dict[int, RowCounts]
    ) -> Iterator[Events]:
        """Yields the blocks' examples with their features and labels, and adds to `counts`."""
        kind, times, grid = self._kind, self._times, self.grid

        def without(examples: Events, mask: np.ndarray, reason: str) -> Events:
            for block, count in enumerate(
                np.bincount(grid.blocks_of(examples.timeline.times[mask]))
            ):
                counts[block].dropped[reason] += int(count)
            return keep(examples, ~mask)

        if not len(events[MAIN]):
            return
        examples = kind.for_training(events[MAIN], self._times_of(blocks))
        if kind.one_per_row:
            counts[0].dropped[_ONLY_HISTORY] += len(events[MAIN]) - len(examples)
        examples = keep(examples, np.isin(grid.blocks_of(examples.timeline.times), blocks))
        hidden_from = np.inf
        if split != "test":
            hidden_from = times.first_held_out()
            overlaps = times.overlaps_holdout(examples.timeline.times)
            examples = without(examples, overlaps, "examples whose labels reach into split.holdout")
        if split == "val" and times.period:
            is_late = times.period.held_out(examples.table)
            examples = without(
                examples, is_late, "examples of validation users within split.holdout"
            )

        for shard in with_features(self._derivation, examples, events, kind.view):
            table = kind.add_labels(shard, events[MAIN], times, hidden_from)
            if self._has_passes:
                rows = Events(table, shard.timeline)
                table = with_later_events(self._derivation, rows, events[MAIN], times)
            if times.cutoffs:
                hashes = self._hashes(table, split)
                own_blocks = grid.blocks_of(shard.timeline.times)
                for block in blocks:
                    counts[block].add_hashes(hashes[own_blocks == block])
            yield Events(table, shard.timeline)


def _hash_rows(table: pa.Table, exact_column: str | None, seed: int) -> np.ndarray:
    """Hashes fractions in single precision, in which the order of a sum's terms hardly shows."""
    hashes = np.full(len(table), seed, np.uint64)
    for name in sorted(set(table.column_names) - {WRITTEN_ID}):
        cells = table[name]
        hashes += hash_cells(cells, is_exact=True) if name == exact_column else _hash_column(cells)
        hashes *= _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
    return hashes


def _hash_column(cells: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_floating(cells.type):
        with np.errstate(over="ignore"):
            return cells.to_numpy().astype(np.float32).view(np.uint32)
    if not pa.types.is_list(cells.type):
        return hash_cells(cells, is_exact=True)
    items, lengths = pc.list_flatten(cells), pc.list_value_length(cells).fill_null(0).to_numpy()
    is_struct = pa.types.is_struct(items.type)
    table = pa.Table.from_struct_array(items) if is_struct else pa.table({"item": items})
    ends = lengths.cumsum()
    positions = concatenated_ranges(np.zeros_like(lengths), lengths)
    hashes = _hash_rows(table.append_column(" position", [positions]), None, seed=0)
    totals = np.concatenate([np.zeros(1, np.uint64), hashes.cumsum()])
    return totals[ends] - totals[ends - lengths] + cells.is_null().to_numpy()
