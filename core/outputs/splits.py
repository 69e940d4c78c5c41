"""Reading what split-by-user wrote."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ..documents import DamagedFile, Document
from ..features.period import Period
from ..parallel import in_threads
from ..store import Store
from ..tables.type_inference import Column
from .step_output import StepOutput

SPLITS = ("train", "val", "test")
#: Training users' rows in the held-out period. With windows, their history is there too.
FUTURE = "future"


class SplitColumns(Document):
    columns: dict[str, Column]


class Shard(NamedTuple):
    """A row group. With windows, it holds whole users."""

    file: str
    group: int
    rows: int
    metadata: pq.FileMetaData  # of the file, so that its footer is parsed once


class Splits(NamedTuple):
    store: Store
    output: StepOutput

    def columns(self) -> dict[str, Column]:
        return self.store.load(self.output.path("_columns.json"), SplitColumns).columns

    def period(self) -> Period | None:
        fields = self.output.summary["period"]
        return Period.model_validate(fields) if fields else None

    def rows(self, split: str) -> int:
        return self.output.summary["splits"][split]["rows"]

    def users(self, split: str) -> int:
        return self.output.summary["splits"][split]["users"]

    def files(self, split: str) -> list[str]:
        names = sorted(name for name in self.output.files if name.startswith(f"{split}/"))
        return [self.output.path(name) for name in names]

    @contextmanager
    def _open(self, file: str) -> Iterator[pa.NativeFile]:
        try:
            with self.store.open(file) as stream:
                yield stream
        except (FileNotFoundError, pa.ArrowInvalid):
            raise DamagedFile(
                f"{self.store.uri(file)} is missing or damaged. Run again, with --force if this "
                "comes back."
            ) from None

    def shards(self, split: str) -> list[Shard]:
        def shards_of(file: str) -> list[Shard]:
            with self._open(file) as stream:
                metadata = pq.read_metadata(stream)
            groups = range(metadata.num_row_groups)
            return [Shard(file, n, metadata.row_group(n).num_rows, metadata) for n in groups]

        return [shard for shards in in_threads(shards_of, self.files(split)) for shard in shards]

    def read_shard(self, shard: Shard, columns: list[str]) -> pa.Table:
        with self._open(shard.file) as stream:
            parquet = pq.ParquetFile(stream, metadata=shard.metadata, pre_buffer=False)
            return parquet.read_row_group(shard.group, columns, use_threads=False)

    def read(self, file: str, columns: list[str]) -> Iterator[pa.Table]:
        """A row group at a time."""
        with self._open(file) as stream:
            parquet = pq.ParquetFile(stream, pre_buffer=False)
            for group in range(parquet.num_row_groups):
                yield parquet.read_row_group(group, columns, use_threads=False).select(columns)

    def tables(self, split: str, columns: list[str]) -> Iterator[pa.Table]:
        for file in self.files(split):
            yield from self.read(file, list(dict.fromkeys(columns)))
