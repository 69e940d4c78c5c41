"""Parquet and Arrow files, whose columns come with types."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..errors import InputError
from ..store import locate
from .cells import TICKS
from .reader import Chunk, Reader

_CELLS_IN_CHUNK = 5_000_000


def rows_in_chunk(columns: int) -> int:
    return max(_CELLS_IN_CHUNK // max(columns, 5), 1000)


def _open_parquet(stream: pa.NativeFile) -> pq.ParquetFile:
    # Buffered and not read ahead, so that memory does not follow the size of the row groups.
    return pq.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)


class _ColumnarReader(Reader):
    def __init__(self, uri: str) -> None:
        super().__init__(uri)
        with self._open() as stream:
            schema = self._schema(stream)
        self.names = self._tidy_names(schema.names)
        self._written = dict(zip(self.names, schema.names, strict=True))
        self._plain = {name: _plain(schema.field(i).type) for i, name in enumerate(self.names)}
        # Some warehouses write every integer as a long decimal. The survey finds what fits.
        self.types = {
            name: kind
            for (name, kind), written in zip(self._plain.items(), schema.types, strict=True)
            if not (pa.types.is_decimal(written) and kind == pa.string())
        }

    @abstractmethod
    def _schema(self, stream: pa.NativeFile) -> pa.Schema: ...

    @abstractmethod
    def _batches(self, stream: pa.NativeFile, columns: list[str]) -> Iterator[pa.RecordBatch]: ...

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
        names = self.names if columns is None else [name for name in columns if name in self._plain]
        names = names or self.names[:1]  # the rows must still be counted
        first = 1
        with self._open() as stream:
            for batch in self._batches(stream, [self._written[name] for name in names]):
                arrays = {name: self._column(batch, name) for name in names}
                yield Chunk(pa.table(arrays), lambda row, n=first: f"{self.uri}, row {n + row}")
                first += batch.num_rows

    def _column(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        array, wanted = batch[self._written[name]], self._plain[name]
        if array.type == wanted:
            return array
        if isinstance(array, pa.ExtensionArray):
            array = array.storage
        if _is_bytes(array.type):
            cells = [None if cell is None else _spell(cell) for cell in array.to_pylist()]
            return pa.array(cells, pa.string())
        if pa.types.is_decimal(array.type):
            array = array.cast(pa.string())  # exact, where the direct cast is off in the last digit
        if pa.types.is_duration(array.type):
            return pc.divide(
                array.cast(pa.int64()).cast(wanted, safe=False), TICKS[array.type.unit]
            )
        return array.cast(wanted, safe=not pa.types.is_timestamp(wanted))


class ParquetReader(_ColumnarReader):
    def complete_columns(self) -> set[str]:
        with self._open() as stream:
            metadata = _open_parquet(stream).metadata
        gappy = set()
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            for column in map(group.column, range(group.num_columns)):
                found = column.statistics
                if not (found and found.has_null_count) or found.null_count:
                    gappy.add(column.path_in_schema)
        return {name for name, written in self._written.items() if written not in gappy}

    def _schema(self, stream: pa.NativeFile) -> pa.Schema:
        return _open_parquet(stream).schema_arrow

    def _batches(self, stream: pa.NativeFile, columns: list[str]) -> Iterator[pa.RecordBatch]:
        return _open_parquet(stream).iter_batches(
            rows_in_chunk(len(columns)), columns=columns, use_threads=False
        )


class ArrowReader(_ColumnarReader):
    def _schema(self, stream: pa.NativeFile) -> pa.Schema:
        return (pa.ipc.open_file if _has_footer(stream) else pa.ipc.open_stream)(stream).schema

    def _batches(self, stream: pa.NativeFile, columns: list[str]) -> Iterator[pa.RecordBatch]:
        if _has_footer(stream):
            file = pa.ipc.open_file(stream)
            batches = (file.get_batch(i) for i in range(file.num_record_batches))
        else:
            batches = pa.ipc.open_stream(stream)
        step = rows_in_chunk(len(columns))
        for batch in batches:
            yield from (batch.slice(start, step) for start in range(0, batch.num_rows, step))


def _has_footer(stream: pa.NativeFile) -> bool:
    stream.seek(0)
    magic = stream.read(6)
    stream.seek(0)
    return magic == b"ARROW1"


def _is_bytes(kind: pa.DataType) -> bool:
    return (
        pa.types.is_binary(kind)
        or pa.types.is_large_binary(kind)
        or pa.types.is_binary_view(kind)
        or pa.types.is_fixed_size_binary(kind)
    )


def _spell(cell: bytes) -> str:
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return cell.hex()


def _plain(kind: pa.DataType) -> pa.DataType:
    """The simplest type that holds the same values."""
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if kind in (pa.large_string(), pa.string_view()) or _is_bytes(kind) or pa.types.is_time(kind):
        return pa.string()
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return pa.timestamp("us", "UTC" if getattr(kind, "tz", None) else None)
    if pa.types.is_decimal(kind):
        if kind.scale > 0:
            return pa.float64()
        return pa.int64() if kind.precision <= 18 else pa.string()  # long ids stay exact
    if pa.types.is_duration(kind):
        return pa.float64()  # seconds
    return pa.float32() if kind == pa.float16() else kind
