"""Tells new rows from those that earlier runs have checked, by a sample of the rows' hashes.

The sample is the rows with the lowest hashes. Every run therefore samples the same rows, however
the files are cut, ordered or rewritten.
"""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...core.documents import DamagedFile
from ...core.errors import Failure
from ...core.outputs.split_reader import Shard, Splits
from ...core.outputs.splits import FUTURE
from ...core.parallel import in_threads
from ...core.spec import Spec
from ...core.tables.cells import Cells, as_numbers

#: The batch of the rows that have passed the checks.
PASSED = 0
_FORMAT = 1
_NO_LIMIT = 2**64 - 1
_MAX_ROWS_SAMPLED = 200_000
_MAX_CELLS_SAMPLED = 10_000_000
_MAX_CELLS_HASHED = 20_000_000
_MIN_COLUMNS_HASHED = 3
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class SeenRows(NamedTuple):
    """The content of `seen_rows.parquet`."""

    keys: np.ndarray  # in ascending order
    #: For each key, PASSED, or the number of the stopped run that first had the row.
    batches: np.ndarray
    columns: list[str]  # those that are hashed
    limit: int  # Nothing is known about rows with higher hashes.
    missing: dict[str, float]  # each column's missing share, when the rows last passed
    stopped_runs: list[str]  # their ids, by number from 1
    identity: int | None = None  # the sample's, when the rows last passed

    @classmethod
    def empty(cls, columns: list[str]) -> "SeenRows":
        return cls(np.zeros(0, np.uint64), np.zeros(0, np.int64), columns, _NO_LIMIT, {}, [])

    @classmethod
    def from_bytes(cls, content: bytes, source: str) -> "SeenRows":
        try:
            table = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()
            header = json.loads(table.schema.metadata[b"userfold"])
            if header.pop("format") > _FORMAT:
                raise Failure(f"{source} was written by a newer userfold. Upgrade userfold.")
            return cls(table["key"].to_numpy(), table["batch"].to_numpy(), **header)
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
            raise DamagedFile(f"{source} is damaged.") from None

    def to_bytes(self) -> bytes:
        header = {"format": _FORMAT} | self._asdict()
        columns = {"key": header.pop("keys"), "batch": header.pop("batches")}
        table = pa.table(columns, metadata={"userfold": json.dumps(header)})
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, use_dictionary=["batch"], write_page_checksum=True)
        return sink.getvalue().to_pybytes()

    def batches_of(self, keys: np.ndarray) -> np.ndarray:
        """Returns the batch of each row. Rows that no run has had get the next number."""
        next_batch = len(self.stopped_runs) + 1
        indices = np.searchsorted(self.keys, keys)
        is_seen = np.append(self.keys, np.uint64(0))[indices] == keys
        return np.where(is_seen, np.append(self.batches, next_batch)[indices], next_batch)

    def after_stop(self, keys: np.ndarray, run: str) -> "SeenRows":
        """Adds a stopped run's rows. Rows that passed stay known, as they may be put back."""
        passed = self.keys[self.batches == PASSED]
        all_keys = np.union1d(passed, keys[keys < self.limit])
        return self._replace(
            keys=all_keys, batches=self.batches_of(all_keys), stopped_runs=[*self.stopped_runs, run]
        )


class RowSample(NamedTuple):
    """Locates the sampled rows of the training users, in the order of the splits."""

    keys: np.ndarray
    shard_numbers: np.ndarray
    rows: np.ndarray  # within their shards
    shards: list[Shard]
    limit: int
    #: A hash of all rows' users and times. It stays the same if cells are only edited.
    identity: int

    def read(self, splits: Splits, columns: list[str]) -> pa.Table:
        def read_shard(number: int) -> pa.Table:
            table = splits.read_shard(self.shards[number], columns)
            return table.take(self.rows[self.shard_numbers == number])

        return pa.concat_tables(in_threads(read_shard, np.unique(self.shard_numbers).tolist()))


def columns_to_hash(spec: Spec, features: list[str], row_count: int) -> list[str]:
    """Leaves out the targets, because a label that arrives late does not make its row new."""
    names = dict.fromkeys(name for name in (spec.data.user, spec.data.time, *features) if name)
    count = max(_MAX_CELLS_HASHED // row_count, _MIN_COLUMNS_HASHED)
    return [name for name in names if name not in spec.tasks][:count]


def sample_rows(splits: Splits, spec: Spec, hashed: list[str], column_count: int) -> RowSample:
    """Samples the training users' rows, with those that `split.holdout` keeps out of training."""
    size = min(_MAX_ROWS_SAMPLED, _MAX_CELLS_SAMPLED // column_count)
    train_shards = splits.shards("train")
    shards = train_shards + splits.shards(FUTURE)
    period = splits.period()
    limit = _NO_LIMIT
    identities = np.zeros(len(shards), np.uint64)

    def hash_shard(number: int) -> np.ndarray:
        """Returns a column for each row below the limit: its hash, shard and position."""
        table = splits.read_shard(shards[number], hashed)
        hashes = np.zeros(len(table), np.uint64)
        for name in hashed:
            is_exact = name in (spec.data.user, spec.data.time)
            hashes = hashes * _HASH_MULTIPLIER + _hash_cells(table[name], is_exact)
            if is_exact:  # The user and the time come first.
                identities[number] = hashes.sum()
        is_candidate = hashes < limit
        if period and number >= len(train_shards):  # With windows, it repeats earlier rows.
            is_candidate &= period.held_out(splits.read_shard(shards[number], [period.column]))
        rows = np.flatnonzero(is_candidate).astype(np.uint64)
        return np.stack([hashes[rows], np.full_like(rows, number), rows])

    sample = np.zeros((3, 0), np.uint64)
    for candidates in in_threads(hash_shard, range(len(shards))):
        sample = np.concatenate([sample, candidates], axis=1)
        if sample.shape[1] > size:
            limit = min(limit, int(np.partition(sample[0], size)[size]))
        sample = sample[:, sample[0] < limit]
    keys = _number_repeats(sample[0])
    return RowSample(keys, sample[1], sample[2], shards, limit, int(identities.sum()))


def _hash_cells(cells: Cells, is_exact: bool) -> np.ndarray:
    if cells.type == pa.string():
        encoded = pc.dictionary_encode(cells.fill_null("").combine_chunks())
        labels = encoded.dictionary.to_numpy(zero_copy_only=False)
        return pd.util.hash_array(labels, categorize=False)[encoded.indices.to_numpy()]
    # Reading and writing a CSV file again may change the last digits of its measurements.
    with np.errstate(over="ignore"):
        values = as_numbers(cells).astype(np.float64 if is_exact else np.float32)
    values[np.isnan(values)] = -np.inf
    return pd.util.hash_array(values)


def _number_repeats(hashes: np.ndarray) -> np.ndarray:
    """Adds 1 to the second of equal hashes, and so on, so that a further repeat counts as new."""
    order = np.argsort(hashes, kind="stable")
    repeats = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
    keys = hashes.copy()
    keys[order] += repeats.astype(np.uint64)
    return keys
