"""Finds and opens the tables that examples are derived from."""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..features.selection import check_time
from ..io.column_types.cells import as_numbers
from ..io.column_types.number_dates import formats_to_try
from ..io.files import SourceFile, find_files
from ..io.parts import Part
from ..io.source import Source, find_inputs
from ..spec import Spec
from ..spec.data import Data
from ..spec.history import Attributes, Log
from .definitions import TableColumns

#: Counts the rows through all files. No real column's name starts with a space.
ROW_NUMBER = " row"
#: These `data` settings apply to every table. The rest describe only the files at `data.path`.
SHARED_SETTINGS = {"missing", "text", "encoding", "decimal", "date_order", "time_format"}


class InputTable(NamedTuple):
    """This is `data.path`, another log or an attribute table, with its schema inferred."""

    source: Source
    keys: TableColumns
    columns: list[str]  # those that are read, with the keys
    written_ids: bool = False  # whether the examples' ids come from it
    row_numbers: bool = False  # whether to add the column ROW_NUMBER

    @property
    def has_dates(self) -> bool:
        time = self.keys.time
        return time is not None and self.source.columns[time].type == "timestamp"

    def read(self, part: Part) -> Iterator[pa.Table]:
        start = 0
        if self.row_numbers:
            earlier_parts = takewhile(lambda other: other is not part, self.source.parts)
            start = sum(other.rows for other in earlier_parts)
        for rows in self.source.tables(part, self.columns, self.written_ids):
            if self.row_numbers:
                rows = rows.append_column(ROW_NUMBER, [np.arange(start, start + len(rows))])
                start += len(rows)
            yield rows

    def empty(self) -> pa.Table:
        schema = self.source.schema
        fields = [
            schema.field(name) if name in schema.names else pa.field(name, pa.float64())
            for name in self.columns
        ]
        return pa.schema(fields).empty_table()

    def times(self, table: pa.Table) -> np.ndarray:
        """Returns the rows' times as numbers. Without a time column, every row is in the past."""
        if self.keys.time is None:
            return np.full(len(table), -np.inf)
        times = as_numbers(table[self.keys.time]).astype(np.float64, copy=False)
        return times if np.isfinite(times).all() else np.where(np.isinf(times), np.nan, times)


def key_columns(spec: Spec, table: Log | Attributes) -> TableColumns:
    return TableColumns(user=table.user or spec.data.user, time=table.time)


def find_other_files(
    spec: Spec, warnings: list[str], outside: str | None = None
) -> dict[str, list[SourceFile]]:
    """Lists the files of each other log and attribute table, and adds to `warnings`."""
    files = {}
    for name, (_, table) in spec.other_tables().items():
        files[name], table_warnings = find_files(table.path, outside)
        warnings += table_warnings
    return files


def without_other_tables(
    files: list[SourceFile], other_files: dict[str, list[SourceFile]]
) -> list[SourceFile]:
    """Another table may lie in the folder at `data.path`, or even be the same file."""
    other_uris = {file.uri for table_files in other_files.values() for file in table_files}
    return [file for file in files if file.uri not in other_uris] or files


def open_main_table(spec: Spec, columns: list[str], outside: str | None = None) -> InputTable:
    """Opens the files at `data.path` for the user, the time and some other columns."""
    data = spec.data
    inputs = find_inputs(data, outside)
    files = without_other_tables(inputs.files, find_other_files(spec, [], outside))
    names = list(dict.fromkeys(name for name in (data.user, data.time, *columns) if name))
    source = Source(files, data, [*spec.named_columns(), *names], inputs.lookup_files)
    for name in names:
        source.require(name, spec.named_columns().get(name, "data.path"))
    source.infer_schema(
        [*names, data.users.key] if data.users else names,
        ids=data.user,
        number_dates=formats_to_try(spec, names, data.time),
    )
    source.require_rows()
    if data.time:
        check_time(source.columns[data.time])
    return InputTable(source, TableColumns(user=data.user, time=data.time), names)


def open_other_table(spec: Spec, name: str, files: list[SourceFile]) -> Source:
    """Reads the headers of another log or attribute table, and checks the columns that it names."""
    setting, table = spec.other_tables()[name]
    keys = key_columns(spec, table)
    shared = spec.data.model_dump(include=SHARED_SETTINGS)
    data = Data.model_validate(shared | {"path": table.path, "user": keys.user, "time": keys.time})
    columns_by_key = {
        "columns": table.columns or [],
        "exclude": table.exclude,
        "by": [table.by] if isinstance(table, Log) and table.by else [],
        "time": [keys.time] if keys.time else [],
        "user": [keys.user],
    }
    named = {column: key for key, columns in columns_by_key.items() for column in columns}
    source = Source(files, data, named)
    source.require_all({column: f"{setting}.{key}" for column, key in named.items()})
    return source


def rows_per_user(table: InputTable, ids: pa.Array) -> np.ndarray:
    """Counts the rows that each of the canonical `ids` has in the table."""
    counts = table.source.ids
    positions = pc.index_in(ids, counts.values).fill_null(-1).to_numpy()
    return np.append(counts.counts, 0)[positions]


def require_one_row_per_user(table: InputTable, ids: pa.Array, setting: str) -> None:
    repeated_users = np.count_nonzero(rows_per_user(table, ids) > 1)
    if repeated_users:
        raise InputError(
            f"{repeated_users:,} users have several rows in {table.source.parts[0].file.uri}. Keep "
            f"one row a user, set {setting}.time, or list the table in history.logs."
        )
