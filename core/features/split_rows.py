"""The interface through which statistics, checks and training read the users' rows."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..io.column_types.type_inference import Column
from .folds import Fold

#: Training users' rows in the held-out period. With windows, their history is there too.
FUTURE = "future"


class Shard(NamedTuple):
    """One split's rows in one row group of one file. With windows, it holds whole users."""

    split: str
    file: str
    group: int
    rows: int
    metadata: pq.FileMetaData  # of the file, so that its footer is parsed once
    #: If the splits are stored in blocks of time: the row groups with the same users' later rows.
    later: tuple["Shard", ...] = ()


class SplitRows(Protocol):
    """The rows of the splits `train`, `val`, `test` and `future`, wherever they are stored."""

    @property
    def digest(self) -> str:
        """A hash that tells these rows from any others."""
        ...

    def for_fold(self, fold: Fold) -> "SplitRows":
        """Returns the same rows, with each user in the split that the fold gives them."""
        ...

    def in_any_order(self) -> "SplitRows":
        """Returns the same `tables`, without the cost of bringing each user's rows together."""
        ...

    def columns(self) -> dict[str, Column]: ...

    def rows(self, split: str) -> int: ...

    def users(self, split: str) -> int: ...

    def tables(self, split: str, columns: list[str]) -> Iterator[pa.Table]:
        """Yields all row groups of a split."""
        ...

    def sample(self, split: str, columns: list[str], max_rows: int) -> Iterator[pa.Table]:
        """Yields row groups in a repeatable random order, up to `max_rows` rows in all."""
        ...

    def shards(self, split: str) -> list[Shard]: ...

    def read_shard(self, shard: Shard, columns: list[str]) -> pa.Table: ...

    def is_held_out(self, shard: Shard) -> np.ndarray:
        """Returns a mask of the shard's rows that lie in the period of `split.holdout`."""
        ...

    def files(self, split: str) -> list[str]: ...

    def read(self, file: str, columns: list[str]) -> Iterator[pa.Table]:
        """Yields the row groups of one of `files`, which may have only some of a user's rows."""
        ...

    def content_keys(self) -> dict[str, str]:
        """Returns, by file, a key that is the same in any run in which the file's content is."""
        ...
