"""Scans a table for its sampled users' rows and its times, reading only the files that are new."""

from typing import NamedTuple

import pyarrow as pa

from ..documents import fingerprint
from ..examples.tables import (
    GroupScan,
    InputTable,
    TableScan,
    join_scans,
    rows_per_user,
    scan_group,
    user_router,
)
from ..io.writing import from_parquet, to_parquet
from ..parallel import map_parts
from ..runs.outputs.splits import PartIndex
from ..runs.outputs.step_output import PendingOutput
from ..spec.evaluation import Checks
from .reuse import EarlierSplits


class StoredScans(NamedTuple):
    """Keeps each group's sampled rows in the output, and its histogram of times in the index."""

    earlier: EarlierSplits
    pending: PendingOutput
    part_index: PartIndex

    def scan(
        self, name: str, table: InputTable, sampled_ids: pa.Array, checks: Checks
    ) -> TableScan:
        source, router = table.source, user_router(table, sampled_ids)
        keys = [
            fingerprint(self.earlier.rows_key(source, group, table.columns), name)
            for group in source.groups
        ]
        scans: dict[int, GroupScan] = {}

        def read(numbers: list[int]) -> None:
            jobs = map_parts(lambda number: scan_group(table, router, number), numbers)
            scans.update(zip(numbers, jobs, strict=True))

        holders = {}
        for number, key in enumerate(keys):
            output, counts = (
                self.earlier.output_with(_file_name(key)),
                self.earlier.time_counts(key),
            )
            if output and counts:
                rows = from_parquet(self.pending.store.require(output.path(_file_name(key))))
                rows = rows.filter(router(rows[table.keys.user]) >= 0)
                scans[number], holders[number] = (rows.cast(table.empty().schema), counts), output
        read([number for number in range(len(keys)) if number not in holders])
        # As a table grows, fewer users are sampled. Otherwise the stored rows may lack some.
        if sum(len(rows) for rows, _ in scans.values()) != rows_per_user(table, sampled_ids).sum():
            read(list(holders))
            holders = {}

        for number, key in enumerate(keys):
            rows, self.part_index.time_counts[key] = scans[number]
            if number in holders:
                self.pending.reuse(holders[number], _file_name(key))
            else:
                self.pending.write(_file_name(key), to_parquet(rows, write_page_checksum=True))
        return join_scans(table, sampled_ids, [scans[n] for n in range(len(keys))], checks)


def _file_name(key: str) -> str:
    return f"_samples/{key}.pq"
