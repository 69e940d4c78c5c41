"""Reads the rows that split-by-user wrote, a row group at a time, with canonical ids."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...documents import DamagedFile
from ...examples.period import Period
from ...features.folds import Fold
from ...io.column_types.type_inference import Column
from ...io.users.user_column import restore_canonical_ids
from ...parallel import in_threads
from ...store import Store
from .splits import SplitsOutput

_READ_BUFFER_BYTES = 1 << 18  # for each column


class Shard(NamedTuple):
    """One row group of one file. With windows, it holds whole users."""

    file: str
    group: int
    rows: int
    metadata: pq.FileMetaData  # of the file, so that its footer is parsed once


def _is_damage(error: Exception) -> bool:
    """Arrow reports a bad page or footer as an OSError, as it does a failure of the store."""
    if isinstance(error, FileNotFoundError | pa.ArrowInvalid):
        return True
    return any(word in str(error).lower() for word in ("checksum", "thrift", "page", "corrupt"))


class Splits(NamedTuple):
    store: Store
    output: SplitsOutput

    def for_fold(self, fold: Fold) -> "Splits":
        return Splits(self.store, self.output.for_fold(fold))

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

    def rows(self, split: str) -> int:
        return self.output.summary.splits[split].rows

    def users(self, split: str) -> int:
        return self.output.summary.splits[split].users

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
            raise DamagedFile(
                f"{self.store.uri(file)} is missing or damaged. Run again, and add --force if the "
                "error comes back."
            ) from None

    def shards(self, split: str) -> list[Shard]:
        shards = []
        for file_shards in in_threads(self._file_shards, self.files(split)):
            shards += file_shards
        return shards

    def _file_shards(self, file: str) -> list[Shard]:
        with self._open(file) as stream:
            metadata = pq.read_metadata(stream)
        return [
            Shard(file, group, metadata.row_group(group).num_rows, metadata)
            for group in range(metadata.num_row_groups)
        ]

    def read_shard(self, shard: Shard, columns: list[str]) -> pa.Table:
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
        for file in self.files(split):
            yield from self.read(file, distinct_columns, max_rows)


def _read_tables(
    parquet: pq.ParquetFile, columns: list[str], max_rows: int | None
) -> Iterator[pa.Table]:
    if max_rows:
        for batch in parquet.iter_batches(max_rows, columns=columns, use_threads=False):
            yield pa.Table.from_batches([batch])
    else:
        for group in range(parquet.num_row_groups):
            yield parquet.read_row_group(group, columns, use_threads=False)
