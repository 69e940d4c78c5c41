"""Takes from earlier runs' splits whatever belongs to input files that have not changed.

Everything is looked up by a hash of all that it depends on, so it equals what this run would make.
"""

from collections import Counter
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..documents import fingerprint
from ..examples.coverage import TimeCounts
from ..io.column_types.profiling import CellProfile, GroupProfile
from ..io.counts import ValueCounts
from ..io.files import SourceFile
from ..io.formats.json_lines import JsonLinesReader
from ..io.parts import FileGroup
from ..io.source import Source
from ..io.users.forgotten_users import FORGOTTEN_ID, ForgottenUsers, is_among
from ..runs.outputs.splits import (
    FUTURE,
    PROFILES_FILE,
    SPLITS,
    PartIndex,
    RowCounts,
    SplitsOutput,
    part_name,
)
from ..runs.outputs.step_output import PendingOutput
from ..runs.step_context import StepContext
from ..store import Store

#: These `data` settings change neither how a file is parsed nor whose rows it holds.
_NOT_PARSING = {"path", "source", "samples", "weight", "veto", "lookback", "label_delay", "limit"}


class EarlierSplits:
    def __init__(self, step: StepContext) -> None:
        self._snapshot = snapshot = step.snapshot
        self.outputs = step.recent_outputs(SplitsOutput)
        self.indexes = [output.load_part_index(step.store) for output in self.outputs]
        parsing = snapshot.spec.data.model_dump(exclude=_NOT_PARSING)
        self._settings = fingerprint(
            snapshot.code, parsing, snapshot.lookup_files, snapshot.forgotten
        )

    def group_key(self, source: Source, group: FileGroup) -> str:
        files = [(part.file, list(part.renames.items())) for part in group]
        parsing = source.data.model_dump(exclude=_NOT_PARSING)  # Other tables have their own.
        return fingerprint(self._settings, parsing, source.lookup_files, files)

    def rows_key(self, source: Source, group: FileGroup, names: list[str]) -> str:
        """The other files decide a column's type too, and so what this group's cells become."""
        conversions = []
        for name in names:
            column, field = source.columns[name], source.schema.field(name)
            placeholders = column.real_dates if column.placeholder_counts else None
            conversions.append(
                [str(field), column.type, group[0].cell_formats.get(name), placeholders]
            )
        return fingerprint(self.group_key(source, group), conversions)

    def _file_key(self, file: SourceFile) -> str:
        return fingerprint(self._settings, file.model_copy(update={"stretch": None}))

    def known_json_keys(self) -> dict[str, list[str]]:
        """Returns the keys of each unchanged JSON Lines file, by URI."""
        known = {key: names for index in self.indexes for key, names in index.json_keys.items()}
        uris = {self._file_key(file): file.uri for file in self._snapshot.files} if known else {}
        return {uri: known[key] for key, uri in uris.items() if key in known}

    def new_index(self, source: Source) -> PartIndex:
        json_keys = {
            self._file_key(part.file): part.reader.keys
            for part in source.unshaped.parts
            if isinstance(part.reader, JsonLinesReader)
        }
        return PartIndex(json_keys=json_keys)

    def time_counts(self, key: str) -> TimeCounts | None:
        known = (index.time_counts[key] for index in self.indexes if key in index.time_counts)
        return next(known, None)

    def part_counts(self, key: str) -> RowCounts:
        return next(index.part_counts[key] for index in self.indexes if key in index.part_counts)

    def irregular_times(self, key: str) -> Counter[str]:
        return next(
            each.irregular_times[key] for each in self.indexes if key in each.irregular_times
        )

    def output_with(self, name: str) -> SplitsOutput | None:
        """Returns the newest output that has a file."""
        return next((output for output in self.outputs if name in output.files), None)

    def row_samples(self) -> dict[str, str]:
        return {key: rows for index in self.indexes for key, rows in index.row_samples.items()}

    @cached_property
    def _parts(self) -> dict[str, tuple[SplitsOutput, int]]:
        # The newest output wins, because `--force` may have made it to replace a damaged one.
        return {
            key: (output, number)
            for output, index in zip(self.outputs[::-1], self.indexes[::-1], strict=True)
            for number, key in enumerate(index.part_keys)
        }

    def copy_part(self, key: str, pending: PendingOutput, number: int) -> bool:
        """Adds a part's file to each split, and returns False if no earlier output has it."""
        if key not in self._parts:
            return False
        output, earlier_number = self._parts[key]
        for split in (*SPLITS, FUTURE):
            name = part_name(split, earlier_number)
            if name in output.files:
                pending.reuse(output, name, part_name(split, number))
        return True


_SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "cells": pa.string(),
        "ids": pa.list_(pa.string()),
        "id_rows": pa.list_(pa.int64()),
        "spellings": pa.list_(pa.string()),
        "spelling_rows": pa.list_(pa.int64()),
        "id_samples": pa.list_(pa.list_(pa.string())),
    }
)


class _ProfileFile(NamedTuple):
    store: Store
    path: str
    metadata: pq.FileMetaData
    row_groups: dict[str, int]  # by key

    @classmethod
    def open(cls, store: Store, path: str) -> "_ProfileFile":
        with store.open(path) as stream:
            file = pq.ParquetFile(stream, page_checksum_verification=True)
            keys = file.read(["key"], use_threads=False)["key"].to_pylist()
        return cls(store, path, file.metadata, {key: index for index, key in enumerate(keys)})

    def read(self, key: str, columns: list[str] | None = None) -> pa.StructScalar:
        with self.store.open(self.path) as stream:
            file = pq.ParquetFile(stream, metadata=self.metadata, page_checksum_verification=True)
            table = file.read_row_group(self.row_groups[key], columns, use_threads=False)
        return table.to_struct_array()[0]


class StoredProfiles(ExitStack):
    """Keeps what type inference found in each file. `id_counts` works once it has been closed."""

    def __init__(
        self,
        source: Source,
        earlier: EarlierSplits,
        pending: PendingOutput,
        forgotten: ForgottenUsers,
        name: str = PROFILES_FILE,
    ) -> None:
        super().__init__()
        self._group_key = partial(earlier.group_key, source)
        self._store = pending.store
        self._path = pending.path(name)
        self._forgotten = forgotten.hashed_ids
        self._reused_keys: set[str] = set()
        self._own_file: _ProfileFile | None = None
        self._earlier_files = []
        for output in earlier.outputs:
            with suppress(pa.ArrowException, OSError):  # The input is read again instead.
                path = output.path(name)
                self._earlier_files.append(_ProfileFile.open(self._store, path))
        stream = self.enter_context(self._store.create(self._path))
        self._writer = self.enter_context(
            pq.ParquetWriter(
                stream,
                _SCHEMA,
                use_dictionary=False,
                write_statistics=False,
                write_page_checksum=True,
            )
        )

    def __getstate__(self) -> dict[str, Any]:
        """A worker only finds profiles and hides cells, so the open file stays here."""
        return vars(self) | {"_writer": None, "_exit_callbacks": None}

    def find(self, group: FileGroup) -> GroupProfile | None:
        key = self._group_key(group)
        for file in self._earlier_files:
            if key in file.row_groups:
                with suppress(pa.ArrowException, OSError):
                    row = file.read(key)
                    self._reused_keys.add(key)
                    return GroupProfile(
                        CellProfile.model_validate_json(row["cells"].as_py()),
                        _as_counts(row["ids"], row["id_rows"]),
                        _as_counts(row["spellings"], row["spelling_rows"]),
                        [sample.values for sample in row["id_samples"].values],
                    )
        return None

    def add(self, group: FileGroup, profile: GroupProfile) -> GroupProfile:
        key = self._group_key(group)
        if len(self._forgotten) and key not in self._reused_keys:
            profile = self._without_forgotten_ids(profile)
        sample_ends = np.cumsum([0, *map(len, profile.id_samples)])
        samples = pa.ListArray.from_arrays(sample_ends, pa.concat_arrays(profile.id_samples))
        lists = [
            profile.id_counts.values,
            pa.array(profile.id_counts.counts),
            profile.other_id_spellings.values,
            pa.array(profile.other_id_spellings.counts),
            samples,
        ]
        columns = [[key], [profile.cells.model_dump_json()]]
        columns += [pa.ListArray.from_arrays([0, len(values)], values) for values in lists]
        self._writer.write_table(pa.table(columns, schema=_SCHEMA))
        return profile

    def hide_cells(self, table: pa.Table, id_column: str) -> pa.Table:
        if not len(self._forgotten) or table.num_columns == 1:
            return table
        is_forgotten = is_among(table[id_column], self._forgotten)
        rows = pa.array(np.arange(len(table)), mask=is_forgotten)
        others = table.drop_columns(id_column).take(rows)
        return others.append_column(id_column, table[id_column])

    def id_counts(self, group: FileGroup) -> ValueCounts:
        """Returns the number of rows that each canonical id has in the group."""
        self._own_file = self._own_file or _ProfileFile.open(self._store, self._path)
        row = self._own_file.read(self._group_key(group), ["ids", "id_rows"])
        return _as_counts(row["ids"], row["id_rows"])

    def _without_forgotten_ids(self, profile: GroupProfile) -> GroupProfile:
        ids, spellings = profile.id_counts.values, profile.other_id_spellings
        is_forgotten = is_among(ids, self._forgotten)
        is_kept = ~is_among(spellings.values, self._forgotten)
        kept_spellings = ValueCounts()
        kept_spellings.append(spellings.values.filter(is_kept), spellings.counts[is_kept])
        forgotten_ids = ids.filter(is_forgotten)
        return GroupProfile(
            profile.cells,
            profile.id_counts.relabelled(lambda _: pc.if_else(is_forgotten, FORGOTTEN_ID, ids)),
            kept_spellings,
            [
                sample.filter(pc.invert(pc.is_in(sample, forgotten_ids)))
                for sample in profile.id_samples
            ],
        )


def _as_counts(values: pa.ListScalar, counts: pa.ListScalar) -> ValueCounts:
    return ValueCounts.of_distinct(values.values, counts.values.to_numpy())
