"""Many files as one table.

Text is read twice. The survey looks at every cell, so that no type rests on a sample, and only
then are the rows converted. Of typed files the survey reads just the text and id columns.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from ..documents import Record
from ..errors import InputError, did_you_mean
from ..parallel import in_threads
from ..spec.data import Data
from .cells import MISSING_UNLESS_TEXT, Cells, as_ids, as_labels, nullify, tidy
from .counts import ValueCounts
from .files import SourceFile, find_files
from .formats import open_reader
from .lookup import Lookup
from .names import Spellings
from .profile import READINGS, TextProfile
from .reader import Chunk, Reader
from .type_inference import Column, ColumnProfile, TypeInferrer


@dataclass
class Part:
    """One file, under the table's column names."""

    file: SourceFile
    reader: Reader
    renames: dict[str, str]
    rows: int = 0
    readings: dict[str, str | None] = field(default_factory=dict)
    complete: set[str] = field(default_factory=set)

    @property
    def types(self) -> dict[str, pa.DataType | None]:
        return {ours: self.reader.types.get(theirs) for theirs, ours in self.renames.items()}

    def chunks(self, columns: Collection[str]) -> Iterator[Chunk]:
        wanted = {theirs: ours for theirs, ours in self.renames.items() if ours in columns}
        for table, place in self.reader.chunks(list(wanted)):
            for name in wanted.keys() - set(table.column_names):
                table = table.append_column(name, pa.repeat(self.file.partitions[name], len(table)))
            yield Chunk(table.select(list(wanted)).rename_columns(wanted), place)


class InferredSchema(Record):
    """What a survey found, for another process to go on from."""

    columns: dict[str, Column]
    stored_as: str  # an Arrow schema, in hexadecimal
    id_column: str | None
    parts: list[tuple[int, dict[str, str | None]]]  # the rows and readings of each


class Source:
    def __init__(
        self,
        files: list[SourceFile],
        data: Data,
        names: Collection[str],
        lookup_files: Sequence[SourceFile] = (),
    ) -> None:
        """`names` are the columns as the spec spells them."""
        self._data = data
        self._lookup_files = list(lookup_files)
        spellings = Spellings(names)
        readers = in_threads(lambda file: open_reader(file.uri, data, names), files)
        self.parts: list[Part] = []
        for file, reader in zip(files, readers, strict=True):
            if reader.names:
                written = list(dict.fromkeys([*reader.names, *file.partitions]))
                self.parts.append(Part(file, reader, spellings.settle(written)))
        if not self.parts:
            raise InputError(f"{files[0].uri} is blank. Point to a file with a header and rows.")
        self.names = list({name: None for part in self.parts for name in part.renames.values()})
        if lookup_files and data.user not in self.names:
            self.names.insert(0, data.user)
        self.columns: dict[str, Column] = {}
        self.schema = pa.schema([])
        #: The rows of each canonical id, null included.
        self.ids = ValueCounts()
        self._id_column: str | None = None

    def require(self, name: str, wanted_by: str) -> None:
        if name not in self.names:
            raise InputError(
                f"{wanted_by}: there is no column {name!r} in {self.parts[0].file.uri}. "
                f"{did_you_mean(name, self.names)}"
            )

    @cached_property
    def _lookup(self) -> Lookup:
        assert self._data.users
        key, user, path = self._data.users.key, self._data.user, self._data.users.path
        # The table is its own file, so only the settings that are not about layout carry over.
        data = Data.model_validate(
            self._data.model_dump(include={"path", "user", "missing", "encoding"})
        )
        table = Source(
            self._lookup_files, data.model_copy(update={"text": [key, user]}), [key, user]
        )
        table.require(key, "data.users.key")
        table.require(user, "data.user")
        table.infer_schema([key, user])
        pieces = [rows for part in table.parts for rows in table.tables(part)]
        pairs = pa.concat_tables([table.schema.empty_table(), *pieces])
        return Lookup(pairs[key], pairs[user], path)

    def _chunks(self, part: Part, columns: list[str]) -> Iterator[Chunk]:
        if not self._lookup_files or not self._data.users:
            yield from part.chunks(columns or list(part.types)[:1])
            return
        key, user = self._data.users.key, self._data.user
        if key not in part.types:
            raise InputError(f"{part.file.uri} has no column {key!r}, which data.users.key names.")
        for table, place in part.chunks([key, *(name for name in columns if name != user)]):
            yield Chunk(table.append_column(user, self._lookup.users_of(table[key])), place)

    def infer_schema(
        self,
        columns: Collection[str] | None = None,
        ids: str | None = None,
        usual: dict[str, str] | None = None,
    ) -> None:
        """Decide the types of the columns, and count the rows of each id in one of them."""
        names = [name for name in self.names if columns is None or name in columns]
        self._id_column = ids
        evidence: dict[str, list[ColumnProfile]] = {name: [] for name in names}
        for found, counts in in_threads(lambda part: self._survey(part, names), self.parts):
            self.ids.merge(counts)
            for name, item in found.items():
                evidence[name].append(item)
        judge = TypeInferrer(self._data, evidence, usual or {})
        fields = []
        for name in names:
            if name == ids:
                column, stored_as = self._judge_ids(name, evidence[name])
            else:
                column, stored_as, readings = judge.column(name, evidence[name])
                for part in self.parts:
                    part.readings[name] = readings.get(part.file.uri)
            self.columns[name] = column
            if column.type != "nested":
                # Parquet writes a column several times faster if it is declared free of nulls.
                complete = not self._data.missing and all(name in p.complete for p in self.parts)
                fields.append(pa.field(name, stored_as, nullable=not complete))
        self.schema = pa.schema(fields)

    def _survey(self, part: Part, names: list[str]) -> tuple[dict[str, ColumnProfile], ValueCounts]:
        types = {name: kind for name, kind in part.types.items() if name in names}
        textual = [name for name, kind in types.items() if kind in (None, pa.string())]
        profiles = {name: TextProfile() for name in textual if name != self._id_column}
        complete = {part.renames[name] for name in part.reader.complete_columns()}
        part.complete = complete - {*textual, self._id_column}
        ids = ValueCounts()
        read = [name for name in types if name in profiles or name == self._id_column]
        for table, place in self._chunks(part, read):
            part.rows += len(table)
            for name, profile in profiles.items():
                profile.add(tidy(table[name], self._data.missing), place)
            if self._id_column:
                absent = pa.nulls(len(table), pa.string())
                ids.add(table[self._id_column] if self._id_column in table.schema.names else absent)
        evidence = {
            name: ColumnProfile(
                part.file.uri, kind, profiles.get(name), part.reader.points_are_decimal
            )
            for name, kind in types.items()
        }
        return evidence, ids.relabelled(lambda values: as_ids(values, self._data.missing))

    def _judge_ids(self, name: str, evidence: list[ColumnProfile]) -> tuple[Column, pa.DataType]:
        plain = pc.match_substring_regex(self.ids.values, r"^(0|-?[1-9]\d{0,17})$")
        if pc.all(plain).as_py() and all(item.type != pa.string() for item in evidence):
            return Column(name=name, type="integer"), pa.int64()
        return Column(name=name, type="text"), pa.string()

    def inferred_schema(self) -> InferredSchema:
        return InferredSchema(
            columns=self.columns,
            stored_as=self.schema.serialize().to_pybytes().hex(),
            id_column=self._id_column,
            parts=[(part.rows, part.readings) for part in self.parts],
        )

    def adopt(self, infer_schema: InferredSchema) -> None:
        self.columns, self._id_column = infer_schema.columns, infer_schema.id_column
        self.schema = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(infer_schema.stored_as)))
        for part, found in zip(self.parts, infer_schema.parts, strict=True):
            part.rows, part.readings = found

    def skipped(self) -> Counter[str]:
        """What the survey passed over, by reason."""
        return sum((part.reader.skipped for part in self.parts), Counter())

    def tables(self, part: Part, columns: list[str] | None = None) -> Iterator[pa.Table]:
        """The rows of a surveyed file, in order, with the table's schema."""
        schema = pa.schema(map(self.schema.field, columns)) if columns else self.schema
        for table, _ in self._chunks(part, schema.names):
            if not len(table):
                continue
            arrays = [
                self._convert(table[name], name, kind, part.readings.get(name))
                if name in table.schema.names
                else pa.nulls(len(table), kind)
                for name, kind in zip(schema.names, schema.types, strict=True)
            ]
            yield pa.Table.from_arrays(arrays, schema=schema)

    def _convert(self, cells: Cells, name: str, kind: pa.DataType, reading: str | None) -> Cells:
        missing = self._data.missing
        if name == self._id_column:
            if pa.types.is_integer(cells.type) and not missing:
                return cells.cast(kind)
            return as_ids(cells, missing).cast(kind)
        if cells.type == pa.string():
            cells = tidy(cells, missing)
            if reading:
                cells = READINGS[reading](nullify(cells, MISSING_UNLESS_TEXT))
            elif kind != pa.string():
                return pa.nulls(len(cells), kind)
            elif self.columns[name].type == "flag":
                cells = nullify(cells, MISSING_UNLESS_TEXT)
        if missing and cells.type != pa.string():  # so that -999 also stands for -999.0
            marked = pc.is_in(as_labels(cells), as_ids(pa.array(missing)).drop_null())
            cells = pc.if_else(marked, pa.scalar(None, cells.type), cells)
        return as_labels(cells) if kind == pa.string() else cells.cast(kind, safe=False)


def find_inputs(
    data: Data, outside: str | None = None
) -> tuple[list[SourceFile], list[SourceFile], list[str]]:
    """The records' files, the user lookup's files, and warnings."""
    files, warnings = find_files(data.path, outside)
    lookup_files = find_files(data.users.path, outside)[0] if data.users else []
    lookups = {file.uri for file in lookup_files}  # it may lie in the records' folder
    return [file for file in files if file.uri not in lookups] or files, lookup_files, warnings


def open_source(data: Data, names: Collection[str]) -> Source:
    files, lookup_files, _ = find_inputs(data)
    return Source(files, data, names, lookup_files)
