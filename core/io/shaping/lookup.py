"""Reads a lookup table, and finds the one row of it that each key has."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...documents import fingerprint
from ...errors import InputError, first_few
from ..column_names import find_name
from ..column_types.cells import Cells, as_ids, by_label
from ..files import SourceFile, find_files
from ..formats.reader import UNNAMED_PREFIX
from .copies import decode_table, encode_table
from .definition import DATES, Lookup
from .typed_columns import TypedColumns

if TYPE_CHECKING:
    from ..source import Source

#: Opens files, given the names that they should have.
Opener = Callable[[list[SourceFile], list[str]], "Source"]

#: This column has each row's key as text. No real column's name starts with a space.
_KEY = " key"
_SEPARATOR = "\x1f"  # between the columns of a key
_MAX_BYTES_COPIED = 64 << 20


class LookupTable:
    """The rows are the copy in `join`, if it has one, and those of `files` that have new keys.

    With neither, they are read from the join's path. `user` is never added to the rows.
    """

    def __init__(
        self, join: Lookup, setting: str, files: list[SourceFile], user: str, open_files: Opener
    ) -> None:
        self.join = join.model_copy()
        self.setting = setting
        self.warnings: list[str] = []
        self._files = files
        self._user = user
        self._open_files = open_files
        self._source: Source | None = None
        self._is_by_user = find_name(user, join.key) is not None
        self._has_users = self._is_by_user
        self.rows = pa.table({})
        if join.columns is None:
            self.join.columns = self._columns_to_add()

    @property
    def columns(self) -> list[str]:
        return self.join.columns or []

    def _open(self) -> "Source":
        if self._source is None:
            self._files = self._files or self._find_files()
            names = [*self.join.table_key, *(self.join.columns or self.join.listed or [])]
            self._source = self._open_files(self._files, names)
            self._source.require_all(dict.fromkeys(names, self.setting))
            self._has_users |= find_name(self._user, self._source.names) is not None
        return self._source

    def _find_files(self) -> list[SourceFile]:
        try:
            return find_files(self.join.path).files
        except InputError as error:
            raise InputError(
                f"{error} The model reads that table too, and its bundle has no copy. If it has "
                f"moved, add --set {self.setting}.path=PATH."
            ) from None

    def _columns_to_add(self) -> list[str]:
        source = self._open()
        nested = {
            name
            for part in source.parts
            for name, dtype in part.declared_types.items()
            if dtype is not None and pa.types.is_nested(dtype)
        }
        unused = {*self.join.table_key, find_name(self._user, source.names)}
        plain = [n for n in source.names if n not in nested and not n.startswith(UNNAMED_PREFIX)]
        names = [name for name in self.join.listed or plain if name not in unused]
        if not names:
            raise InputError(f"{self.setting} has no column to add, apart from its key.")
        return names

    def load(self) -> None:
        if not self.join.rows:
            self.rows = self._read()
            return
        self.rows = decode_table(self.join.rows)
        if self._files and self._digest() != self.join.digest:
            try:
                self._add_new_keys(self._read())
            except InputError as error:
                self.warnings.append(f"{error} So the model's own copy of that table is used.")

    def _digest(self) -> str:
        return fingerprint([[file.size, file.version] for file in self._files])

    def _add_new_keys(self, todays: pa.Table) -> None:
        known = pc.index_in(todays[_KEY], self.rows[_KEY])
        own = self.rows.take(known.drop_null())
        changed = _count_differing(own, todays.filter(known.is_valid()))
        if changed:
            self.warnings.append(
                f"{changed:,} keys of {self.setting} have other values now than in training. The "
                "model keeps those that it was trained with, and the next one takes the new ones."
            )
        tables = [self.rows, todays.filter(known.is_null())]
        self.rows = pa.concat_tables(tables, promote_options="permissive").combine_chunks()

    def _read(self) -> pa.Table:
        join, source = self.join, self._open()
        names = [*join.table_key, *self.columns]
        if not join.digest:  # Only dates are parsed, because keys such as 1.10 are no numbers.
            source.infer_schema(join.table_key, number_dates={})
            dates = [name for name in join.table_key if source.columns[name].type == "timestamp"]
        else:
            dates = [name for name in join.table_key if name in join.types]
        wanted_by = dict.fromkeys([*dates, *self.columns], self.setting)
        typed = TypedColumns(source, wanted_by, join.types)
        try:
            typed.infer()
        except InputError as error:
            hint = f" To do without a column, list the others in {self.setting}.columns."
            raise InputError(f"{error}{'' if join.digest else hint}") from None

        tables = []
        for part in source.parts:
            for rows, _ in source.chunks(part, names):
                cells = {name: typed.convert(part, rows, name) for name in typed.names}
                keys = [cells.get(name, cells_or_nulls(rows, name)) for name in join.table_key]
                columns = {name: cells[name] for name in self.columns}
                tables.append(pa.table({_KEY: _key_text(keys, source.data.missing)} | columns))
        if not tables:
            raise InputError(f"{self.setting}: {join.path} has a header but no rows.")
        join.types = typed.types
        join.digest = self._digest()
        return self._one_row_per_key(pa.concat_tables(tables).combine_chunks())

    def _one_row_per_key(self, rows: pa.Table) -> pa.Table:
        """Rows that are equal in every column are one row."""
        rows = rows.filter(rows[_KEY].is_valid())
        first_rows = pc.index_in(rows[_KEY], rows[_KEY]).to_numpy()
        is_repeat = first_rows != np.arange(len(rows))
        conflicts = _count_differing(rows.take(first_rows[is_repeat]), rows.filter(is_repeat))
        if conflicts:
            raise InputError(
                f"{self.setting}: in {self.join.path}, {conflicts:,} rows repeat an earlier row's "
                f"key ({first_few(self.join.table_key)}) with other values, so the join would "
                "multiply rows. Keep one row for each key, add a column to `key`, or list in "
                "`columns` only those that agree."
            )
        return rows.filter(~is_repeat).combine_chunks()

    def has_dates_in(self, key_index: int) -> bool:
        known = self.join.types.get(self.join.table_key[key_index])
        return known is not None and known.kind in DATES

    def positions(self, keys: list[Cells], missing: Sequence[str]) -> Cells:
        """Returns the table's row for each key, or null."""
        if len(keys) == 1 and not pa.types.is_timestamp(keys[0].type):
            return by_label(keys[0], lambda labels: self._find(as_ids(labels, missing)))
        return by_label(_key_text(keys, missing), self._find)

    def _find(self, keys: Cells) -> Cells:
        """Spreadsheets drop leading zeros, so 007 finds 7, unless the table tells such keys apart.

        The ids of users are the exception, here as everywhere.
        """
        exact = pc.index_in(keys, self.rows[_KEY])
        if self._is_by_user or exact.null_count == keys.null_count:
            return exact
        unpadded = pc.index_in(_without_zeros(keys), self._unpadded_keys, skip_nulls=True)
        return pc.coalesce(exact, unpadded)

    @cached_property
    def _unpadded_keys(self) -> pa.Array:
        """It has null for the keys that only their zeros tell apart."""
        keys = pc.dictionary_encode(_without_zeros(self.rows[_KEY].combine_chunks()))
        codes = keys.indices.to_numpy()
        return keys.dictionary.take(pa.array(codes, mask=np.bincount(codes)[codes] > 1))

    def with_copy(self, positions: Cells, users: Cells) -> Lookup:
        """Returns the join with its rows, if a sample of the data shows that users share them."""
        pairs = pa.table({"row": positions, "user": users}).drop_null()
        user_counts = pairs.group_by("row").aggregate([("user", "count_distinct")])
        shared_keys = np.count_nonzero(user_counts["user_count_distinct"].to_numpy() > 1)
        ids = pc.unique(pairs["user"])
        lists_users = any(
            pc.sum(pc.is_in(ids, cells), min_count=0).as_py() > len(ids) / 10
            for cells in self.rows.drop_columns(_KEY).columns
            if pa.types.is_string(cells.type)
        )
        if self._has_users or lists_users or shared_keys <= len(user_counts) / 2:
            return self.join
        rows = encode_table(self.rows)
        return self.join.model_copy(update={"rows": rows if len(rows) <= _MAX_BYTES_COPIED else ""})


def cells_or_nulls(rows: pa.Table, name: str) -> Cells:
    """One of several files may lack a column."""
    return rows[name] if name in rows.schema.names else pa.nulls(len(rows), pa.string())


def _key_text(keys: list[Cells], missing: Sequence[str]) -> Cells:
    """Writes 7, 7.0 and " 7" alike, and dates whatever their format was."""
    texts = [
        cells.cast(pa.timestamp("us")).cast(pa.string())
        if pa.types.is_timestamp(cells.type)
        else by_label(cells, lambda labels: as_ids(labels, missing))
        for cells in keys
    ]
    return pc.binary_join_element_wise(*texts, _SEPARATOR)


def _without_zeros(keys: Cells) -> Cells:
    # Each part gets both of its ends, because the pattern cannot look ahead.
    parts = pc.replace_substring(keys, _SEPARATOR, _SEPARATOR * 2)
    return pc.replace_substring_regex(parts, rf"(^|{_SEPARATOR})0+(\d+)($|{_SEPARATOR})", r"\1\2\3")


def _count_differing(one: pa.Table, other: pa.Table) -> int:
    differs = np.zeros(len(one), bool)
    for name in one.schema.names:
        a, b = one[name], other[name]
        differs |= pc.not_equal(a.is_null(), b.is_null()).to_numpy()
        if pa.null() not in (a.type, b.type):
            differs |= pc.not_equal(a, b).fill_null(False).to_numpy()
    return int(differs.sum())
