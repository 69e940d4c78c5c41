"""Writes each split's examples: as the rows were read, or after a shuffle by user."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..examples.definitions import MAIN
from ..examples.kinds import example_kind
from ..examples.period import Period
from ..examples.tables import cells_per_user, shuffle_by_user
from ..io.shuffle import ExternalSort, Router, pack_users, partition_rows
from ..io.source import Source
from ..io.users.user_column import restore_written_ids
from ..parallel import in_threads
from ..progress import ProgressBar, emit
from ..runs.outputs.splits import FUTURE, SPLITS, part_name
from ..runs.outputs.step_output import PendingOutput
from ..runs.records import Snapshot
from ..spec import Spec
from .derived import RowCounts, derive_examples
from .history_plan import HistoryPlan
from .parts import EMPTY_PART
from .plan import SplitPlan
from .reuse import EarlierSplits


def write_splits(
    snapshot: Snapshot,
    plan: SplitPlan,
    earlier: EarlierSplits,
    pending: PendingOutput,
) -> RowCounts:
    """Writes all splits."""
    spec = snapshot.spec
    if plan.history:
        return _write_derived(snapshot, plan, plan.history, pending)
    if example_kind(spec).view.is_sequence:
        return _write_sorted(spec, plan, pending)
    _write_as_read(plan, spec.data.user, earlier, pending)
    return RowCounts()


class PartWriter(ExitStack):
    """Writes one numbered Parquet file in each split, opening each at its first row."""

    def __init__(
        self, pending: PendingOutput, number: int, user: str, period: Period | None, windowed: bool
    ) -> None:
        super().__init__()
        self._pending = pending
        self._number = number
        self._user = user
        self._period = period
        self._windowed = windowed
        self._writers: dict[str, pq.ParquetWriter] = {}

    def write(self, split: str, table: pa.Table) -> None:
        """Appends rows to a split. Training users' held-out rows go to the future split."""
        if self._period and split != "test":
            is_held_out = self._period.held_out(table)
            if is_held_out.any():
                if split == "train":
                    # A window in the held-out period also needs the rows before it.
                    self._append(FUTURE, table if self._windowed else table.filter(is_held_out))
                table = table.filter(~is_held_out)
        self._append(split, table)

    def _append(self, split: str, table: pa.Table) -> None:
        if not len(table):
            return
        table = restore_written_ids(table, self._user)
        if split not in self._writers:
            path = self._pending.path(part_name(split, self._number))
            stream = self.enter_context(self._pending.store.create(path))
            self._writers[split] = self.enter_context(_open_parquet(stream, table.schema))
        self._writers[split].write_table(table, row_group_size=len(table))


def _open_parquet(stream: pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    # Measured floats hardly compress, and trying takes most of the step's time.
    floats = {field.name for field in schema if pa.types.is_floating(field.type)}
    return pq.ParquetWriter(
        stream,
        schema,
        use_dictionary=[field.name for field in schema if field.type == pa.string()],
        compression={name: "none" if name in floats else "snappy" for name in schema.names},
        write_statistics=False,
        write_page_checksum=True,
        write_batch_size=1 << 16,
        max_rows_per_page=1 << 18,
    )


def _read_part(
    source: Source, number: int, period: Period | None, bar: ProgressBar
) -> Iterator[pa.Table]:
    for table in source.group_tables(source.groups[number], written_ids=True):
        yield period.within(table) if period else table
        bar.advance(len(table))


def _write_as_read(
    plan: SplitPlan, user: str, earlier: EarlierSplits, pending: PendingOutput
) -> None:
    """Copies rows to their splits in input order."""
    source, period = plan.source, plan.summary.period
    split_router = Router(plan.users.ids, plan.splits, source.schema.field(user).type)
    bar = ProgressBar(sum(part.rows for part in source.parts), "writing splits")

    def write_part(number: int) -> int:
        """Returns the number of input files that an earlier run has split already."""
        key, group = plan.part_index.part_keys[number], source.groups[number]
        if key == EMPTY_PART or earlier.copy_part(key, pending, number):
            bar.advance(sum(part.rows for part in group))
            return 0 if key == EMPTY_PART else len(group)
        with PartWriter(pending, number, user, period, windowed=False) as writer:
            for table in _read_part(source, number, period, bar):
                by_split = partition_rows(table, split_router(table[user]), len(SPLITS))
                for split, rows in zip(SPLITS, by_split, strict=True):
                    writer.write(split, rows)
        return 0

    reused_files = sum(in_threads(write_part, range(len(source.groups))))
    if reused_files:
        emit("note", f"reused the splits of {reused_files:,} of {len(source.parts):,} input files")


class _Buckets:
    """Packs the users into buckets that each fit in memory, and belong to one split."""

    def __init__(self, plan: SplitPlan, cells_per_user: np.ndarray) -> None:
        # Users are ordered by hash within a split, so that each row group is a fair sample of them.
        order = np.lexsort((plan.users.keys, plan.splits))
        by_split = []
        self._splits: list[str] = []
        for index, split in enumerate(SPLITS):
            buckets = pack_users(cells_per_user[order[plan.splits[order] == index]], column_count=1)
            by_split.append(buckets + len(self._splits))
            self._splits += [split] * (buckets[-1] + 1)
        buckets = np.concatenate(by_split)
        self._own = range(len(self._splits))
        self._period = plan.summary.period
        is_own = np.isin(buckets, self._own)
        self.ids = plan.users.ids.take(order[is_own])
        self.of_ids = buckets[is_own]
        self.rows = int(plan.users.rows[order[is_own]].sum())

    def write(
        self,
        spec: Spec,
        pending: PendingOutput,
        examples_of: Callable[[int, str, RowCounts], Iterator[pa.Table]],
    ) -> RowCounts:
        """Writes the tables that `examples_of` yields for each bucket, given it and its split.

        With windows, a table holds whole users, so later steps can take each row group by itself.
        """
        view, user = example_kind(spec).view, spec.data.user

        def write_bucket(bucket: int) -> RowCounts:
            split, counts = self._splits[bucket], RowCounts()
            with PartWriter(pending, bucket, user, self._period, view.is_sequence) as writer:
                for table in examples_of(bucket, split, counts):
                    writer.write(split, table)
                    counts.time_irregularities += view.count_irregular_times(table)
            return counts

        return sum(in_threads(write_bucket, self._own), RowCounts())


def _write_sorted(spec: Spec, plan: SplitPlan, pending: PendingOutput) -> RowCounts:
    source, data = plan.source, spec.data
    buckets = _Buckets(plan, plan.users.rows * len(source.schema))
    if not len(buckets.ids):
        return RowCounts()
    folder, user = pending.path("_unordered"), source.schema.field(data.user)
    sorter = ExternalSort(pending.store, folder, user, buckets.ids, buckets.of_ids)
    bar = ProgressBar(sum(part.rows for part in source.parts) + buckets.rows, "ordering rows")

    def spill_part(number: int) -> None:
        sorter.add_part(number, _read_part(source, number, plan.summary.period, bar))

    def examples_of(bucket: int, split: str, counts: RowCounts) -> Iterator[pa.Table]:
        for table in sorter.read_sorted(bucket, data.sequence, data.time):
            yield table
            bar.advance(len(table))

    list(in_threads(spill_part, range(len(source.groups))))
    counts = buckets.write(spec, pending, examples_of)
    sorter.discard()
    return counts


def _write_derived(
    snapshot: Snapshot,
    plan: SplitPlan,
    history: HistoryPlan,
    pending: PendingOutput,
) -> RowCounts:
    tables = history.open_tables(snapshot, plan.source)
    buckets = _Buckets(plan, cells_per_user(tables.values(), plan.users.ids))
    if not len(buckets.ids):
        return RowCounts()
    rows_to_read = sum(part.rows for table in tables.values() for part in table.source.parts)
    bar = ProgressBar(rows_to_read + buckets.rows, "deriving examples")
    folder = pending.path("_unordered")
    groups = shuffle_by_user(
        tables, buckets.ids, buckets.of_ids, pending.store, folder, bar.advance
    )

    def examples_of(bucket: int, split: str, counts: RowCounts) -> Iterator[pa.Table]:
        for events in groups.read(bucket):
            yield from derive_examples(snapshot.spec, history, events, split, counts)
            bar.advance(len(events[MAIN]))

    counts = buckets.write(snapshot.spec, pending, examples_of)
    groups.discard()
    return counts
