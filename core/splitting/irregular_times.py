"""Counts the repeated times and the gaps in the series that have been written.

Blocks of time are counted one after another, each with the last row of every series before it.
Those rows are kept as they are before the newest block, so that a later run goes on from there.
"""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..documents import fingerprint
from ..examples.windows import Windows
from ..io.writing import from_parquet, to_parquet
from ..parallel import map_parts
from ..runs.outputs.split_reader import Splits, join_blocks
from ..runs.outputs.splits import SPLITS, PartIndex
from ..runs.outputs.step_output import PendingOutput
from .reuse import EarlierSplits


class _Job(NamedTuple):
    files: list[str]  # of one split's users in one bucket, oldest first
    key: str  # of all but the newest of them
    #: An earlier run has counted this many of the files, and kept their last rows at the path.
    files_counted: int = 0
    last_rows_path: str = ""
    counts: Counter[str] | None = None


def count_irregular_times(
    windows: Windows,
    written: Splits,
    index: PartIndex,
    earlier: EarlierSplits,
    pending: PendingOutput,
) -> Counter[str]:
    """Also adds to the index what a later run needs."""
    blocks, content_keys = written.output.summary.time_blocks, written.output.content_keys(index)
    groups = [files for split in SPLITS for files in written.output.files_by_users(split)]

    def count_file(file: str) -> Counter[str]:
        tables = written.read(file, windows.columns)
        return sum(map(windows.count_irregular_times, tables), Counter())

    if not blocks:
        return sum(map_parts(count_file, [file for (file,) in groups]), Counter())

    def key_of(files: list[str]) -> str:
        return fingerprint([content_keys[file] for file in files], windows.max_gap)

    def plan(files: list[str]) -> _Job:
        job = _Job(files, key_of(files[:-1]))
        for number in range(len(files) - 1, 0, -1):
            key = key_of(files[:number])
            if output := earlier.output_with(_file_name(key)):
                path, counts = output.path(_file_name(key)), earlier.irregular_times(key)
                return job._replace(files_counted=number, last_rows_path=path, counts=counts)
        return job

    def count(job: _Job) -> tuple[Counter[str], Counter[str]]:
        """Returns the counts without the newest file, and with it."""
        last_rows, start, counts = [], 0, Counter[str]()
        if job.counts is not None:
            with suppress(pa.ArrowException, OSError):  # All files are counted instead.
                last_rows = [from_parquet(pending.store.require(job.last_rows_path))]
                start, counts = job.files_counted, job.counts
        before = counts
        for file in job.files[start:]:
            if file == job.files[-1] and last_rows:
                content = to_parquet(last_rows[0], use_dictionary=False, write_page_checksum=True)
                pending.write(_file_name(job.key), content)
            table = join_blocks([*last_rows, *written.read(file, windows.columns)], blocks)
            before, counts = counts, counts + windows.count_irregular_times(table)
            last_rows = [table.filter(np.append(~windows.continues_sequence(table), True))]
        return before, counts

    jobs, total = [plan(files) for files in groups], Counter[str]()
    for job, (before, counts) in zip(jobs, map_parts(count, jobs), strict=True):
        index.irregular_times[job.key] = before
        total += counts
    return total


def _file_name(key: str) -> str:
    return f"_last_rows/{key}.pq"
