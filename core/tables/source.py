"""This module reads many files as one typed table.

Text files are read twice. Schema inference looks at every cell, so that no type depends on a
sample, and a second pass converts the rows. In typed files, such as Parquet, inference reads only
the text columns, the dates and the id column.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Annotated, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ..documents import Record, stored_as
from ..errors import InputError, did_you_mean
from ..parallel import in_threads
from ..spec.data import Data
from .cells import Cells, as_labels, clean_text
from .column_names import CanonicalNames
from .conversion import convert_cells, convert_ids, drop_markers
from .counts import ValueCounts
from .file_names import hide_ids_in_listing
from .files import SourceFile, find_files
from .formats import open_reader
from .ids import canonical_ids, needs_spelling
from .part import Part
from .placeholder_dates import DateProfile
from .reader import Chunk
from .text_profile import TextProfile
from .type_inference import Column, ColumnProfile, InferredColumn, TypeInferrer
from .user_lookup import UserIndex
from .written_ids import WRITTEN_ID, as_written, choose_written_type

# These ids fit in int64, and are written the same way after a round trip through it.
_INTEGER_ID_PATTERN = r"^(0|-?[1-9]\d{0,17})$"
_IDS_SAMPLED = 100  # from each file


class InferredSchema(Record):
    """The result of schema inference is stored, so that other processes need not repeat it."""

    columns: dict[str, Column]
    arrow_schema_hex: Annotated[str, stored_as("stored_as")]
    id_column: str | None
    has_other_id_spellings: bool = False
    #: The row count and the cell formats of each part.
    parts: list[tuple[int, dict[str, str | None]]]


class InputFiles(NamedTuple):
    """These are the files at `data.path` and `data.users.path`, with warnings about any skipped."""

    files: list[SourceFile]
    lookup_files: list[SourceFile]
    warnings: list[str]


class _PartProfile(NamedTuple):
    """This is what schema inference learns from one file."""

    columns: dict[str, ColumnProfile]
    id_counts: ValueCounts
    other_id_spellings: ValueCounts


class Source:
    """A source is a table made of files. Infer or restore its schema before calling `tables`."""

    def __init__(
        self,
        files: list[SourceFile],
        data: Data,
        spec_names: Collection[str],
        lookup_files: Sequence[SourceFile] = (),
    ) -> None:
        """Reads the headers. `spec_names` are the columns that the spec names, in its spelling."""
        self._data = data
        self._lookup_files = list(lookup_files)
        self.parts = _open_parts(files, data, spec_names)
        self.names = _all_column_names(self.parts)
        if lookup_files and data.user not in self.names:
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
        self._written_id_type: pa.DataType | None = None

    def require(self, name: str, wanted_by: str) -> None:
        """Fails if there is no such column. The message starts with `wanted_by`."""
        if name not in self.names:
            raise InputError(
                f"{wanted_by}: there is no column {name!r} in {self.parts[0].file.uri}. "
                f"{did_you_mean(name, self.names)}"
            )

    def infer_schema(
        self,
        columns: Collection[str] | None = None,
        ids: str | None = None,
        training_formats: dict[str, str] | None = None,
        numbers: Collection[str] = (),
        real_dates: Mapping[str, list[str]] | None = None,
    ) -> None:
        """Infers the types of `columns`, or of all, and counts the rows per id in column `ids`.

        `training_formats` has the decimal mark or date order that each column had in training.
        `numbers` are known to hold numbers, even if they are stored as text or padded with zeros.
        `real_dates` has the placeholder dates that training took for real ones, by column.
        """
        names = [name for name in self.names if columns is None or name in columns]
        self._set_id_column(ids)
        profiles: dict[str, list[ColumnProfile]] = {name: [] for name in names}
        for part_profile in in_threads(lambda part: self._profile_part(part, names), self.parts):
            self.ids.merge(part_profile.id_counts)
            self.other_id_spellings.merge(part_profile.other_id_spellings)
            for name, profile in part_profile.columns.items():
                profiles[name].append(profile)

        inferrer = TypeInferrer(self._data, profiles, training_formats or {}, numbers, real_dates)
        fields = []
        for name in names:
            if name == self._id_column:
                inferred = self._infer_id_column(name, profiles[name])
            else:
                inferred = inferrer.infer_column(name)
                for part in self.parts:
                    part.cell_formats[name] = inferred.cell_formats.get(part.file.uri)
            self.columns[name] = inferred.column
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
        )

    def restore_schema(self, inferred: InferredSchema) -> None:
        """Uses a schema that another process inferred from the same files."""
        self.columns = inferred.columns
        self._set_id_column(inferred.id_column)
        self.schema = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(inferred.arrow_schema_hex)))
        self._choose_written_id_type(inferred.has_other_id_spellings)
        for part, (rows, cell_formats) in zip(self.parts, inferred.parts, strict=True):
            part.rows = rows
            part.cell_formats = cell_formats

    def count_ids(self) -> None:
        """Fills `ids` after `restore_schema`, which does not, by reading the column of ids."""
        if len(self.ids.values) or self._id_column is None:
            return
        names = [self._id_column]
        # Profiling changes a part's row count, which is known already.
        for profile in in_threads(lambda part: self._profile_part(copy(part), names), self.parts):
            self.ids.merge(profile.id_counts)

    def skipped(self) -> Counter[str]:
        """Returns the number of lines that the readers skipped, by reason."""
        return sum((part.reader.skipped for part in self.parts), Counter())

    def placeholder_warnings(self) -> list[str]:
        """Returns a sentence for each column in which placeholder dates are read as missing."""
        warnings = []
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
        schema = pa.schema(map(self.schema.field, columns)) if columns else self.schema
        for table, _ in self._chunks(part, schema.names):
            if len(table):
                arrays = [self._convert_column(part, table, field) for field in schema]
                rows = pa.Table.from_arrays(arrays, schema=schema)
                if written_ids and self._written_id_type:
                    ids = self._written_ids(table, self._written_id_type)
                    rows = rows.append_column(WRITTEN_ID, ids)
                yield rows

    def _set_id_column(self, name: str | None) -> None:
        self._id_column = name
        if name and not self._lookup_files:
            file_types = (part.keep_exact(name) for part in self.parts)
            self.id_file_types = [dtype for dtype in file_types if dtype is not None]

    def _choose_written_id_type(self, has_other_spellings: bool) -> None:
        if self._id_column:
            id_type = self.schema.field(self._id_column).type
            self._written_id_type = choose_written_type(
                self.id_file_types, id_type, has_other_spellings
            )

    def _written_ids(self, table: pa.Table, written_type: pa.DataType) -> Cells:
        if self._id_column not in table.schema.names:
            return pa.nulls(len(table), written_type)
        return as_written(table[self._id_column], written_type)

    def _convert_column(self, part: Part, table: pa.Table, field: pa.Field) -> Cells:
        name = field.name
        if name not in table.schema.names:
            return pa.nulls(len(table), field.type)
        if name == self._id_column:
            return convert_ids(table[name], field.type, self._data.missing)
        column = self.columns[name]
        cell_format = part.cell_formats.get(name)
        return convert_cells(table[name], column, field.type, cell_format, self._data.missing)

    def _chunks(self, part: Part, columns: list[str]) -> Iterator[Chunk]:
        """Yields a file's unconverted rows. With `data.users`, each row's user is looked up."""
        if not self._lookup_files or not self._data.users:
            # At least one column is read, so that the rows can be counted.
            yield from part.chunks(columns or list(part.declared_types)[:1])
            return
        key = self._data.users.key
        user = self._data.user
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
        assert self._data.users
        key = self._data.users.key
        user = self._data.user
        # The lookup table is a separate file, so settings about the records' layout do not apply.
        settings = self._data.model_dump(include={"path", "user", "missing", "encoding"})
        data = Data.model_validate(settings).model_copy(update={"text": [key, user]})
        source = Source(self._lookup_files, data, [key, user])
        source.require(key, "data.users.key")
        source.require(user, "data.user")
        source.infer_schema([key, user])
        tables = [source.schema.empty_table()]
        for part in source.parts:
            tables.extend(source.tables(part))
        pairs = pa.concat_tables(tables)
        return UserIndex(pairs[key], pairs[user], self._data.users.path)

    def _profile_part(self, part: Part, names: list[str]) -> _PartProfile:
        """Reads a file's text columns and ids. Also fills in the part's row count."""
        id_column = self._id_column
        types = {name: dtype for name, dtype in part.declared_types.items() if name in names}
        text_columns = [name for name, dtype in types.items() if dtype in (None, pa.string())]
        texts = {name: TextProfile() for name in text_columns if name != id_column}
        dates = {
            name: DateProfile()
            for name, dtype in types.items()
            if dtype is not None and pa.types.is_timestamp(dtype)
        }
        # Text, dates and ids may still turn into nulls, if they spell a missing value.
        without_nulls = {part.renames[name] for name in part.reader.columns_without_nulls()}
        part.columns_without_nulls = without_nulls - {*text_columns, *dates, id_column}

        id_counts = ValueCounts()
        columns_to_read = [
            name for name in types if name in texts or name in dates or name == id_column
        ]
        for table, locate_row in self._chunks(part, columns_to_read):
            part.rows += len(table)
            for name, text in texts.items():
                text.add(clean_text(table[name], self._data.missing), locate_row)
            for name, date_profile in dates.items():
                date_profile.add(drop_markers(table[name], self._data.missing, None))
            if id_column in table.schema.names:
                ids = table[id_column]
                id_counts.add(as_labels(ids) if needs_spelling(ids.type) else ids)
            elif id_column:
                id_counts.add(pa.nulls(len(table), pa.string()))

        profiles = {
            name: ColumnProfile(
                part.file.uri,
                dtype,
                texts.get(name),
                part.reader.points_are_decimal,
                dates.get(name),
            )
            for name, dtype in types.items()
        }
        spellings = clean_text(as_labels(id_counts.values), self._data.missing)
        ids = canonical_ids(spellings)
        step = max(len(ids) // _IDS_SAMPLED, 1)
        part.id_sample = pc.unique(ids[::step].drop_null())
        differs = pc.not_equal(ids, spellings).fill_null(False).to_numpy(zero_copy_only=False)
        counts = _PartProfile(profiles, ValueCounts(), ValueCounts())
        counts.id_counts.append(ids, id_counts.counts)
        counts.other_id_spellings.append(spellings.filter(differs), id_counts.counts[differs])
        return counts

    def _infer_id_column(self, name: str, profiles: list[ColumnProfile]) -> InferredColumn:
        """Makes ids integers if all of them are plain integers and no file declares them text."""
        all_integers = pc.all(pc.match_substring_regex(self.ids.values, _INTEGER_ID_PATTERN))
        declared_text = any(profile.declared_type == pa.string() for profile in profiles)
        if all_integers.as_py() and not declared_text:
            return InferredColumn(Column(name=name, type="integer"), pa.int64(), {})
        return InferredColumn(Column(name=name, type="text"), pa.string(), {})

    def _may_have_nulls(self, name: str) -> bool:
        if self._data.missing:
            return True
        return any(name not in part.columns_without_nulls for part in self.parts)


def _open_parts(files: list[SourceFile], data: Data, spec_names: Collection[str]) -> list[Part]:
    """Opens every file that is not blank."""
    canonical_names = CanonicalNames(spec_names)
    readers = in_threads(lambda file: open_reader(file.uri, data, spec_names), files)
    parts = []
    for file, reader in zip(files, readers, strict=True):
        if reader.names:
            names_in_file = list(dict.fromkeys([*reader.names, *file.partitions]))
            parts.append(Part(file, reader, canonical_names.match(names_in_file)))
    if not parts:
        raise InputError(f"{files[0].uri} is blank. Point to a file with a header and rows.")
    return parts


def _all_column_names(parts: list[Part]) -> list[str]:
    """Returns each column name once, in order of first appearance."""
    names = []
    for part in parts:
        names.extend(part.renames.values())
    return list(dict.fromkeys(names))


def find_inputs(data: Data, outside: str | None = None) -> InputFiles:
    """Lists the files that the spec's `data` section refers to, ignoring any below `outside`."""
    files, warnings = find_files(data.path, outside)
    lookup_files = []
    if data.users:
        lookup_files, lookup_warnings = find_files(data.users.path, outside)
        warnings = list(dict.fromkeys([*warnings, *lookup_warnings]))
    # The lookup table may lie in the records' folder, or even be the only file of records.
    lookup_uris = {file.uri for file in lookup_files}
    record_files = [file for file in files if file.uri not in lookup_uris]
    files = record_files or files
    return InputFiles(files, lookup_files, hide_ids_in_listing(warnings, files, data))


def open_source(data: Data, spec_names: Collection[str]) -> Source:
    inputs = find_inputs(data)
    return Source(inputs.files, data, spec_names, inputs.lookup_files)
