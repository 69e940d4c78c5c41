"""Writes each split's rows, in input order or, for windows, sorted by user and time."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..examples.period import Period
from ..examples.windows import Windows
from ..io.shuffle import ExternalSort, Router, pack_users, partition_rows
from ..io.source import Source
from ..io.users.user_column import restore_written_ids
from ..parallel import Share, in_threads
from ..progress import ProgressBar, emit
from ..runs.outputs.splits import FUTURE, SPLITS, part_name
from ..runs.outputs.step_output import PendingOutput
from .parts import EMPTY_PART
from .plan import SplitPlan
from .reuse import EarlierSplits

_GAP_FACTOR = 1.5  # a time step this many times the median counts as a gap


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


def write_as_read(
    plan: SplitPlan, user: str, earlier: EarlierSplits, pending: PendingOutput, share: Share
) -> None:
    """Copies rows to their splits in input order. Each pod copies a share of the input files."""
    source, period = plan.source, plan.summary.period
    split_router = Router(plan.users.ids, plan.splits, source.schema.field(user).type)
    bar = ProgressBar(sum(part.rows for part in source.parts) // share.total, "writing splits")

    def write_part(number: int) -> int:
        """Returns the number of input files that an earlier run has split already."""
        key, group = plan.part_index.part_keys[number], source.groups[number]
        if key == EMPTY_PART or earlier.copy_part(key, pending, number):
            bar.advance(sum(part.rows for part in group))
            return 0 if key == EMPTY_PART else len(group)
        with PartWriter(pending, number, user, period, windowed=False) as writer:
            for table in _read_part(source, number, period, bar):
                pieces = partition_rows(table, split_router(table[user]), len(SPLITS))
                for split, rows in zip(SPLITS, pieces, strict=True):
                    writer.write(split, rows)
        return 0

    reused_files = sum(in_threads(write_part, share.among(len(source.groups))))
    if reused_files:
        emit("note", f"reused the splits of {reused_files:,} of {len(source.parts):,} input files")


class _Buckets(NamedTuple):
    """Groups the users into buckets that each fit in memory and belong to one split."""

    user_order: np.ndarray  # indices into the plan's users
    bucket_of_user: np.ndarray  # for each user in that order
    split_of_bucket: list[str]


def assign_buckets(plan: SplitPlan, cells_per_user: np.ndarray) -> _Buckets:
    # Users are ordered by hash within a split, so that each row group is a fair sample of them.
    user_order = np.lexsort((plan.users.keys, plan.splits))
    buckets_by_split = []
    split_of_bucket: list[str] = []
    for index, split in enumerate(SPLITS):
        split_users = user_order[plan.splits[user_order] == index]
        buckets = pack_users(cells_per_user[split_users], column_count=1)
        buckets_by_split.append(buckets + len(split_of_bucket))
        bucket_count = buckets[-1] + 1
        split_of_bucket += [split] * bucket_count
    return _Buckets(user_order, np.concatenate(buckets_by_split), split_of_bucket)


def write_in_order(
    plan: SplitPlan, windows: Windows, pending: PendingOutput, share: Share
) -> Counter[str]:
    """Writes rows sorted by user and time, and returns counts of irregular time steps.

    A row group holds whole users, so later steps can cut each group into windows by itself.
    Each pod writes a share of the users, and therefore reads all input files.
    """
    source = plan.source
    period = plan.summary.period
    user_order, bucket_of_user, split_of_bucket = assign_buckets(
        plan, plan.users.rows * len(source.schema)
    )
    own_buckets = share.among(len(split_of_bucket))
    is_own_user = np.isin(bucket_of_user, own_buckets)
    if not is_own_user.any():
        return Counter()
    own_users = user_order[is_own_user]
    sorter = ExternalSort(
        pending.store,
        pending.path(f"_unordered-{share.number}"),
        source.schema.field(windows.user),
        plan.users.ids.take(own_users),
        bucket_of_user[is_own_user],
    )
    rows_to_read = sum(part.rows for part in source.parts)
    rows_to_write = int(plan.users.rows[own_users].sum())
    bar = ProgressBar(rows_to_read + rows_to_write, "ordering rows")

    def spill_part(number: int) -> None:
        sorter.add_part(number, _read_part(source, number, period, bar))

    def write_bucket(bucket: int) -> Counter[str]:
        counts: Counter[str] = Counter()
        with PartWriter(pending, bucket, windows.user, period, windowed=True) as writer:
            for table in sorter.read_sorted(bucket, windows.sequence, windows.time):
                writer.write(split_of_bucket[bucket], table)
                counts += _count_irregular_steps(windows, table)
                bar.advance(len(table))
        return counts

    list(in_threads(spill_part, range(len(source.groups))))
    counts = sum(in_threads(write_bucket, own_buckets), Counter())
    sorter.discard()
    return counts


def _count_irregular_steps(windows: Windows, table: pa.Table) -> Counter[str]:
    """Counts repeated times and gaps between consecutive rows of the same series."""
    steps = windows.time_gaps(table)[windows.continues_sequence(table)]
    positive_steps = steps[steps > 0]
    median_step = 0
    if len(positive_steps):
        median_step = np.quantile(positive_steps[:10_000], 0.5, method="lower")
    gaps = np.count_nonzero(positive_steps > _GAP_FACTOR * median_step)
    series_breaks = np.count_nonzero(positive_steps > (windows.max_gap or np.inf))
    return Counter(
        {
            "rows with the same time as the row before": len(steps) - len(positive_steps),
            f"gaps of over {_GAP_FACTOR} times the usual step": int(gaps),
            "gaps that start a new series": int(series_breaks),
        }
    )
