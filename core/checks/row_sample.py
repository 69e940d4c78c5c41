"""Samples the training users' rows for the data checks.

The sample is the rows with the lowest hashes. Every run therefore samples the same rows, however
the files are cut, ordered or rewritten.
"""

import json
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ..documents import fingerprint
from ..features.split_rows import FUTURE, Shard, SplitRows
from ..io.column_types.cells import Cells, as_numbers
from ..io.hashing import hash_cells
from ..io.writing import from_parquet, to_parquet
from ..parallel import in_threads, map_parts
from ..spec import Spec
from ..store import Store

_MAX_ROWS_SAMPLED = 200_000
_MAX_CELLS_SAMPLED = 10_000_000
_MAX_CELLS_HASHED = 20_000_000
_MIN_COLUMNS_HASHED = 3
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
#: Old rows are read for comparison from evenly spaced row groups that hold about so many rows.
_MAX_OLD_ROWS_READ = 4_000_000
NO_LIMIT = 2**64 - 1
_FORMAT = 1
_COLUMNS = ("hash", "row_group", "row")


class PartHashes(NamedTuple):
    rows: np.ndarray  # has a column for each row below the limit: its hash, row group and position
    identity: int  # the sum of the hashes of all rows' users and times


class RowHashes(NamedTuple):
    """The content of `row_hashes.parquet`."""

    parts: dict[str, PartHashes]  # by a key for the part's content and the hashed columns
    limit: int

    @classmethod
    def empty(cls) -> "RowHashes":
        return cls({}, NO_LIMIT)

    @classmethod
    def from_bytes(cls, content: bytes | None) -> "RowHashes":
        """A file that cannot be used counts as empty, which only costs time."""
        try:
            table = from_parquet(content or b"")
            header = json.loads(table.schema.metadata[b"userfold"])
            if header.pop("checksum") != fingerprint(header) or header["format"] != _FORMAT:
                return cls.empty()
            rows = np.stack([table[name].to_numpy() for name in _COLUMNS])
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
            return cls.empty()
        parts, start = {}, 0
        for key, size, identity in header["parts"]:
            parts[key] = PartHashes(rows[:, start : start + size], identity)
            start += size
        return cls(parts, header["limit"])

    def to_bytes(self) -> bytes:
        listing = [[key, part.rows.shape[1], part.identity] for key, part in self.parts.items()]
        header = {"format": _FORMAT, "limit": self.limit, "parts": listing}
        metadata = {"userfold": json.dumps(header | {"checksum": fingerprint(header)})}
        rows = np.concatenate([part.rows for part in self.parts.values()], axis=1)
        table = pa.table(list(rows), _COLUMNS, metadata=metadata)
        return to_parquet(table, use_dictionary=False, write_page_checksum=True)


class RowSample(NamedTuple):
    """Locates the sampled rows of the training users, in the order of the splits."""

    keys: np.ndarray
    shard_numbers: np.ndarray
    rows: np.ndarray  # within their shards
    shards: list[Shard]
    limit: int
    #: A hash of all rows' users and times. It stays the same if cells are only edited.
    identity: int

    def worth_reading(self, is_new: np.ndarray) -> np.ndarray:
        """Returns a mask of the new rows, and of enough others to compare them with."""
        new_shards = np.unique(self.shard_numbers[is_new])
        old_shards = np.setdiff1d(self.shard_numbers, new_shards).astype(np.int64)
        old_rows = sum(self.shards[number].rows for number in old_shards)
        step = 1 + old_rows // _MAX_OLD_ROWS_READ
        return ~np.isin(self.shard_numbers, np.setdiff1d(old_shards, old_shards[::-step]))

    def read(self, splits: SplitRows, columns: list[str], mask: np.ndarray) -> pa.Table:
        def read_shard(number: int) -> pa.Table:
            table = splits.read_shard(self.shards[number], columns)
            return table.take(self.rows[mask & (self.shard_numbers == number)])

        numbers = np.unique(self.shard_numbers[mask]).tolist()
        return pa.concat_tables(in_threads(read_shard, numbers))


def columns_to_hash(spec: Spec, features: list[str], row_count: int) -> list[str]:
    """Leaves out the targets, because a label that arrives late does not make its row new."""
    names = dict.fromkeys(name for name in (spec.data.user, spec.data.time, *features) if name)
    count = max(_MAX_CELLS_HASHED // row_count, _MIN_COLUMNS_HASHED)
    return [name for name in names if name not in spec.target_columns][:count]


def sample_rows(
    store: Store, splits: SplitRows, spec: Spec, hashed: list[str], column_count: int
) -> RowSample:
    """Samples the training users' rows, with those that `split.holdout` keeps out of training."""
    size = min(_MAX_ROWS_SAMPLED, _MAX_CELLS_SAMPLED // column_count)
    path = f"{spec.name}/row_hashes.parquet"
    sampler = _Sampler(splits, spec, hashed, size)
    earlier = RowHashes.from_bytes(store.read(path))
    if earlier.parts.keys().isdisjoint(sampler.part_keys.values()):
        earlier = RowHashes.empty()
    parts, limit = sampler.hash_parts(earlier)
    # The limit can only fall, so it is too low once much of the data has been removed.
    if earlier.limit != NO_LIMIT and sum(part.rows.shape[1] for part in parts.values()) < size / 2:
        parts, limit = sampler.hash_parts(RowHashes.empty())
    if parts.keys() <= sampler.part_keys.keys():
        by_key = {sampler.part_keys[file]: part for file, part in parts.items()}
        store.write(path, RowHashes(by_key, limit).to_bytes())

    shards, pieces = [], []
    for file, part in parts.items():
        first_shard = np.array([[0], [len(shards)], [0]], np.uint64)
        pieces.append(part.rows + first_shard)
        shards += sampler.shards[file]
    hashes, shard_numbers, rows = np.concatenate(pieces, axis=1)
    identity = sum(part.identity for part in parts.values()) % 2**64
    return RowSample(_number_repeats(hashes), shard_numbers, rows, shards, limit, identity)


class _Sampler:
    def __init__(self, splits: SplitRows, spec: Spec, hashed: list[str], size: int) -> None:
        self._splits = splits
        self._exact_columns = (spec.data.user, spec.data.time)
        self._hashed = hashed
        self._size = size
        self.shards: dict[str, list[Shard]] = defaultdict(list)  # by file
        for shard in splits.shards("train") + splits.shards(FUTURE):
            self.shards[shard.file].append(shard)
        self.part_keys = {
            file: fingerprint(key, hashed)
            for file, key in splits.content_keys().items()
            if file in self.shards
        }

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "shards": {}, "part_keys": {}}  # A worker is given its own shard.

    def hash_parts(self, earlier: RowHashes) -> tuple[dict[str, PartHashes], int]:
        """Returns each file's sampled rows, and the limit that their hashes lie below."""
        limit = earlier.limit
        pieces: dict[str, list[PartHashes]] = {file: [] for file in self.shards}
        lowest_hashes, new_shards = np.zeros(0, np.uint64), []
        for file, shards in self.shards.items():
            known = earlier.parts.get(self.part_keys.get(file, ""))
            if known:
                pieces[file].append(known)
                lowest_hashes = np.concatenate([lowest_hashes, known.rows[0]])
            else:
                new_shards += shards
        results = map_parts(lambda shard: self._hash_shard(shard, limit), new_shards)
        rows_held = 0
        for shard, result in zip(new_shards, results, strict=True):
            piece = _join([result], limit)  # A worker knows only the limit that it began with.
            pieces[shard.file].append(piece)
            rows_held += piece.rows.shape[1]
            lowest_hashes = np.concatenate([lowest_hashes, piece.rows[0]])
            if len(lowest_hashes) > self._size:
                limit = min(limit, int(np.partition(lowest_hashes, self._size)[self._size]))
                lowest_hashes = lowest_hashes[lowest_hashes < limit]
            if rows_held > self._size:
                pieces = {file: [_join(own, limit)] if own else [] for file, own in pieces.items()}
                rows_held = 0
        return {file: _join(own_pieces, limit) for file, own_pieces in pieces.items()}, limit

    def _hash_shard(self, shard: Shard, limit: int) -> PartHashes:
        table = self._splits.read_shard(shard, self._hashed)
        hashes, identity = np.zeros(len(table), np.uint64), 0
        for name in self._hashed:
            is_exact = name in self._exact_columns
            hashes = hashes * _HASH_MULTIPLIER + _hash_values(table[name], is_exact)
            if is_exact:  # The user and the time come first.
                identity = int(hashes.sum())
        is_candidate = hashes < limit
        if shard.split == FUTURE:  # With windows, it repeats earlier rows.
            is_candidate &= self._splits.is_held_out(shard)
        if np.count_nonzero(is_candidate) > self._size:  # The sample cannot hold any others.
            is_candidate &= hashes <= np.partition(hashes[is_candidate], self._size)[self._size]
        rows = np.flatnonzero(is_candidate).astype(np.uint64)
        return PartHashes(np.stack([hashes[rows], np.full_like(rows, shard.group), rows]), identity)


def _join(pieces: list[PartHashes], limit: int) -> PartHashes:
    rows = np.concatenate([piece.rows for piece in pieces], axis=1)
    return PartHashes(rows[:, rows[0] < limit], sum(piece.identity for piece in pieces))


def _hash_values(cells: Cells, is_exact: bool) -> np.ndarray:
    """Hashes all numbers as floats, so that a column whose type widens keeps its stored hashes."""
    if cells.type == pa.string():
        return hash_cells(cells, is_exact)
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
