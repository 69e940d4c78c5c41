"""Writes the splits' files, and copies the rows of a plain table to them."""

from contextlib import ExitStack
from enum import Enum, auto

import pyarrow as pa
import pyarrow.parquet as pq

from ..examples.period import Period
from ..io.parts import count_files
from ..io.shuffle import Router, partition_rows
from ..io.users.user_column import restore_written_ids
from ..io.writing import open_part_writer
from ..parallel import map_parts
from ..progress import ProgressBar, emit
from ..runs.outputs.splits import FUTURE, SPLITS, part_name
from ..runs.outputs.step_output import PendingOutput
from .parts import EMPTY_PART
from .plan import SplitPlan
from .reuse import EarlierSplits


class PartWriter(ExitStack):
    """Writes one numbered Parquet file in each split, opening each at its first row."""

    class Future(Enum):
        """Says which of the training users' rows the future split gets."""

        HELD_OUT_ROWS = auto()
        #: A window in the held-out period also needs the rows before it, in the same table.
        WITH_HISTORY = auto()
        ALL_ROWS = auto()  # because the held-out rows may be in another part

    def __init__(
        self,
        pending: PendingOutput,
        number: int,
        user: str,
        period: Period | None,
        future: Future = Future.HELD_OUT_ROWS,
    ) -> None:
        super().__init__()
        self._pending = pending
        self._number = number
        self._user = user
        self._period = period
        self._future = future
        self._writers: dict[str, pq.ParquetWriter] = {}

    def write(self, split: str, table: pa.Table) -> None:
        """Appends rows to a split. Training users' held-out rows go to the future split."""
        if self._period and split != "test":
            is_held_out = self._period.held_out(table)
            if split == "train" and (is_held_out.any() or self._future == self.Future.ALL_ROWS):
                has_history = self._future != self.Future.HELD_OUT_ROWS
                self._append(FUTURE, table if has_history else table.filter(is_held_out))
            if is_held_out.any():
                table = table.filter(~is_held_out)
        self._append(split, table)

    def _append(self, split: str, table: pa.Table) -> None:
        if not len(table):
            return
        table = restore_written_ids(table, self._user)
        if split not in self._writers:
            path = self._pending.path(part_name(split, self._number))
            stream = self.enter_context(self._pending.store.create(path))
            self._writers[split] = self.enter_context(open_part_writer(stream, table.schema))
        self._writers[split].write_table(table, row_group_size=len(table))


def write_as_read(
    plan: SplitPlan, user: str, earlier: EarlierSplits, pending: PendingOutput
) -> None:
    """Copies rows to their splits in input order."""
    source, period = plan.source, plan.summary.period
    split_router = Router(plan.users.ids, plan.splits, source.schema.field(user).type)
    new_numbers, reused_parts = [], []
    for number, key in enumerate(plan.part_index.part_keys):
        if earlier.copy_part(key, pending, number):
            reused_parts += source.groups[number] if key != EMPTY_PART else []
        elif key != EMPTY_PART:
            new_numbers.append(number)
    rows = sum(part.rows for number in new_numbers for part in source.groups[number])
    bar = ProgressBar(rows, "writing splits")

    def write_part(number: int) -> None:
        with PartWriter(pending, number, user, period) as writer:
            for table in source.group_tables(source.groups[number], written_ids=True):
                used = period.within(table) if period else table
                by_split = partition_rows(used, split_router(used[user]), len(SPLITS))
                for split, rows in zip(SPLITS, by_split, strict=True):
                    writer.write(split, rows)
                bar.advance(len(table))

    list(map_parts(write_part, new_numbers))
    if reused_parts:
        reused, total = count_files(reused_parts), count_files(source.parts)
        emit("note", f"reused the splits of {reused:,} of {total:,} input files")
