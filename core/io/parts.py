"""A part is a file of a table, or a stretch of one. Small parts are grouped, to share fixed costs.

A group is profiled, converted and written as one. Where a group ends depends on its own files'
names and sizes, so a file that is added or removed leaves the other groups as they were.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from ..documents import seed_from
from ..parallel import map_parts
from ..spec.data import Data
from .column_types.number_dates import COMPACT, common_epoch_unit
from .files import SourceFile, check_unchanged
from .formats.columnar import ParquetReader
from .formats.json_lines import JsonLinesReader
from .formats.opening import is_text_that_can_be_cut
from .formats.reader import Chunk, Reader
from .formats.text import TextReader
from .formats.text_stretches import TextStretch

CELLS_IN_STRETCH = 16_000_000
BYTES_IN_STRETCH = 40_000_000  # of text
_MAX_STRETCHES_OF_TEXT = 256  # in one file
_FILES_CUT_FINELY = 4
_FEW_FILES = 100  # So few are not worth grouping.
_SMALL_FILE_BYTES = 1 << 20
_MAX_GROUP_BYTES = 16 << 20
_MEAN_FILES_IN_GROUP = 200
_CELLS_IN_JOINED_CHUNK = 2_000_000


@dataclass
class Part:
    """A part is a file of a `Source`, or a stretch. Its Hive partitions count as columns."""

    file: SourceFile
    reader: Reader
    #: Maps the file's column names to the table's.
    renames: dict[str, str]
    # Schema inference fills in the remaining fields.
    rows: int = 0
    filtered_rows: int = 0  # These are not among `rows`.
    #: Some of the distinct canonical ids in the file.
    id_sample: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))
    cell_formats: dict[str, str | None] = field(default_factory=dict)
    columns_without_nulls: set[str] = field(default_factory=set)
    #: The lowest and the highest unconverted cell of `data.time` in the file's group, if known.
    time_span: tuple[float, float] | None = None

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
        self._check_cuts_hold()
        for table, locate_row in self.reader.chunks(list(renames)):
            for partition in renames.keys() - set(table.column_names):
                cells = pa.repeat(self.file.partitions[partition], len(table))
                table = table.append_column(partition, cells)
            yield Chunk(table.select(list(renames)).rename_columns(renames), locate_row)
        self._check_cuts_hold()

    def _check_cuts_hold(self) -> None:
        """Stretches of two versions of a file would lose some rows, and repeat others."""
        if self.file.stretch:
            check_unchanged(self.file)


#: A group is one large file, or several small ones that follow each other and are alike.
FileGroup: TypeAlias = list[Part]


def by_file(parts: Iterable[Part]) -> list[list[Part]]:
    return [list(stretches) for _, stretches in groupby(parts, lambda part: part.file.uri)]


def count_files(parts: Iterable[Part]) -> int:
    return len({part.file.uri for part in parts})


def _coarseness(file_count: int) -> int:
    """Each part counts its users anew, so a table that has several files is cut less."""
    return 1 if file_count <= _FILES_CUT_FINELY else 16


def divide_text_files(files: list[SourceFile], data: Data) -> list[SourceFile]:
    """Replaces each large text file by its stretches, without reading it."""
    min_bytes = BYTES_IN_STRETCH * _coarseness(len(files))
    divided = []
    for file in files:
        count = min(file.size // min_bytes, _MAX_STRETCHES_OF_TEXT)
        is_whole = not file.stretch and file.size > _SMALL_FILE_BYTES
        if count > 1 and is_whole and is_text_that_can_be_cut(file.uri, data):
            divided += [file.model_copy(update={"stretch": (n, count)}) for n in range(count)]
        else:
            divided.append(file)
    return divided


def share_json_keys(readers: list[Reader]) -> None:
    """Gives each stretch of a JSON Lines file the columns of the whole file."""
    json_readers = [reader for reader in readers if isinstance(reader, JsonLinesReader)]
    for _, of_file in groupby(json_readers, lambda reader: reader.uri):
        stretches = list(of_file)
        keys = list(dict.fromkeys(key for reader in stretches for key in reader.keys))
        for reader in stretches:
            reader.set_keys(keys)


def number_lines(parts: list[Part]) -> None:
    """Tells the stretches of text files on which lines they start. The workers count for that."""
    texts = [part.reader.text_file for part in parts if isinstance(part.reader, TextReader)]
    pairs = [
        (earlier, later)
        for earlier, later in pairwise(text for text in texts if isinstance(text, TextStretch))
        if later.lines_before is None
    ]
    counts = map_parts(TextStretch.count_lines, [earlier for earlier, _ in pairs])
    for (earlier, later), count in zip(pairs, counts, strict=True):
        assert earlier.lines_before is not None
        later.lines_before = earlier.lines_before + count


def divide_large_files(parts: list[Part]) -> list[Part]:
    """Makes a part of each stretch of a large Parquet file, so that workers can share it."""
    min_cells = CELLS_IN_STRETCH * _coarseness(count_files(parts))
    divided = []
    for part in parts:
        file, reader = part.file, part.reader
        if not isinstance(reader, ParquetReader) or (
            file.size <= _SMALL_FILE_BYTES and not file.row_groups
        ):
            divided.append(part)
            continue
        stretches = [file.row_groups] if file.row_groups else reader.stretches(min_cells)
        if len(stretches) == 1 and not file.row_groups:
            divided.append(part)
            continue
        for stretch in stretches:
            own_file = file.model_copy(update={"row_groups": stretch})
            divided.append(Part(own_file, reader.of_stretch(*stretch), part.renames))
    return divided


def group_small_files(parts: list[Part]) -> list[FileGroup]:
    if len(parts) <= _FEW_FILES:
        return [[part] for part in parts]
    groups = [[parts[0]]]
    group_bytes = parts[0].file.size
    for part in parts[1:]:
        if group_bytes < _MAX_GROUP_BYTES and _may_follow(groups[-1][-1], part):
            groups[-1].append(part)
            group_bytes += part.file.size
        else:
            groups.append([part])
            group_bytes = part.file.size
    return groups


def _may_follow(previous: Part, part: Part) -> bool:
    file = part.file
    draw = seed_from(file.uri.rpartition("/")[2], file.partitions, file.size)
    return (
        draw % _MEAN_FILES_IN_GROUP != 0
        and max(previous.file.size, file.size) <= _SMALL_FILE_BYTES
        and previous.declared_types == part.declared_types
        and previous.reader.points_are_decimal == part.reader.points_are_decimal
    )


def may_share_times(groups: list[FileGroup], time: str) -> list[int]:
    """Returns the groups with a file that may have a time that another file has too."""
    numbers = [number for number, group in enumerate(groups) if any(part.rows for part in group)]
    parts = [groups[number][0] for number in numbers]
    spans = np.array([part.time_span or (np.nan, np.nan) for part in parts])
    readings = {(part.declared_types.get(time), part.cell_formats.get(time)) for part in parts}
    if len(readings) != 1 or np.isnan(spans).any():
        return numbers
    # The spans are of unconverted cells, and one time may be written in several units or layouts.
    _, cell_format = readings.pop()
    if cell_format and (cell_format == COMPACT or not common_epoch_unit(spans)):
        return numbers
    starts, ends = spans.T
    begun = np.searchsorted(np.sort(starts), ends, "right")
    ended = np.searchsorted(np.sort(ends), starts, "left")
    overlapping = begun - ended  # Each group counts itself.
    return [
        number
        for number, count in zip(numbers, overlapping, strict=True)
        if count > 1 or len(groups[number]) > 1
    ]


def join_chunks(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Yields the same rows in fewer chunks."""
    waiting: list[Chunk] = []
    cells = 0
    for chunk in chunks:
        is_full = cells >= _CELLS_IN_JOINED_CHUNK
        if waiting and (is_full or chunk.table.schema != waiting[0].table.schema):
            yield _join(waiting)
            waiting, cells = [], 0
        waiting.append(chunk)
        cells += chunk.table.num_rows * chunk.table.num_columns
    if waiting:
        yield _join(waiting)


def _join(chunks: list[Chunk]) -> Chunk:
    starts = [0, *accumulate(len(chunk.table) for chunk in chunks)]

    def locate_row(index: int) -> str:
        number = bisect_right(starts, index) - 1
        return chunks[number].locate_row(index - starts[number])

    return Chunk(pa.concat_tables(chunk.table for chunk in chunks).combine_chunks(), locate_row)
