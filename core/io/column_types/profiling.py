"""Reads a group of files once, for all that schema inference needs to know of it."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...documents import Record
from ...spec.data import Data
from ..column_names import names_dates
from ..counts import ValueCounts
from ..formats.reader import Chunk
from ..parts import FileGroup, Part, join_chunks
from ..users.ids import canonical_ids, needs_spelling
from .cells import as_labels, as_numbers, clean_text
from .conversion import drop_markers, read_numbers
from .number_dates import NumberDateProfile
from .placeholder_dates import DateProfile
from .text_profile import TextProfile

# These ids fit in int64, and are written the same way after a round trip through it.
_INTEGER_ID_PATTERN = r"^(0|-?[1-9]\d{0,17})$"
_IDS_SAMPLED = 100  # from each file


class CellProfile(Record):
    """Holds all of a group's profile except its ids."""

    texts: dict[str, TextProfile]  # by column
    dates: dict[str, DateProfile]  # of the columns that the files declare as timestamps
    number_dates: dict[str, NumberDateProfile]  # of the time, and of columns named like dates
    columns_without_nulls: set[str]
    rows: list[int]  # for each file
    skipped: list[dict[str, int]]  # for each file, the number of lines by reason
    has_text_ids: bool = False
    #: The lowest and the highest cell of the time column, if that holds numbers or timestamps.
    time_span: tuple[float, float] | None = None


class GroupProfile(NamedTuple):
    cells: CellProfile
    id_counts: ValueCounts  # by canonical id
    other_id_spellings: ValueCounts
    id_samples: list[pa.Array]  # for each file


class ProfileCache(Protocol):
    """A cache keeps profiles from one run to the next."""

    def find(self, group: FileGroup) -> GroupProfile | None:
        """Returns a kept profile. Several threads may call this at once."""

    def add(self, group: FileGroup, profile: GroupProfile) -> GroupProfile:
        """Returns the profile as it is kept."""
        ...

    def hide_cells(self, table: pa.Table, id_column: str) -> pa.Table:
        """Empties the rows that no kept profile may quote from, except for their ids."""
        ...


def profile_group(
    group: FileGroup,
    read: Callable[[Part, list[str]], Iterator[Chunk]],
    names: list[str],
    id_column: str | None,
    data: Data,
    cache: ProfileCache | None,
    text_profile: type[TextProfile] = TextProfile,
) -> GroupProfile:
    """Reads the text columns, dates and ids among `names`."""
    missing = data.missing
    types = {name: dtype for name, dtype in group[0].declared_types.items() if name in names}
    text_columns = [name for name, dtype in types.items() if dtype in (None, pa.string())]
    texts = {name: text_profile() for name in text_columns if name != id_column}
    dates = {
        name: DateProfile()
        for name, dtype in types.items()
        if dtype is not None and pa.types.is_timestamp(dtype)
    }
    number_dates = {
        name: NumberDateProfile()
        for name, dtype in types.items()
        if (name == data.time or names_dates(name)) and (name in texts or _holds_numbers(dtype))
    }
    columns_to_read = [name for name in types if name in (*texts, *dates, *number_dates, id_column)]
    has_typed_time = data.time in (*dates, *number_dates) and data.time not in texts
    time_extremes: list[float] = []
    rows = [0] * len(group)
    ids_by_file = [ValueCounts() for _ in group]

    def counted_chunks() -> Iterator[Chunk]:
        for index, part in enumerate(group):
            for chunk in read(part, columns_to_read):
                rows[index] += len(chunk.table)
                if id_column:
                    _count_ids(chunk.table, id_column, ids_by_file[index])
                yield chunk

    chunks = join_chunks(counted_chunks()) if len(group) > 1 else counted_chunks()
    for table, locate_row in chunks:
        if cache and id_column and id_column in table.schema.names:
            table = cache.hide_cells(table, id_column)
        if has_typed_time:
            extremes = pa.array(pc.min_max(table[data.time]).values())
            time_extremes += as_numbers(extremes.drop_null()).tolist()
        for name, text in texts.items():
            text.add(clean_text(table[name], missing), locate_row)
        for name, date_profile in dates.items():
            date_profile.add(drop_markers(table[name], missing, None))
        for name, number_profile in number_dates.items():
            if name not in texts or not texts[name].failure_count("."):
                declared = data.time_format if name == data.time else None
                number_profile.add(read_numbers(table[name], missing), declared, locate_row)

    # Text, dates and ids may still turn into nulls, if they spell a missing value.
    without_nulls = set(types) - {*text_columns, *dates, *number_dates, id_column}
    for part in group:
        without_nulls &= {part.renames[name] for name in part.reader.columns_without_nulls()}
    cells = CellProfile(
        texts=texts,
        dates=dates,
        number_dates=number_dates,
        columns_without_nulls=without_nulls,
        rows=rows,
        skipped=[dict(part.reader.skipped) for part in group],
    )
    if time_extremes and np.isfinite(time_extremes).all():
        cells.time_span = (min(time_extremes), max(time_extremes))
    return _with_canonical_ids(cells, ids_by_file, missing)


def _holds_numbers(dtype: pa.DataType | None) -> bool:
    return dtype is not None and (pa.types.is_integer(dtype) or pa.types.is_floating(dtype))


def _count_ids(table: pa.Table, id_column: str, counts: ValueCounts) -> None:
    if id_column not in table.schema.names:
        counts.add(pa.nulls(len(table), pa.string()))
        return
    ids = table[id_column]
    counts.add(as_labels(ids) if needs_spelling(ids.type) else ids)


def _with_canonical_ids(
    cells: CellProfile, ids_by_file: list[ValueCounts], missing: Sequence[str]
) -> GroupProfile:
    labels = pa.concat_arrays([as_labels(counts.values) for counts in ids_by_file])
    rows = np.concatenate([counts.counts for counts in ids_by_file])
    ids = spellings = labels  # Integers have only one spelling.
    if missing or not all(pa.types.is_integer(counts.values.type) for counts in ids_by_file):
        spellings = clean_text(labels, missing)
        ids = canonical_ids(spellings)
    cells.has_text_ids = not pc.all(
        pc.match_substring_regex(ids, _INTEGER_ID_PATTERN), min_count=0
    ).as_py()

    profile = GroupProfile(cells, ValueCounts(), ValueCounts(), id_samples=[])
    profile.id_counts.append(ids, rows)
    differs = pc.not_equal(ids, spellings).fill_null(False).to_numpy(zero_copy_only=False)
    profile.other_id_spellings.append(spellings.filter(differs), rows[differs])
    start = 0
    for counts in ids_by_file:
        own_ids = ids[start : start + len(counts.counts)]
        step = max(len(own_ids) // _IDS_SAMPLED, 1)
        profile.id_samples.append(pc.unique(own_ids[::step].drop_null()))
        start += len(own_ids)
    return profile
