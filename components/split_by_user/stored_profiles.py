"""Keeps each input group's profile with the splits, so that a later run need not read the files.

The file has one row for each group, in a row group of its own.
"""

from contextlib import ExitStack, suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...core.io.column_types.profiling import CellProfile, GroupProfile
from ...core.io.counts import ValueCounts
from ...core.io.parts import FileGroup
from ...core.io.users.forgotten_users import FORGOTTEN_ID, ForgottenUsers, is_among
from ...core.runs.outputs.splits import PROFILES_FILE
from ...core.runs.outputs.step_output import PendingOutput
from ...core.store import Store
from .reuse import EarlierSplits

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
    """This is the `ProfileCache` of split-by-user. `id_counts` works once it has been closed."""

    def __init__(
        self, earlier: EarlierSplits, pending: PendingOutput, forgotten: ForgottenUsers
    ) -> None:
        super().__init__()
        self._group_key = earlier.group_key
        self._store = pending.store
        self._path = pending.path(PROFILES_FILE)
        self._forgotten = forgotten.hashed_ids
        self._reused_keys: set[str] = set()
        self._own_file: _ProfileFile | None = None
        self._earlier_files = []
        for output in earlier.outputs:
            with suppress(pa.ArrowException, OSError):  # The input is read again instead.
                path = output.path(PROFILES_FILE)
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
