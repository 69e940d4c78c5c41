"""Writes the rows: as they come, or for windows by user and in time order."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...core.features.period import Period
from ...core.features.windows import Windows
from ...core.outputs.splits import FUTURE, SPLITS
from ...core.outputs.step_output import PendingOutput
from ...core.parallel import Share, in_threads
from ...core.progress import ProgressBar
from ...core.tables.external_sort import ExternalSort, pack_users
from ...core.tables.routing import Router, partition_rows
from ...core.tables.source import Source
from .plan import SplitPlan

_GAP = 1.5  # times the usual step


class _PartWriter(ExitStack):
    """A file for each split, opened at its first row."""

    def __init__(
        self, pending: PendingOutput, number: int, period: Period | None, windowed: bool
    ) -> None:
        super().__init__()
        self._period, self._windowed = period, windowed
        self._draft, self._number = pending, number
        self._writers: dict[str, pq.ParquetWriter] = {}

    def write(self, split: str, table: pa.Table) -> None:
        if self._period and split != "test" and (late := self._period.held_out(table)).any():
            if split == "train":
                self._append(FUTURE, table if self._windowed else table.filter(late))
            table = table.filter(~late)
        self._append(split, table)

    def _append(self, split: str, table: pa.Table) -> None:
        if not len(table):
            return
        if split not in self._writers:
            path = self._draft.path(f"{split}/part-{self._number:06}.parquet")
            stream = self.enter_context(self._draft.store.create(path))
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
        write_batch_size=1 << 16,
        max_rows_per_page=1 << 18,
    )


def _tables(
    source: Source, number: int, period: Period | None, bar: ProgressBar
) -> Iterator[pa.Table]:
    for table in source.tables(source.parts[number]):
        yield period.within(table) if period else table
        bar.advance(len(table))


def write_as_read(plan: SplitPlan, user: str, pending: PendingOutput, share: Share) -> None:
    """A share is some of the files."""
    source, users, splits, summary = plan
    period = summary.period
    split_of = Router(users.ids, splits, source.schema.field(user).type)
    bar = ProgressBar(sum(part.rows for part in source.parts) // share.total, "writing splits")

    def copy(number: int) -> None:
        with _PartWriter(pending, number, period, windowed=False) as writer:
            for table in _tables(source, number, period, bar):
                pieces = partition_rows(table, split_of(table[user]), len(SPLITS))
                for split, rows in zip(SPLITS, pieces, strict=True):
                    writer.write(split, rows)

    list(in_threads(copy, share.among(len(source.parts))))


def write_in_order(
    plan: SplitPlan, windows: Windows, pending: PendingOutput, share: Share
) -> Counter[str]:
    """A row group holds whole users, so later steps can window each by itself.

    A share is some of the users, and so reads all files. Returns what was odd about the times.
    """
    source, users, splits, summary = plan
    period = summary.period
    # By hash within a split, so that each row group is a fair sample of its users.
    order = np.lexsort((users.keys, splits))
    buckets, split_of_bucket = [], []
    for index, split in enumerate(SPLITS):
        packed = pack_users(users.rows[order[splits[order] == index]], len(source.schema))
        buckets.append(packed + len(split_of_bucket))
        split_of_bucket += [split] * (packed[-1] + 1)
    own, bucket_of_user = share.among(len(split_of_bucket)), np.concatenate(buckets)
    if not (ours := np.isin(bucket_of_user, own)).any():
        return Counter()
    user, ids = source.schema.field(windows.user), users.ids.take(order[ours])
    scratch = pending.path(f"_unordered-{share.number}")
    ordering = ExternalSort(pending.store, scratch, user, ids, bucket_of_user[ours])
    rows = sum(part.rows for part in source.parts) + int(users.rows[order[ours]].sum())
    bar, parts = ProgressBar(rows, "ordering rows"), range(len(source.parts))
    list(in_threads(lambda n: ordering.add_part(n, _tables(source, n, period, bar)), parts))

    def write(bucket: int) -> Counter[str]:
        counts: Counter[str] = Counter()
        with _PartWriter(pending, bucket, period, windowed=True) as writer:
            for table in ordering.read_sorted(bucket, windows.sequence, windows.time):
                writer.write(split_of_bucket[bucket], table)
                counts += _irregularities(windows, table)
                bar.advance(len(table))
        return counts

    counts = sum(in_threads(write, own), Counter())
    ordering.discard()
    return counts


def _irregularities(windows: Windows, table: pa.Table) -> Counter[str]:
    pauses = windows.time_gaps(table)[windows.continues_sequence(table)]
    moving = pauses[pauses > 0]
    usual = np.quantile(moving[:10_000], 0.5, method="lower") if len(moving) else 0
    counts = {
        "rows with the same time as the row before": len(pauses) - len(moving),
        f"gaps of over {_GAP} times the usual step": np.count_nonzero(moving > _GAP * usual),
        "gaps that start a new series": np.count_nonzero(moving > (windows.max_gap or np.inf)),
    }
    return Counter({what: int(count) for what, count in counts.items()})
