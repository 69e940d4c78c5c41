"""What every file format offers."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pyarrow as pa

from ..errors import InputError, first_few

MAX_COLUMNS = 10_000
UNNAMED = "unnamed_"


class Chunk(NamedTuple):
    table: pa.Table
    place: Callable[[int], str]  # from a row of the table to "file, line 12"


class Reader(ABC):
    names: list[str]
    #: The type of each column that has one. The others hold text that is yet to be understood.
    types: dict[str, pa.DataType]
    #: Whether a bare 1.234 is sure to be a little over one.
    points_are_decimal = True

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self.skipped: Counter[str] = Counter()

    @abstractmethod
    def chunks(self, columns: list[str] | None = None) -> Iterator[Chunk]:
        """The rows in order, with at least those of the columns that the file has."""

    def complete_columns(self) -> set[str]:
        """Those known, without reading them, to have no nulls."""
        return set()

    def _tidy_names(self, written: list[str]) -> list[str]:
        if len(written) > MAX_COLUMNS:
            raise InputError(
                f"{self.uri} has {len(written):,} columns, and the limit is {MAX_COLUMNS:,}. "
                "Export fewer."
            )
        names = [name.strip() or f"{UNNAMED}{i}" for i, name in enumerate(written, start=1)]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(
                f"{self.uri} has several columns called {first_few(repeated)}. Rename them."
            )
        return names
