"""This module presents one file of a table under the table's column names."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from .files import SourceFile
from .formats.reader import Chunk, Reader


@dataclass
class Part:
    """A part is one file of a `Source`. Its Hive partitions count as columns."""

    file: SourceFile
    reader: Reader
    #: Maps the file's column names to the table's.
    renames: dict[str, str]
    # Schema inference fills in the remaining fields.
    rows: int = 0
    #: Some of the distinct canonical ids in the file.
    id_sample: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))
    cell_formats: dict[str, str | None] = field(default_factory=dict)
    columns_without_nulls: set[str] = field(default_factory=set)

    @property
    def declared_types(self) -> dict[str, pa.DataType | None]:
        """Maps each column to the type that the file declares for it, or to None."""
        return {
            name: self.reader.types.get(name_in_file) for name_in_file, name in self.renames.items()
        }

    def name_in_file(self, name: str) -> str:
        return next(own for own, table_name in self.renames.items() if table_name == name)

    def keep_exact(self, name: str) -> pa.DataType | None:
        """Stops converting a column of ids, and returns its type, or None if the file lacks it."""
        if name not in self.renames.values():
            return None
        return self.reader.keep_exact(self.name_in_file(name)) or pa.string()

    def chunks(self, columns: Collection[str]) -> Iterator[Chunk]:
        """Yields the unconverted rows, with those of `columns` that this file has."""
        renames = {
            name_in_file: name for name_in_file, name in self.renames.items() if name in columns
        }
        for table, locate_row in self.reader.chunks(list(renames)):
            for partition in renames.keys() - set(table.column_names):
                cells = pa.repeat(self.file.partitions[partition], len(table))
                table = table.append_column(partition, cells)
            yield Chunk(table.select(list(renames)).rename_columns(renames), locate_row)
