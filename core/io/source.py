"""Reads many files as one typed table.

Schema inference looks at every cell of a text file, so that no type depends on a sample. A second
pass converts the rows, from a scratch copy if there is one. In typed files, such as Parquet,
inference reads only the text columns, the dates and the id column.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, groupby, islice
from typing import TYPE_CHECKING, Annotated

import numpy as np
import pyarrow as pa

from ..documents import Record, left_out_if_empty, stored_as
from ..errors import InputError, Problems, did_you_mean
from ..parallel import in_threads, map_parts
from ..spec.data import Data
from .column_names import CanonicalNames
from .column_types.cells import Cells
from .column_types.conversion import convert_cells, convert_ids
from .column_types.number_dates import NUMBER_DATE_FORMATS
from .column_types.profiling import CellProfile, GroupProfile, ProfileCache, profile_group
from .column_types.text_profile import ThoroughTextProfile
from .column_types.type_inference import (
    Column,
    ColumnProfile,
    InferredColumn,
    TypeInferrer,
    join_stretches,
)
from .counts import ValueCounts
from .files import SourceFile, TableInMemory
from .formats.columnar import TableReader
from .formats.opening import open_reader
from .formats.reader import Chunk, Reader
from .parts import (
    FileGroup,
    Part,
    by_file,
    divide_large_files,
    divide_text_files,
    group_small_files,
    join_chunks,
    number_lines,
    share_json_keys,
)
from .scratch import ScratchTables
from .shaping.definition import Shaping
from .users.user_column import WRITTEN_ID, UserIndex, as_written, choose_written_type

if TYPE_CHECKING:
    from .shaping.shaper import Shaper

#: These `data` settings apply to every table. The rest describe only the files at `data.path`.
SHARED_SETTINGS = {"missing", "text", "encoding", "decimal", "date_order", "time_format"}
_JSON_NAME = re.compile(r"\.(nd)?jsonl?(\.\w+)?$", re.IGNORECASE)


class InferredSchema(Record):
    """The result of schema inference is stored, so that other processes need not repeat it."""

    columns: dict[str, Column]
    arrow_schema_hex: Annotated[str, stored_as("stored_as")]
    id_column: str | None
    has_other_id_spellings: bool = False
    #: The row count and the cell formats of each part.
    parts: list[tuple[int, dict[str, str | None]]]
    group_sizes: list[int] = []  # the number of parts in each group
    shaping: Shaping | None = left_out_if_empty(None)
    filtered_rows: list[int] = left_out_if_empty([])  # of each part
    unshaped: "InferredSchema | None" = left_out_if_empty(None)  # of what the shaping reads


class Source:
    """A source is a table made of files. Infer or restore its schema before calling `tables`."""

    def __init__(
        self,
        files: list[SourceFile],
        data: Data,
        spec_names: Collection[str],
        lookup_files: Sequence[SourceFile] = (),
        json_keys: Mapping[str, list[str]] | None = None,
        enough_names: Collection[str] = (),
        shaping: Shaping | None = None,
        is_for_model: bool = False,
    ) -> None:
        """Reads the headers. `spec_names` are the columns that the spec names, in its spelling.

        `json_keys`, by URI, and `enough_names` are as in `open_reader`. The files of joins may be
        in either list. `shaping` takes the place of that in `data`. With `is_for_model`, it makes
        only the columns among `spec_names`.
        """

        def open_file(file: SourceFile) -> Reader:
            if isinstance(file, TableInMemory):
                return TableReader(file.uri, file.table)
            keys = (json_keys or {}).get(file.uri)
            return open_reader(
                file.uri, data, spec_names, keys, enough_names, scratch, file.stretch
            )

        scratch = ScratchTables()
        self.data = data
        self.lookup_files = [*lookup_files, *(file for file in files if file.join)]
        self._user_files = [file for file in lookup_files if not file.join]
        files = [file for file in files if not file.join]
        self.shaping = shaping or Shaping.of(data)
        self._shaper: Shaper | None = None
        if self.shaping:
            from .shaping import shaper  # Only a spec that shapes needs DuckDB.

            names = [name for name in spec_names if self.shaping.origin(name).stage == "file"]
            if enough_names:
                made = self.shaping.made_columns()
                enough_names = self.shaping.file_columns([*enough_names, *made])
            unshaped = Source(
                files, data.unshaped(), names, self._user_files, json_keys, enough_names
            )
            wanted = spec_names if is_for_model else None
            self._shaper = shaper.Shaper(
                self.shaping, unshaped, self.lookup_files, self._open_lookup, spec_names, wanted
            )
            self.parts, self._user_files = self._shaper.parts, []
        else:
            if not enough_names:
                files = divide_text_files(files, data)
            is_bulk_work = not enough_names and any(
                file.stretch or is_read_to_be_opened(file) for file in files
            )
            readers = list((map_parts if is_bulk_work else in_threads)(open_file, files))
            share_json_keys(readers)
            self.parts = divide_large_files(_as_parts(files, readers, spec_names))
        self.groups = group_small_files(self.parts)
        self.names = list(dict.fromkeys(name for p in self.parts for name in p.renames.values()))
        if self.looks_up_users and data.user not in self.names:
            self.names.insert(0, data.user)
        self.columns: dict[str, Column] = {}
        self.schema = pa.schema([])
        #: The number of rows with each canonical id, including null.
        self.ids = ValueCounts()
        #: The number of rows with each spelling of an id that is not the canonical one.
        self.other_id_spellings = ValueCounts()
        #: The type of the ids in each file that has them.
        self.id_file_types: list[pa.DataType] = []
        self._id_column: str | None = None
        self.written_id_type: pa.DataType | None = None

    @property
    def looks_up_users(self) -> bool:
        return bool(self._user_files and self.data.users)

    @property
    def unshaped(self) -> "Source":
        return self._shaper.unshaped if self._shaper else self

    def _open_lookup(self, files: list[SourceFile], names: list[str]) -> "Source":
        settings = self.data.model_dump(include={*SHARED_SETTINGS, "user"})
        files = [file.model_copy(update={"join": ""}) for file in files]
        return Source(files, Data.model_validate(settings | {"path": files[0].uri}), names)

    def require(self, name: str, wanted_by: str) -> None:
        """Fails if there is no such column. The message starts with `wanted_by`."""
        if name not in self.names:
            raise InputError(
                f"{wanted_by}: there is no column {name!r} in {self.parts[0].file.uri}. "
                f"{did_you_mean(name, self.names)}"
            )

    def require_all(self, wanted_by: Mapping[str, str]) -> None:
        """Works like `require` for each column, and names all that are missing."""
        problems = Problems()
        for name, setting in wanted_by.items():
            with problems.collect():
                self.require(name, setting)
        problems.raise_if_any()

    def require_rows(self) -> None:
        """Call this after `infer_schema`, before any check of the columns' types."""
        if not any(part.rows for part in self.parts):
            raise InputError(f"{self.data.path} has a header but no rows.")

    def infer_schema(
        self,
        columns: Collection[str] | None = None,
        ids: str | None = None,
        training_formats: dict[str, str] | None = None,
        numbers: Collection[str] = (),
        real_dates: Mapping[str, list[str]] | None = None,
        cache: ProfileCache | None = None,
        number_dates: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """Infers the types of `columns`, or of all, and counts the rows per id in column `ids`.

        `training_formats` has the decimal mark or date order that each column had in training.
        `numbers` are known to hold numbers, even if they are stored as text or padded with zeros.
        `real_dates` has the placeholder dates that training took for real ones, by column.
        `number_dates` has the formats in which a column's numbers may be dates, as
        `formats_to_try` gives them. By default, the time column may be in any.
        """
        if number_dates is None:
            number_dates = {self.data.time: NUMBER_DATE_FORMATS} if self.data.time else {}
        if self._shaper:
            self._shaper.fit(cache, number_dates)
        names = [name for name in self.names if columns is None or name in columns]
        self._set_id_column(ids)
        profiles: dict[str, list[ColumnProfile]] = {name: [] for name in names}
        groups, has_text_ids = [], False
        for group, profile in self._profile_groups(names, cache):
            groups.append(group)
            self._add_profile(group, profile)
            has_text_ids |= profile.cells.has_text_ids
            for name in profiles.keys() & group[0].declared_types.keys():
                profiles[name].append(_column_profile(group[0], name, profile.cells))
        self.groups = groups
        for name in names:
            files = groupby(profiles[name], lambda profile: profile.uri)
            profiles[name] = [self._whole_profile(name, list(own), cache) for _, own in files]
        if self._shaper:
            self._shaper.check_counts(self._line_counts(), sum(part.rows for part in self.parts))

        inferrer = TypeInferrer(
            self.data, profiles, training_formats or {}, numbers, real_dates, number_dates
        )
        fields = []
        for name in names:
            if name == self._id_column:
                inferred = self._infer_id_column(name, profiles[name], has_text_ids)
            else:
                inferred = inferrer.infer_column(name)
                for group in groups:
                    for part in group:
                        part.cell_formats[name] = inferred.cell_formats.get(group[0].file.uri)
            self.columns[name] = inferred.column
            if self._shaper:
                self._shaper.describe(inferred.column)
            if inferred.column.type != "nested":
                # Parquet writes a column several times faster if it is declared free of nulls.
                nullable = self._may_have_nulls(name)
                fields.append(pa.field(name, inferred.arrow_type, nullable=nullable))
        self.schema = pa.schema(fields)
        self._choose_written_id_type(has_other_spellings=bool(self.other_id_spellings.counts.any()))

    def inferred_schema(self) -> InferredSchema:
        """Returns the result of `infer_schema`, in a form that can be stored."""
        return InferredSchema(
            columns=self.columns,
            arrow_schema_hex=self.schema.serialize().to_pybytes().hex(),
            id_column=self._id_column,
            has_other_id_spellings=bool(self.other_id_spellings.counts.any()),
            parts=[(part.rows, part.cell_formats) for part in self.parts],
            group_sizes=[len(group) for group in self.groups],
            shaping=self.fitted_shaping(),
            filtered_rows=[part.filtered_rows for part in self.parts if self._shaper],
            unshaped=self._shaper.inferred_inputs() if self._shaper else None,
        )

    def fitted_shaping(self) -> Shaping | None:
        """Returns the shaping with what `infer_schema` has found, for a model to store."""
        return self._shaper.fitted if self._shaper else None

    def kept_rows(self) -> np.ndarray | None:
        """Returns each row's number among the rows of the files, or None if none is filtered."""
        return self._shaper.kept_rows() if self._shaper else None

    def restore_schema(self, inferred: InferredSchema) -> None:
        """Uses a schema that another process inferred from the same files."""
        if self._shaper and inferred.shaping:
            self._shaper.restore(inferred.shaping, inferred.unshaped)
            for part, count in zip(self.parts, inferred.filtered_rows, strict=True):
                part.filtered_rows = count
        self.columns = inferred.columns
        self._set_id_column(inferred.id_column)
        self.schema = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(inferred.arrow_schema_hex)))
        self._choose_written_id_type(inferred.has_other_id_spellings)
        for part, (rows, cell_formats) in zip(self.parts, inferred.parts, strict=True):
            part.rows = rows
            part.cell_formats = cell_formats
        parts = iter(self.parts)
        sizes = inferred.group_sizes or [1] * len(self.parts)
        self.groups = [list(islice(parts, size)) for size in sizes]

    def skipped(self) -> Counter[str]:
        """Returns the number of lines that the readers skipped, by reason."""
        counts = self._line_counts()
        for reason in self._shaper.unmatched_reasons() if self._shaper else []:
            del counts[reason]
        return counts

    def filtered(self) -> Counter[str]:
        """Returns the part of `skipped` that the filter has left out."""
        count = sum(part.filtered_rows for part in self.parts)
        return Counter({self._shaper.filtered_reason: count} if self._shaper and count else {})

    def shaping_warnings(self) -> list[str]:
        rows = sum(part.rows for part in self.parts)
        return self._shaper.warnings(self._line_counts(), rows) if self._shaper else []

    def _line_counts(self) -> Counter[str]:
        return sum((part.reader.skipped for part in self.parts), Counter())

    def reading_warnings(self) -> list[str]:
        """Says which keys found no match in a join, and which dates are read as missing."""
        warnings = self.shaping_warnings()
        for name, column in self.columns.items():
            counts = column.placeholder_counts
            if counts:
                warnings.append(
                    f"Column {name!r} has a placeholder date ({', '.join(counts)}) in "
                    f"{sum(counts.values()):,} of its cells. Those are read as missing."
                )
        return warnings

    def tables(
        self, part: Part, columns: list[str] | None = None, written_ids: bool = False
    ) -> Iterator[pa.Table]:
        """Yields the rows of one file in order, converted to the inferred schema.

        With `written_ids`, the tables have what `restore_written_ids` needs.
        """
        return self.group_tables([part], columns, written_ids)

    def group_tables(
        self, group: FileGroup, columns: list[str] | None = None, written_ids: bool = False
    ) -> Iterator[pa.Table]:
        """Works like `tables`, for one of `groups`."""
        schema = pa.schema(map(self.schema.field, columns)) if columns else self.schema
        chunks = chain.from_iterable(self.chunks(part, schema.names) for part in group)
        for table, _ in join_chunks(chunks) if len(group) > 1 else chunks:
            if len(table):
                arrays = [self.convert_column(group[0], table, field) for field in schema]
                rows = pa.Table.from_arrays(arrays, schema=schema)
                if written_ids and self.written_id_type:
                    ids = self._written_ids(table, self.written_id_type)
                    rows = rows.append_column(WRITTEN_ID, ids)
                yield rows

    def _set_id_column(self, name: str | None) -> None:
        self._id_column = name
        if name and not self.looks_up_users:
            file_types = (part.keep_exact(name) for part in self.parts)
            self.id_file_types = [dtype for dtype in file_types if dtype is not None]

    def _choose_written_id_type(self, has_other_spellings: bool) -> None:
        if self._id_column:
            id_type = self.schema.field(self._id_column).type
            self.written_id_type = choose_written_type(
                self.id_file_types, id_type, has_other_spellings
            )

    def _written_ids(self, table: pa.Table, written_type: pa.DataType) -> Cells:
        if self._id_column not in table.schema.names:
            return pa.nulls(len(table), written_type)
        return as_written(table[self._id_column], written_type)

    def convert_column(self, part: Part, table: pa.Table, field: pa.Field) -> Cells:
        name = field.name
        if name not in table.schema.names:
            return pa.nulls(len(table), field.type)
        if name == self._id_column:
            return convert_ids(table[name], field.type, self.data.missing)
        column = self.columns[name]
        cell_format = part.cell_formats.get(name)
        return convert_cells(table[name], column, field.type, cell_format, self.data.missing)

    def chunks(self, part: Part, columns: list[str]) -> Iterator[Chunk]:
        """Yields a file's unconverted rows. With `data.users`, each row's user is looked up."""
        if not self._user_files or not self.data.users:
            # At least one column is read, so that the rows can be counted.
            yield from part.chunks(columns or list(part.declared_types)[:1])
            return
        key = self.data.users.key
        user = self.data.user
        if key not in part.declared_types:
            raise InputError(
                f"{part.file.uri} has no column {key!r}, which data.users.key names. Add the "
                "column, or correct the setting."
            )
        other_columns = [name for name in columns if name != user]
        for table, locate_row in part.chunks([key, *other_columns]):
            users = self._user_index.users_of(table[key])
            yield Chunk(table.append_column(user, users), locate_row)

    @cached_property
    def _user_index(self) -> UserIndex:
        lookup = self.data.users
        assert lookup
        pairs = read_lookup_table(self.data, self._user_files)
        return UserIndex(pairs[lookup.key], pairs[self.data.user], lookup.path)

    def _profile_groups(
        self, names: list[str], cache: ProfileCache | None
    ) -> Iterator[tuple[FileGroup, GroupProfile]]:
        """Takes a group apart if its files may differ in how they write numbers or dates."""

        def profile(group: FileGroup) -> list[GroupProfile]:
            result = cache.find(group) if cache else None
            result = result or profile_group(
                group, self.chunks, names, self._id_column, self.data, cache
            )
            columns = [*result.cells.texts.values(), *result.cells.number_dates.values()]
            if len(group) > 1 and any(column.has_mixed_formats() for column in columns):
                return [profile([part])[0] for part in group]
            return [result]

        # A profile quotes cells with their lines.
        first_stretches = [own[:1] for own in by_file(self.parts) if own[0].file.stretch]
        self._number_lines(
            {first[0].file.uri for first in first_stretches if not (cache and cache.find(first))}
        )
        by_group = map_parts(lambda number: profile(self.groups[number]), range(len(self.groups)))
        for whole, results in zip(self.groups, by_group, strict=True):
            groups = [whole] if len(results) == 1 else [[part] for part in whole]
            for group, result in zip(groups, results, strict=True):
                yield group, cache.add(group, result) if cache else result

    def _number_lines(self, uris: Collection[str]) -> None:
        number_lines([part for part in self.unshaped.parts if part.file.uri in uris])

    def _whole_profile(
        self, name: str, stretches: list[ColumnProfile], cache: ProfileCache | None
    ) -> ColumnProfile:
        """A file's types must not depend on where it is cut."""
        whole, is_exact = join_stretches(stretches, self.data)
        if is_exact:
            return whole

        def profile_thoroughly(number: int) -> ColumnProfile:
            part, user = self.parts[number], self._id_column
            names = [name, user] if user else [name]
            profile = profile_group(
                [part], self.chunks, names, user, self.data, cache, ThoroughTextProfile
            )
            return _column_profile(part, name, profile.cells)

        self._number_lines([whole.uri])
        numbers = [number for number, part in enumerate(self.parts) if part.file.uri == whole.uri]
        later = map_parts(profile_thoroughly, numbers[1:])
        return join_stretches([stretches[0], *later], self.data)[0]

    def _add_profile(self, group: FileGroup, profile: GroupProfile) -> None:
        self.ids.merge(profile.id_counts)
        self.other_id_spellings.merge(profile.other_id_spellings)
        for index, part in enumerate(group):
            part.rows = profile.cells.rows[index]
            part.reader.skipped = Counter(profile.cells.skipped[index])
            if self._shaper:
                part.filtered_rows = part.reader.skipped[self._shaper.filtered_reason]
            part.columns_without_nulls = profile.cells.columns_without_nulls
            part.time_span = profile.cells.time_span
            part.id_sample = profile.id_samples[index]

    def _infer_id_column(
        self, name: str, profiles: list[ColumnProfile], has_text_ids: bool
    ) -> InferredColumn:
        """Makes ids integers if all of them are plain integers and no file declares them text."""
        has_ids = self.ids.values.null_count < len(self.ids.values)
        declared_text = any(profile.declared_type == pa.string() for profile in profiles)
        if has_ids and not has_text_ids and not declared_text:
            return InferredColumn(Column(name=name, type="integer"), pa.int64(), {})
        return InferredColumn(Column(name=name, type="text"), pa.string(), {})

    def _may_have_nulls(self, name: str) -> bool:
        if self.data.missing:
            return True
        return any(name not in part.columns_without_nulls for part in self.parts)


def is_read_to_be_opened(file: SourceFile) -> bool:
    """JSON Lines has no header, so only the whole file shows its columns."""
    return bool(_JSON_NAME.search(file.uri))


def _column_profile(part: Part, name: str, cells: CellProfile) -> ColumnProfile:
    """A group goes by the name of its first file."""
    return ColumnProfile(
        part.file.uri,
        part.reader.types.get(part.name_in_file(name)),
        cells.texts.get(name),
        part.reader.points_are_decimal,
        cells.dates.get(name),
        cells.number_dates.get(name),
        part.reader.time_zones.get(part.name_in_file(name)),
    )


def _as_parts(
    files: list[SourceFile], readers: Iterable[Reader], spec_names: Collection[str]
) -> list[Part]:
    """Returns a part for every file that is not blank."""
    canonical_names = CanonicalNames(spec_names)
    parts = []
    for file, reader in zip(files, readers, strict=True):
        if reader.names:
            names_in_file = list(dict.fromkeys([*reader.names, *file.partitions]))
            parts.append(Part(file, reader, canonical_names.match(names_in_file)))
    if not parts:
        raise InputError(f"{files[0].uri} is blank. Point to a file with a header and rows.")
    return parts


def read_lookup_table(data: Data, lookup_files: list[SourceFile]) -> pa.Table:
    """Returns the key column and the user column of `data.users`."""
    assert data.users
    key, user = data.users.key, data.user
    # The lookup table is a separate file, so settings about the records' layout do not apply.
    settings = data.model_dump(include={"user", "missing", "encoding"})
    own_data = Data.model_validate(settings | {"path": data.users.path, "text": [key, user]})
    source = Source(lookup_files, own_data, [key, user])
    source.require(key, "data.users.key")
    source.require(user, "data.user")
    source.infer_schema([key, user])
    tables = [source.schema.empty_table()]
    for part in source.parts:
        tables.extend(source.tables(part))
    return pa.concat_tables(tables)
