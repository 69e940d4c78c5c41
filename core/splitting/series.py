"""Writes the rows of windows, in the order of users and times."""

from typing import Any

import numpy as np
import pyarrow as pa

from ..examples.definitions import MAIN, TableColumns
from ..examples.tables import InputTable
from ..io.shuffle import NOWHERE, partition_rows, sorted_by_user
from ..io.users.assignments import TRAIN
from ..runs.outputs.splits import SPLITS, RowCounts
from ..runs.outputs.step_output import PendingOutput
from ..spec import Spec
from .buckets import Bucket, BucketWriter
from .grid import Grid
from .plan import SplitPlan
from .writing import PartWriter


class SeriesWriter(BucketWriter):
    """A block holds the rows of its own time, so new rows leave the older blocks as they are."""

    def __init__(self, spec: Spec, plan: SplitPlan, pending: PendingOutput) -> None:
        super().__init__(spec, pending, period := plan.summary.period)
        source, keys = plan.source, TableColumns(user=spec.data.user, time=spec.data.time)
        self.tables = {MAIN: InputTable(source, keys, source.schema.names, written_ids=True)}
        self.needs_times = period is None  # A period leaves such rows out.
        rows = int(plan.users.rows.sum())
        self.grid = Grid.fitting(len(plan.users.ids), rows * len(source.schema))
        if coverage := plan.coverage:
            start, end = coverage.start, coverage.end
            if period:
                start, end = (
                    max(start, -np.inf if period.start is None else period.start),
                    period.end,
                )
            self.grid = self.grid.with_blocks(rows, start, end)

    def depends_on(self, bucket: Bucket, block: int) -> list[Any]:
        start, stop = self.grid.limits(block)
        events, period = bucket.events[MAIN], self.period
        inputs = [
            start,
            stop,
            events.keys_of(self._segments(bucket, block)),
            self.spec.data.sequence,
        ]
        if period:
            limits = [period.start, period.cutoff, period.end]
            # A limit matters to a block only as far as it lies inside.
            inputs += [
                limit if limit is None or start <= limit < stop else str(limit < start)
                for limit in limits
            ]
            inputs.append(self._future(bucket).name)
            if period.cutoff is not None and period.cutoff < stop:
                inputs.append(bucket.hash_of_users())  # Those who are new in it are left out.
        return inputs

    def _segments(self, bucket: Bucket, block: int) -> np.ndarray:
        start, stop = self.grid.limits(block)
        if self.period and self.period.start is not None:
            start = max(start, self.period.start)
        return bucket.events[MAIN].between(start, stop)

    def _future(self, bucket: Bucket) -> PartWriter.Future:
        users = bucket.users
        has_future = ((users.rows > users.early_rows) & (bucket.splits == TRAIN)).any()
        return PartWriter.Future.ALL_ROWS if has_future else PartWriter.Future.HELD_OUT_ROWS

    def write(self, bucket: Bucket) -> dict[int, RowCounts]:
        table, grid, data = self.tables[MAIN], self.grid, self.spec.data
        is_read = np.any([self._segments(bucket, block) for block in bucket.blocks], axis=0)
        position_of = bucket.router(MAIN, table)
        is_written = np.isin(np.arange(grid.blocks), bucket.blocks)
        splits, count = np.append(bucket.splits, 0), grid.blocks * len(SPLITS)
        pieces: list[list[pa.Table]] = [[] for _ in range(count)]
        for rows in bucket.events[MAIN].read(self.store, is_read):
            positions = position_of(rows[data.user])
            blocks = grid.blocks_of(table.times(rows))
            is_kept = (positions >= 0) & is_written[blocks]
            if self.period:
                is_kept &= self.period.includes(rows)
            destinations = np.where(is_kept, blocks * len(SPLITS) + splits[positions], NOWHERE)
            by_destination = partition_rows(rows, destinations, count)
            for own_pieces, own_rows in zip(pieces, by_destination, strict=True):
                if len(own_rows):
                    own_pieces.append(own_rows)
        for destination, own_pieces in enumerate(pieces):
            if own_pieces:
                rows = pa.concat_tables(own_pieces)
                own_pieces.clear()
                tables = sorted_by_user(
                    rows, position_of(rows[data.user]), data.sequence, data.time
                )
                block, split = divmod(destination, len(SPLITS))
                self.write_part(bucket, block, SPLITS[split], tables, self._future(bucket))
        return {}
