"""This module finds the user of each record that has only a key, such as a session id."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError
from ..column_types.cells import Cells, as_ids, as_labels, by_label


class UserIndex:
    """An index maps each key in the `data.users` table to its one user."""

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
