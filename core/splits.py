"""Reading what split-by-user wrote."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from .documents import Document
from .outputs import Output
from .store import Store
from .tables.columns import Column

SPLITS = ("train", "val", "test")


class SplitColumns(Document):
    columns: dict[str, Column]


class Splits(NamedTuple):
    store: Store
    output: Output

    def columns(self) -> dict[str, Column]:
        return self.store.load(self.output.path("_columns.json"), SplitColumns).columns

    def rows(self, split: str) -> int:
        return self.output.summary["splits"][split]["rows"]

    def files(self, split: str) -> list[str]:
        names = sorted(name for name in self.output.files if name.startswith(f"{split}/"))
        return [self.output.path(name) for name in names]

    def read(self, file: str, columns: list[str]) -> Iterator[pa.Table]:
        """A row group at a time."""
        with self.store.open(file) as stream:
            parquet = pq.ParquetFile(stream, pre_buffer=False)
            for group in range(parquet.num_row_groups):
                yield parquet.read_row_group(group, columns, use_threads=False).select(columns)

    def tables(self, split: str, columns: list[str]) -> Iterator[pa.Table]:
        for file in self.files(split):
            yield from self.read(file, list(dict.fromkeys(columns)))
