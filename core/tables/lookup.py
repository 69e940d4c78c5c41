"""Finds the user of records that carry only a key."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from .cells import Cells, as_ids, by_label


class Lookup:
    def __init__(self, keys: Cells, users: Cells, source: str) -> None:
        pairs = pa.table({"key": as_ids(keys), "user": as_ids(users)}).drop_null()
        self._keys = pc.unique(pairs["key"])
        self._users = pairs["user"].take(pc.index_in(self._keys, pairs["key"])).combine_chunks()
        disputed = pc.not_equal(
            self._users.take(pc.index_in(pairs["key"], self._keys)), pairs["user"]
        )
        if count := np.count_nonzero(disputed):
            raise InputError(
                f"In {source}, {count:,} rows give a key a second user. Keep one user for each "
                "key, or its rows could land in two splits."
            )

    def users_of(self, keys: Cells) -> Cells:
        return by_label(
            keys, lambda labels: self._users.take(pc.index_in(as_ids(labels), self._keys))
        )
