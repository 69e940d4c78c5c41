"""Reads the rows that split-by-user wrote, a row group at a time, with canonical ids.

Where a bucket of users is stored as a file for each block of time, they are read as one row group.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...documents import DamagedFile, fingerprint
from ...examples.events import concatenated_ranges
from ...examples.period import Period
from ...features.folds import Fold
from ...features.split_rows import Shard
from ...io.column_types.type_inference import Column
from ...io.hashing import hash_cells
from ...io.shuffle import Router, sort_order
from ...io.users.user_column import restore_canonical_ids
from ...parallel import in_threads
from ...store import Store
from .splits import SPLITS, SplitSize, SplitsOutput, TimeBlocks

_READ_BUFFER_BYTES = 1 << 18  # for each column


def _is_damage(error: Exception) -> bool:
    """Arrow reports a bad page or footer as an OSError, as it does a failure of the store."""
    if isinstance(error, FileNotFoundError | pa.ArrowInvalid):
        return True
    return any(word in str(error).lower() for word in ("checksum", "thrift", "page", "corrupt"))


@dataclass(frozen=True)
class Splits:
    """Reads the rows of a `SplitsOutput`. Layers below `runs/` know it as `SplitRows`."""

    store: Store
    output: SplitsOutput
    _is_ordered: bool = field(default=True, kw_only=True)

    @property
    def digest(self) -> str:
        return self.output.digest

    def for_fold(self, fold: Fold) -> "Splits":
        return _FoldSplits(self.store, self.output, fold)

    def as_stored(self) -> "Splits":
        """Returns the same rows as they lie in the files, for those to whom order is nothing."""
        summary = self.output.summary.model_copy(update={"time_blocks": None})
        return replace(self, output=self.output.model_copy(update={"summary": summary}))

    def in_any_order(self) -> "Splits":
        return replace(self, _is_ordered=False)

    def user_ids(self, split: str, user: str) -> pa.Array:
        """Returns the distinct values of the column `user`."""
        pieces = [pc.unique(table[user]) for table in self.tables(split, [user])]
        return pc.unique(pa.concat_arrays(pieces))

    def sample(self, split: str, columns: list[str], max_rows: int) -> Iterator[pa.Table]:
        """Yields row groups in a repeatable random order, up to `max_rows` rows in all."""
        shards = self.shards(split)
        for index in np.random.default_rng(0).permutation(len(shards)):
            table = self.read_shard(shards[index], list(dict.fromkeys(columns)))[:max_rows]
            yield table
            max_rows -= len(table)
            if not max_rows:
                return

    def columns(self) -> dict[str, Column]:
        return self.output.load_columns(self.store)

    def period(self) -> Period | None:
        return self.output.summary.period

    def is_held_out(self, shard: Shard) -> np.ndarray:
        period = self.period()
        if period is None:
            return np.zeros(shard.rows, bool)
        return period.held_out(self.read_shard(shard, [period.column]))

    def content_keys(self) -> dict[str, str]:
        if self.output.summary.time_blocks:
            return {}
        return self.output.content_keys(self.output.load_part_index(self.store))

    def _size(self, split: str) -> SplitSize:
        return self.output.summary.splits[split]

    def rows(self, split: str) -> int:
        return self._size(split).rows

    def users(self, split: str) -> int:
        return self._size(split).users

    def files(self, split: str) -> list[str]:
        return self.output.parquet_files(split)

    @contextmanager
    def _open(self, file: str) -> Iterator[pa.NativeFile]:
        try:
            with self.store.open(file) as stream:
                yield stream
        except (OSError, pa.ArrowInvalid) as error:
            if not _is_damage(error):
                raise
            if not isinstance(error, FileNotFoundError):  # the next run sees that by itself
                self.output.mark_damaged(self.store)
            raise DamagedFile(
                f"{self.store.uri(file)} is missing or damaged. Run again to make it anew."
            ) from None

    def shards(self, split: str) -> list[Shard]:
        def shards_of(files: list[str]) -> list[Shard]:
            shards = [shard for file in files for shard in self._file_shards(split, file)]
            if not self.output.summary.time_blocks:
                return shards
            rows = sum(shard.rows for shard in shards)
            return [shards[0]._replace(rows=rows, later=tuple(shards[1:]))]

        return list(chain(*in_threads(shards_of, self.output.files_by_users(split))))

    def _file_shards(self, split: str, file: str) -> list[Shard]:
        with self._open(file) as stream:
            metadata = pq.read_metadata(stream)
        return [
            Shard(split, file, group, metadata.row_group(group).num_rows, metadata)
            for group in range(metadata.num_row_groups)
        ]

    def read_shard(self, shard: Shard, columns: list[str]) -> pa.Table:
        blocks = self.output.summary.time_blocks
        if not blocks:
            return self._read_row_group(shard, columns)
        names = _with_order_columns(columns, blocks)
        tables = [self._read_row_group(block, names) for block in (shard, *shard.later)]
        return join_blocks(tables, blocks).select(list(dict.fromkeys(columns)))

    def _read_row_group(self, shard: Shard, columns: list[str]) -> pa.Table:
        with self._open(shard.file) as stream:
            parquet = pq.ParquetFile(
                stream, metadata=shard.metadata, pre_buffer=False, page_checksum_verification=True
            )
            table = parquet.read_row_group(shard.group, columns, use_threads=False)
        return restore_canonical_ids(table)

    def read(
        self, file: str, columns: list[str], max_rows: int | None = None
    ) -> Iterator[pa.Table]:
        """Yields one file's row groups or, with `max_rows`, its rows in smaller tables."""
        with self._open(file) as stream:
            parquet = pq.ParquetFile(
                stream,
                pre_buffer=False,
                buffer_size=_READ_BUFFER_BYTES if max_rows else 0,
                page_checksum_verification=True,
            )
            metadata = parquet.schema_arrow.metadata
            for table in _read_tables(parquet, columns, max_rows):
                table = table.replace_schema_metadata(metadata)
                yield restore_canonical_ids(table).select(columns)

    def tables(
        self, split: str, columns: list[str], max_rows: int | None = None
    ) -> Iterator[pa.Table]:
        """Yields all row groups of a split. `max_rows` cuts them up, and so may cut a series."""
        distinct_columns = list(dict.fromkeys(columns))
        for files in self.output.files_by_users(split):
            yield from self.read_users(files, distinct_columns, max_rows)

    def read_users(
        self, files: list[str], columns: list[str], max_rows: int | None = None
    ) -> Iterator[pa.Table]:
        """Works like `read`, for one of the groups that `files_by_users` returns."""
        blocks = self.output.summary.time_blocks
        if not blocks:
            yield from self.read(files[0], columns, max_rows)
            return
        names = _with_order_columns(columns, blocks) if self._is_ordered else columns
        tables = [table for file in files for table in self.read(file, names)]
        table = join_blocks(tables, blocks) if self._is_ordered else pa.concat_tables(tables)
        table = table.select(columns)
        del tables
        for start in range(0, len(table), max_rows or len(table)):
            yield table.slice(start, max_rows)


@dataclass(frozen=True)
class _FoldSplits(Splits):
    """A fold is a mask of users. Each of its splits reads all rows, and keeps its own users'."""

    fold: Fold

    @property
    def digest(self) -> str:
        return fingerprint(self.output.digest, self.fold.number)

    @cached_property
    def _all_rows(self) -> Splits:
        output = self.output.with_all_users_in_train()
        return Splits(self.store, output, _is_ordered=self._is_ordered)

    @cached_property
    def _users(self) -> tuple[pa.Field, Router]:
        """The user column, and what gives each of its cells an index into SPLITS."""
        with self._open(self.output.fold_users_path) as stream:
            table = pq.ParquetFile(stream, page_checksum_verification=True).read()
        user = table.schema.field(0)
        splits = pc.index_in(table[self.fold.number], pa.array(SPLITS)).to_numpy()
        return user, Router(table[0].combine_chunks(), splits.astype(np.int8), user.type)

    def _own_rows(self, split: str, table: pa.Table, columns: list[str]) -> pa.Table:
        user, split_of = self._users
        is_own = split_of(table[user.name].cast(user.type)) == SPLITS.index(split)
        return table.select(columns).filter(is_own)

    def _with_user(self, columns: list[str]) -> list[str]:
        return list(dict.fromkeys([*columns, self._users[0].name]))

    def _size(self, split: str) -> SplitSize:
        return self.output.summary.fold_sizes[self.fold.number - 1][split]

    def files(self, split: str) -> list[str]:
        """A split has no files of its own, so it is read as one file that has the split's name."""
        return [split] if split in SPLITS and self.rows(split) else []

    def tables(
        self, split: str, columns: list[str], max_rows: int | None = None
    ) -> Iterator[pa.Table]:
        for file in self.files(split):
            yield from self.read(file, list(dict.fromkeys(columns)), max_rows)

    def read(
        self, file: str, columns: list[str], max_rows: int | None = None
    ) -> Iterator[pa.Table]:
        for table in self._all_rows.tables("train", self._with_user(columns), max_rows):
            if len(own_rows := self._own_rows(file, table, columns)):
                yield own_rows

    def shards(self, split: str) -> list[Shard]:
        def own_part(shard: Shard) -> Shard:
            shard = shard._replace(split=split)
            return shard._replace(rows=len(self.read_shard(shard, self._with_user([]))))

        shards = self._all_rows.shards("train") if self.files(split) else []
        return [shard for shard in in_threads(own_part, shards) if shard.rows]

    def read_shard(self, shard: Shard, columns: list[str]) -> pa.Table:
        table = self._all_rows.read_shard(shard, self._with_user(columns))
        return self._own_rows(shard.split, table, columns)

    def content_keys(self) -> dict[str, str]:
        return {}


def _with_order_columns(columns: list[str], blocks: TimeBlocks) -> list[str]:
    return list(dict.fromkeys(name for name in (*columns, blocks.user, blocks.sequence) if name))


def join_blocks(tables: list[pa.Table], blocks: TimeBlocks) -> pa.Table:
    """Brings each user's rows together. The tables are in the order of time already."""
    table = pa.concat_tables(tables).combine_chunks()
    # Within a block, a user's rows lie side by side, so it is enough to sort those runs.
    runs = pc.run_end_encode(table[blocks.user].combine_chunks(), run_end_type=pa.int64())
    users, edges = pc.dictionary_encode(runs.values), np.append(0, runs.run_ends.to_numpy())
    # In the order of their hashes, the first users are a fair sample of all.
    ranks = hash_cells(pa.chunked_array([users.dictionary]), is_exact=True).argsort().argsort()
    ranks = ranks.astype(np.min_scalar_type(len(ranks)))[users.indices.to_numpy()]
    if blocks.sequence:
        order = sort_order(table, np.repeat(ranks, np.diff(edges)), blocks.sequence, None)
    else:
        by_user = np.argsort(ranks, kind="stable")
        order = concatenated_ranges(edges[by_user], edges[by_user + 1])
    return pc.take(table, order, boundscheck=False)


def _read_tables(
    parquet: pq.ParquetFile, columns: list[str], max_rows: int | None
) -> Iterator[pa.Table]:
    if max_rows:
        for batch in parquet.iter_batches(max_rows, columns=columns, use_threads=False):
            yield pa.Table.from_batches([batch])
    else:
        for group in range(parquet.num_row_groups):
            yield parquet.read_row_group(group, columns, use_threads=False)
