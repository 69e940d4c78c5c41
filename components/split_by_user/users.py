"""Who is in the data, and where each of their rows goes."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import InputError
from ...core.outputs import Draft
from ...core.spec.schema import Data
from ...core.tables.cells import MISSING_UNLESS_TEXT, Cells
from ...core.tables.source import Source

DROPPED = -1


class Users(NamedTuple):
    ids: pa.Array  # canonical
    rows: np.ndarray


def count_users(source: Source, data: Data, draft: Draft) -> Users:
    ids, rows = source.ids.values, source.ids.counts
    if not rows.sum():
        raise InputError(f"{data.path} has a header but no rows.")
    named = ids.is_valid().to_numpy(zero_copy_only=False)
    if nameless := int(rows[~named].sum()):
        if data.missing_user == "error":
            raise InputError(
                f"{nameless:,} of {rows.sum():,} rows have no user in column {data.user!r}. Fill "
                "them in, or set data.missing_user: drop to leave them out."
            )
        draft.summary["dropped"]["rows without a user"] = nameless
    for spelling in ids.filter(pc.is_in(ids, pa.array(MISSING_UNLESS_TEXT))).to_pylist():
        draft.warnings.append(
            f"{spelling!r} in column {data.user!r} is taken as one user. If it means no value, "
            f"set data.missing: [{spelling!r}]."
        )
    return Users(ids.filter(named), rows[named])


class Router:
    """Looks up a number for the user of each row; DROPPED for a row of nobody's."""

    def __init__(self, ids: pa.Array, numbers: np.ndarray, stored_as: pa.DataType) -> None:
        self._ids = ids.cast(stored_as)
        self._numbers = np.append(numbers, np.array(DROPPED, numbers.dtype))

    def __call__(self, cells: Cells) -> np.ndarray:
        return self._numbers[pc.index_in(cells, self._ids).fill_null(-1).to_numpy()]
