"""Keeps per-row values in a temporary file, so that only those in use take up memory."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from ..io.column_types.cells import Cells

Value = TypeVar("Value")

_MAX_BYTES_IN_MEMORY = 32 << 20  # a small evaluation never touches the disk


class _Chunk(NamedTuple):
    offset: int
    size: int


class Spool:
    """Collects named NumPy arrays and Arrow columns, each in any number of chunks."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY, prefix="userfold-")  # noqa: SIM115
        self._chunks: dict[Hashable, list[_Chunk]] = defaultdict(list)
        self._empty_arrays: dict[Hashable, np.ndarray] = {}  # for their type and shape
        self._schemas: dict[Hashable, pa.Schema] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def append_array(self, name: Hashable, values: np.ndarray) -> None:
        self._empty_arrays[name] = values[:0].copy()
        self._write(name, np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)

    def array(self, name: Hashable) -> np.ndarray:
        content = np.empty(sum(chunk.size for chunk in self._chunks[name]), np.uint8)
        start = 0
        for chunk in self._chunks[name]:
            self._file.seek(chunk.offset)
            start += self._file.readinto(content[start : start + chunk.size].data)
        empty = self._empty_arrays[name]
        return content.view(empty.dtype).reshape(-1, *empty.shape[1:])

    def append_cells(self, name: Hashable, cells: Cells) -> None:
        table = pa.table({"cells": cells}).combine_chunks()
        self._schemas[name] = table.schema
        for batch in table.to_batches():
            self._write(name, memoryview(batch.serialize()))

    def cells(self, name: Hashable) -> pa.ChunkedArray:
        schema, arrays = self._schemas[name], []
        for chunk in self._chunks[name]:
            self._file.seek(chunk.offset)
            content = pa.py_buffer(self._file.read(chunk.size))
            arrays.append(pa.ipc.read_record_batch(content, schema)[0])
        return pa.chunked_array(arrays, schema[0].type)

    def discard(self, name: Hashable) -> None:
        """Forgets what was appended under a name, so that the name can be used again."""
        self._chunks.pop(name, None)

    def _write(self, name: Hashable, content: memoryview) -> None:
        offset = self._file.seek(0, os.SEEK_END)
        self._chunks[name].append(_Chunk(offset, self._file.write(content)))


class LazyMapping(Mapping[str, Value]):
    """Loads a value each time that it is looked up, and does not keep it."""

    def __init__(self, names: Iterable[str], load: Callable[[str], Value]) -> None:
        self._names = list(names)
        self._load = load

    def __getitem__(self, name: str) -> Value:
        if name not in self._names:
            raise KeyError(name)
        return self._load(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
