"""Handles a table's user column: looks users up by key, and writes ids back as they came.

Steps work with canonical ids, but the splits and predictions hold ids as the input has them.
"""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError
from ..column_types.cells import Cells, as_ids, as_labels, by_label, clean_text
from ..column_types.conversion import convert_ids
from .ids import needs_spelling

#: The extra column of ids as they were written. No real column's name starts with a space.
WRITTEN_ID = " written id"
_METADATA_KEY = b"userfold.ids"


def choose_written_type(
    file_types: list[pa.DataType], id_type: pa.DataType, has_other_spellings: bool
) -> pa.DataType | None:
    """Returns the type to write ids back in, or None if the canonical ids already are those."""
    shared_type = file_types[0] if len(set(file_types)) == 1 else pa.string()
    if needs_spelling(shared_type):
        return shared_type
    if id_type != pa.string():
        return None
    if pa.types.is_integer(shared_type) or pa.types.is_floating(shared_type):
        return shared_type
    return pa.string() if has_other_spellings else None


def as_written(cells: Cells, written_type: pa.DataType) -> Cells:
    """Returns a file's ids in the type that `choose_written_type` chose."""
    return clean_text(as_labels(cells)) if written_type == pa.string() else cells


def restore_written_ids(table: pa.Table, user: str) -> pa.Table:
    """Replaces the canonical ids with the `WRITTEN_ID` column, if the table has it."""
    if WRITTEN_ID not in table.schema.names:
        return table
    note = {"column": user, "type": str(table[user].type)}
    table = table.set_column(table.schema.get_field_index(user), user, table[WRITTEN_ID])
    return table.drop_columns(WRITTEN_ID).replace_schema_metadata({_METADATA_KEY: json.dumps(note)})


def restore_canonical_ids(table: pa.Table) -> pa.Table:
    """Undoes `restore_written_ids`, for a table that was stored and read again."""
    metadata = table.schema.metadata or {}
    if _METADATA_KEY not in metadata:
        return table
    note = json.loads(metadata[_METADATA_KEY])
    user = note["column"]
    if user in table.schema.names:
        ids = convert_ids(table[user], pa.type_for_alias(note["type"]), missing=())
        table = table.set_column(table.schema.get_field_index(user), user, ids)
    return table.replace_schema_metadata()


class UserIndex:
    """Maps each key in the `data.users` table to its one user."""

    def __init__(self, keys: Cells, users: Cells, location: str) -> None:
        pairs = pa.table({"key": as_ids(keys), "user": as_labels(users)}).drop_null()
        self._keys = pc.unique(pairs["key"])
        first_rows = pc.index_in(self._keys, pairs["key"])
        self._users = pairs["user"].take(first_rows).combine_chunks()
        first_users = self._find(pairs["key"])
        conflicts = np.count_nonzero(pc.not_equal(as_ids(first_users), as_ids(pairs["user"])))
        if conflicts:
            raise InputError(
                f"In {location}, {conflicts:,} rows give a key a second user. Keep one user for "
                "each key, because otherwise its records could end up in two splits."
            )

    def users_of(self, keys: Cells) -> Cells:
        """Returns the user of each key, or null if the key is unknown."""
        return by_label(keys, lambda labels: self._find(as_ids(labels)))

    def _find(self, canonical_keys: Cells) -> Cells:
        return self._users.take(pc.index_in(canonical_keys, self._keys))
