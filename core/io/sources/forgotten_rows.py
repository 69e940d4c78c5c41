"""Keeps forgotten users out of the extracts, even if the database still has them."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError, did_you_mean
from ...spec import Spec
from ...spec.history import UserTable
from ..column_types.cells import as_ids, as_labels
from ..files import find_files
from ..formats.header_names import find_name
from ..source import read_lookup_table
from ..users.forgotten_users import FORGOTTEN_ID, ForgottenUsers, is_among
from ..users.user_hashes import user_keys


def user_column_of(spec: Spec, key: str) -> str:
    table = spec.tables()[key]
    return (table.user if isinstance(table, UserTable) else None) or spec.data.user


class ForgottenRows:
    """Removes those users from the tables of one section of the spec."""

    def __init__(self, spec: Spec, key: str, forgotten: ForgottenUsers) -> None:
        self.digest = forgotten.digest
        self._forgotten = forgotten
        self._data = spec.data
        self._is_lookup_table = key == "data.users"
        self._user = user_column_of(spec, key)
        self._lookup = spec.data.users if key in ("data", "scoring") else None
        #: The column by which `forget` can remove rows from the extract, if there is one.
        self.user_column = None if self._lookup or self._is_lookup_table else self._user

    def may_hold_their_ids(self, column: str) -> bool:
        return bool(self._forgotten.keys and find_name(self._user, [column]))

    def remove(self, table: pa.Table) -> pa.Table:
        if self._is_lookup_table:
            return self._without_names(table)
        key = find_name(self._lookup.key, table.column_names) if self._lookup else None
        if key and self._forgotten.keys:
            table = table.filter(~is_among(table[key], self._forgotten_keys))
        return self._forgotten.drop_rows(table, self._user)

    def _without_names(self, table: pa.Table) -> pa.Table:
        """A forgotten user's keys stay, so that their records are known to be theirs."""
        assert self._data.users
        columns = {}
        for name in (self._data.users.key, self._user):
            own_name = find_name(name, table.column_names)
            if own_name is None:
                hint = did_you_mean(name, table.column_names)
                raise InputError(f"It gives no column {name!r}. {hint}")
            columns[name] = table[own_name]
        is_forgotten = self._forgotten.includes(columns[self._user])
        if is_forgotten.any():
            ids = as_labels(columns[self._user])
            columns[self._user] = pc.if_else(is_forgotten, FORGOTTEN_ID, ids)
        return pa.table(columns)

    @cached_property
    def _forgotten_keys(self) -> np.ndarray:
        assert self._lookup
        pairs = read_lookup_table(self._data, find_files(self._lookup.path).files)
        keys = pairs[self._lookup.key].filter(self._forgotten.includes(pairs[self._user]))
        return user_keys(as_ids(keys).drop_null())
