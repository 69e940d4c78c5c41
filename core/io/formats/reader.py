"""Defines the interface that the reader of each file format implements."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pyarrow as pa

from ...errors import InputError, first_few

MAX_COLUMNS = 10_000
#: A column without a name is called this, followed by its position.
UNNAMED_PREFIX = "unnamed_"


class Chunk(NamedTuple):
    """Holds consecutive rows of one file."""

    table: pa.Table
    #: Turns a row index of `table` into text for a message, such as "data.csv, line 12".
    locate_row: Callable[[int], str]


class Reader(ABC):
    """Streams the rows of one file."""

    names: list[str]
    #: The types that the file declares. Other columns are read as text, for type inference.
    types: dict[str, pa.DataType]
    #: Whether the point in 1.234 can be assumed to be a decimal mark.
    points_are_decimal = True

    def __init__(self, uri: str) -> None:
        self.uri = uri
        #: The number of lines that the last pass skipped, by reason.
        self.skipped: Counter[str] = Counter()
        #: The time zone that the file declares for a column, whose cells are read in UTC.
        self.time_zones: dict[str, str] = {}

    @abstractmethod
    def chunks(self, columns: list[str] | None = None) -> Iterator[Chunk]:
        """Yields the rows in order, with at least those of `columns` that the file has."""

    def keep_exact(self, name: str) -> pa.DataType | None:
        """Stops converting a column of ids, and returns its type if the file declares one."""
        return self.types.get(name)

    def columns_without_nulls(self) -> set[str]:
        """Returns the columns that the file's metadata shows to have no nulls."""
        return set()

    def _clean_names(self, raw_names: list[str]) -> list[str]:
        """Strips the names and fills in blank ones. Refuses duplicates and too many columns."""
        if len(raw_names) > MAX_COLUMNS:
            raise InputError(
                f"{self.uri} has {len(raw_names):,} columns, and the limit is {MAX_COLUMNS:,}. "
                "Export fewer columns."
            )
        names = [
            name.strip() or f"{UNNAMED_PREFIX}{position}"
            for position, name in enumerate(raw_names, start=1)
        ]
        duplicates = [name for name, count in Counter(names).items() if count > 1]
        if duplicates:
            raise InputError(
                f"{self.uri} has several columns called {first_few(duplicates)}. Rename them."
            )
        return names
