"""Reads Parquet and Arrow files, whose columns declare their types."""

from abc import abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from copy import copy
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...errors import InputError
from ...store import locate
from ..column_types.cells import TICKS_PER_SECOND, any_match
from ..column_types.durations import SECONDS_IN_UNIT
from ..users.ids import is_bytes, needs_spelling, spell
from .reader import Chunk, Reader

_CELLS_IN_CHUNK = 5_000_000
_UNTYPED = {b"userfold": b"untyped"}
_MAX_INT64_DIGITS = 18
_MAX_FLOAT64_DIGITS = 15
# These are the first and the last second of the years 1 to 9999, counted from 1970.
_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_799


def rows_in_chunk(column_count: int) -> int:
    return max(_CELLS_IN_CHUNK // max(column_count, 5), 1000)


def with_untyped_text(table: pa.Table, names: Collection[str]) -> pa.Table:
    """Marks those of the columns that hold text, so that a reader infers their types."""
    fields = [
        field.with_metadata(_UNTYPED)
        if field.name in names and field.type == pa.string()
        else field
        for field in table.schema
    ]
    return pa.table(table.columns, schema=pa.schema(fields))


class _ColumnarReader(Reader):
    """Converts each column to one of a few simple Arrow types."""

    _first_row = 1

    def __init__(self, uri: str) -> None:
        super().__init__(uri)
        with self._open() as stream:
            schema = self._read_schema(stream)
        self.names = self._clean_names(schema.names)
        self._raw_names = dict(zip(self.names, schema.names, strict=True))
        self._simple_types: dict[str, pa.DataType] = {}
        self._raw_types = dict(zip(self.names, schema.types, strict=True))
        self.types = {}
        for name, field in zip(self.names, schema, strict=True):
            raw_type = field.type
            simple_type = _simplify_type(raw_type)
            if self._holds_long_integers(name):
                simple_type = pa.string()
            self._simple_types[name] = simple_type
            if pa.types.is_timestamp(raw_type) and raw_type.tz:
                self.time_zones[name] = raw_type.tz
            # Some warehouses write every integer as a long decimal, so its type is inferred.
            is_long_decimal = pa.types.is_decimal(raw_type) and simple_type == pa.string()
            if not is_long_decimal and field.metadata != _UNTYPED:
                self.types[name] = simple_type

    def keep_exact(self, name: str) -> pa.DataType | None:
        dtype = self._raw_types.get(name, pa.null())
        if pa.types.is_dictionary(dtype):
            dtype = dtype.value_type
        if not needs_spelling(dtype):
            return self.types.get(name)
        # Arrow cannot select rows of a view.
        self._simple_types[name] = pa.binary() if pa.types.is_binary_view(dtype) else dtype
        return self._simple_types[name]

    def _holds_long_integers(self, name: str) -> bool:
        """Returns whether a decimal with a scale starts with codes that floats would merge."""
        dtype = self._raw_types[name]
        if not pa.types.is_decimal(dtype) or dtype.scale <= 0:
            return False
        if dtype.precision - dtype.scale <= _MAX_FLOAT64_DIGITS:
            return False
        with self._open() as stream:
            batch = next(self._read_batches(stream, [self._raw_names[name]]), None)
            text = batch[self._raw_names[name]].cast(pa.string()) if batch else pa.array([""])
        has_fractions = any_match(text, r"\.\d*[1-9]\d*$")
        return not has_fractions and any_match(text, rf"^-?\d{{{_MAX_FLOAT64_DIGITS + 1}}}")

    @abstractmethod
    def _read_schema(self, stream: pa.NativeFile) -> pa.Schema: ...

    @abstractmethod
    def _read_batches(
        self, stream: pa.NativeFile, columns: list[str]
    ) -> Iterator[pa.RecordBatch]: ...

    @contextmanager
    def _open(self) -> Iterator[pa.NativeFile]:
        store, path = locate(self.uri)
        with store.open(path) as stream:
            try:
                yield stream
            except FileNotFoundError:
                raise
            except (pa.ArrowInvalid, OSError) as error:
                raise InputError(
                    f"{self.uri} is damaged or cut short. Write it again. ({str(error).strip()})"
                ) from None

    def chunks(self, columns: list[str] | None = None) -> Iterator[Chunk]:
        names = self.names
        if columns is not None:
            names = [name for name in columns if name in self._raw_names]
        if not names:
            names = self.names[:1]  # The rows must still be counted.
        first_row = self._first_row
        with self._open() as stream:
            for batch in self._read_batches(stream, [self._raw_names[name] for name in names]):
                arrays = {
                    name: _convert_array(batch[self._raw_names[name]], self._simple_types[name])
                    for name in names
                }
                yield Chunk(pa.table(arrays), partial(self._locate_row, first_row))
                first_row += batch.num_rows

    def _locate_row(self, first_row: int, index: int) -> str:
        return f"{self.uri}, row {first_row + index}"


class ParquetReader(_ColumnarReader):
    """Streams a Parquet file, and reads only the requested columns."""

    _row_groups: list[int] | None = None

    def stretches(self, min_cells: int) -> list[tuple[int, int]]:
        """Cuts the row groups into ranges, of which each has at least `min_cells` if any can."""
        sizes = np.array(self._row_group_sizes) * len(self.names)
        starts, cells_before = [0], np.r_[0, sizes.cumsum()]
        for index, cells in enumerate(cells_before):
            if min(cells - cells_before[starts[-1]], cells_before[-1] - cells) >= min_cells:
                starts.append(index)
        return list(pairwise([*starts, len(sizes)]))

    def of_stretch(self, first: int, end: int) -> "ParquetReader":
        """Returns a reader of only those row groups."""
        reader = copy(self)
        reader._row_groups = list(range(first, end))
        reader._first_row = 1 + sum(self._row_group_sizes[:first])
        return reader

    @cached_property
    def _row_group_sizes(self) -> list[int]:
        with self._open() as stream:
            metadata = _open_parquet(stream).metadata
        return [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]

    def columns_without_nulls(self) -> set[str]:
        with self._open() as stream:
            metadata = _open_parquet(stream).metadata
        may_have_nulls = set()
        for group_index in range(metadata.num_row_groups):
            group = metadata.row_group(group_index)
            for column_index in range(group.num_columns):
                column = group.column(column_index)
                statistics = column.statistics
                if statistics is None or not statistics.has_null_count or statistics.null_count:
                    may_have_nulls.add(column.path_in_schema)
        return {name for name in self.names if self._raw_names[name] not in may_have_nulls}

    def _read_schema(self, stream: pa.NativeFile) -> pa.Schema:
        file = _open_parquet(stream)
        # Arrow takes the intervals that DuckDB writes for plain bytes.
        intervals = {column.path for column in file.schema if column.converted_type == "INTERVAL"}
        return pa.schema(
            field.with_type(pa.month_day_nano_interval()) if field.name in intervals else field
            for field in file.schema_arrow
        )

    def _read_batches(self, stream: pa.NativeFile, columns: list[str]) -> Iterator[pa.RecordBatch]:
        return _open_parquet(stream).iter_batches(
            rows_in_chunk(len(columns)), self._row_groups, columns, use_threads=False
        )


class ArrowReader(_ColumnarReader):
    """Takes both Arrow IPC formats: the file (Feather) and the stream."""

    def _read_schema(self, stream: pa.NativeFile) -> pa.Schema:
        if _is_ipc_file(stream):
            return pa.ipc.open_file(stream).schema
        return pa.ipc.open_stream(stream).schema

    def _read_batches(self, stream: pa.NativeFile, columns: list[str]) -> Iterator[pa.RecordBatch]:
        if _is_ipc_file(stream):
            file = pa.ipc.open_file(stream)
            batches = (file.get_batch(index) for index in range(file.num_record_batches))
        else:
            batches = pa.ipc.open_stream(stream)
        chunk_rows = rows_in_chunk(len(columns))
        for batch in batches:
            for start in range(0, batch.num_rows, chunk_rows):
                yield batch.slice(start, chunk_rows)


class TableReader(_ColumnarReader):
    """Takes a table that is in memory already, and so opens no stream."""

    def __init__(self, name: str, table: pa.Table) -> None:
        self._table = table
        super().__init__(name)

    @contextmanager
    def _open(self) -> Iterator[pa.NativeFile]:
        yield pa.BufferReader(b"")

    def _read_schema(self, stream: pa.NativeFile) -> pa.Schema:
        return self._table.schema

    def _read_batches(self, stream: pa.NativeFile, columns: list[str]) -> Iterator[pa.RecordBatch]:
        return iter(self._table.select(columns).to_batches(rows_in_chunk(len(columns))))


def _open_parquet(stream: pa.NativeFile) -> pq.ParquetFile:
    # A small buffer and no read-ahead keep memory independent of the size of the row groups.
    # In Arrow's default of nanoseconds, Spark's INT96 date 9999-12-31 would overflow to 1816.
    return pq.ParquetFile(
        stream, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )


def _is_ipc_file(stream: pa.NativeFile) -> bool:
    stream.seek(0)
    magic = stream.read(6)
    stream.seek(0)
    return magic == b"ARROW1"


def _simplify_type(dtype: pa.DataType) -> pa.DataType:
    """Returns the simplest type that holds the same values."""
    if isinstance(dtype, pa.BaseExtensionType):
        return _simplify_type(dtype.storage_type)
    if pa.types.is_dictionary(dtype):
        return _simplify_type(dtype.value_type)
    if dtype in (pa.large_string(), pa.string_view()):
        return pa.string()
    if is_bytes(dtype) or pa.types.is_time(dtype):
        return pa.string()
    if pa.types.is_timestamp(dtype):
        return pa.timestamp("us", "UTC" if dtype.tz else None)
    if pa.types.is_date(dtype):
        return pa.timestamp("us")
    if pa.types.is_decimal(dtype):
        if dtype.scale > 0:
            return pa.float64()
        if dtype.precision <= _MAX_INT64_DIGITS:
            return pa.int64()
        return pa.string()  # Long ids stay exact.
    if pa.types.is_interval(dtype):
        return pa.duration("us")
    if dtype == pa.float16():
        return pa.float32()
    return dtype


def _convert_array(array: pa.Array, simple_type: pa.DataType) -> pa.Array:
    if array.type == simple_type:
        return array
    if pa.types.is_dictionary(array.type):
        return _convert_array(array.dictionary, simple_type).take(array.indices)
    if needs_spelling(array.type) and simple_type == pa.string():
        return spell(array)
    if isinstance(array, pa.ExtensionArray):
        return _convert_array(array.storage, simple_type)
    if pa.types.is_timestamp(simple_type):
        return _clamp_dates(array).cast(simple_type, safe=False)
    if pa.types.is_duration(simple_type):
        return _intervals_to_durations(array)
    if pa.types.is_decimal(array.type):
        array = array.cast(pa.string())  # A direct cast can be off in the last digit.
    return array.cast(simple_type)


def _clamp_dates(array: pa.Array) -> pa.Array:
    """Moves dates into the years 1 to 9999, since a database's infinity overflows microseconds."""
    if pa.types.is_date32(array.type):
        integer_type, ticks_per_day = pa.int32(), 1
    elif pa.types.is_date64(array.type):
        integer_type, ticks_per_day = pa.int64(), 86_400_000
    elif array.type.unit in ("s", "ms"):
        integer_type, ticks_per_day = pa.int64(), 86_400 * int(TICKS_PER_SECOND[array.type.unit])
    else:
        return array
    lowest = pa.scalar(_FIRST_SECOND * ticks_per_day // 86_400, integer_type)
    highest = pa.scalar(_LAST_SECOND * ticks_per_day // 86_400, integer_type)
    ticks = pc.max_element_wise(array.cast(integer_type), lowest, skip_nulls=False)
    return pc.min_element_wise(ticks, highest, skip_nulls=False).cast(array.type)


def _intervals_to_durations(array: pa.Array) -> pa.Array:
    """Converts Arrow's or Parquet's intervals, which count months and days separately."""
    is_parquet = is_bytes(array.type)
    units = ("months", "days", "milliseconds" if is_parquet else "nanoseconds")
    microseconds_in_units = [SECONDS_IN_UNIT[unit] * 1e6 for unit in units]
    durations = []
    for interval in array.to_pylist():
        if interval is None:
            durations.append(None)
            continue
        amounts = np.frombuffer(interval, "<i4") if is_parquet else interval
        durations.append(round(np.dot(amounts, microseconds_in_units)))
    return pa.array(durations, pa.duration("us"))
