"""Scans a table for its sampled users' rows and its times, reading only the files that are new."""

from typing import NamedTuple

import pyarrow as pa

from ..documents import fingerprint
from ..examples.coverage import TimeCounts, find_coverage
from ..examples.tables import InputTable, TableScan, as_events, rows_per_user, user_router
from ..io.shuffle import Router
from ..io.writing import from_parquet, to_parquet
from ..parallel import map_parts
from ..runs.outputs.splits import PartIndex
from ..runs.outputs.step_output import PendingOutput
from ..spec.evaluation import Checks
from .reuse import EarlierSplits


class StoredScans(NamedTuple):
    """Keeps each group's sampled rows in the output, and its histogram of times in `index`."""

    earlier: EarlierSplits
    pending: PendingOutput
    index: PartIndex

    def scan(self, table: InputTable, sampled_ids: pa.Array, checks: Checks) -> TableScan:
        source, router = table.source, user_router(table, sampled_ids)
        keys = [
            fingerprint(self.earlier.rows_key(source, group, table.columns), table.keys)
            for group in source.groups
        ]
        scans: dict[int, tuple[pa.Table, TimeCounts]] = {}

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
            rows, self.index.time_counts[key] = scans[number]
            if number in holders:
                self.pending.reuse(holders[number], _file_name(key))
            elif _file_name(key) not in self.pending.names("_samples"):  # two tables may be alike
                self.pending.write(_file_name(key), to_parquet(rows, write_page_checksum=True))
        return join_scans(table, sampled_ids, [scans[n] for n in range(len(keys))], checks)


def _file_name(key: str) -> str:
    return f"_samples/{key}.pq"


def scan_group(table: InputTable, router: Router, number: int) -> tuple[pa.Table, TimeCounts]:
    sampled_rows, counts = [table.empty()], []
    for rows in table.source.group_tables(table.source.groups[number], table.columns):
        sampled_rows.append(rows.filter(router(rows[table.keys.user]) >= 0))
        if table.keys.time:
            counts.append(TimeCounts.of(table.times(rows)))
    return pa.concat_tables(sampled_rows), TimeCounts.merge(counts)


def join_scans(
    table: InputTable,
    sampled_ids: pa.Array,
    parts: list[tuple[pa.Table, TimeCounts]],
    checks: Checks,
) -> TableScan:
    rows = pa.concat_tables([rows for rows, _ in parts]).combine_chunks()
    counts = TimeCounts.merge(part_counts for _, part_counts in parts)
    coverage = find_coverage(counts, table.has_dates, checks)
    if 0 < len(sampled_ids) < 300 and len(rows) < sum(counts.rows) / 2:
        coverage.counts = counts
    users = user_router(table, sampled_ids)(rows[table.keys.user])
    return TableScan(as_events(table, rows, users), coverage, counts.rows_without_time)
