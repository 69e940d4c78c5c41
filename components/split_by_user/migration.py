"""Finds users whom assignments of format 1 know under a spelling that is no longer canonical.

Those assignments hold only hashes, so they cannot be rewritten by themselves. Instead, each id of
the data is looked up under every spelling that format 1 may have given it.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.io.column_types.cells import as_ids, as_labels, clean_text, keep_matching
from ...core.io.source import Source
from ...core.io.users.assignments import UNASSIGNED, Assignments, earliest
from ...core.io.users.id_forms import Flag
from ...core.io.users.ids import UUID_PATTERN, is_bytes, user_keys, uuid_spellings
from .users import Users


def splits_under_old_spellings(known: Assignments, users: Users, source: Source) -> np.ndarray:
    """Returns the earliest split that format 1 gave any spelling of each user, or UNASSIGNED."""
    splits = np.full(len(users.keys), UNASSIGNED, np.int8)
    if not (known.flags & Flag.FROM_FORMAT_1).any():
        return splits

    def look_up(indices: np.ndarray, spellings: pa.Array) -> None:
        has_spelling = spellings.is_valid().to_numpy(zero_copy_only=False) & (indices >= 0)
        keys = user_keys(spellings.filter(has_spelling))
        is_old = (known.flags_of(keys) & Flag.FROM_FORMAT_1) > 0
        indices, old_splits = indices[has_spelling][is_old], known.look_up(keys[is_old])
        for split in np.unique(old_splits):  # One user may have several of these spellings.
            chosen = indices[old_splits == split]
            splits[chosen] = earliest(splits[chosen], old_splits[old_splits == split])

    in_data = source.other_id_spellings.values
    look_up(pc.index_in(as_ids(in_data), users.ids).fill_null(-1).to_numpy(), in_data)

    unconfirmed = np.flatnonzero((known.flags_of(users.keys) & Flag.CONFIRMED) == 0)
    for spellings in _old_spellings(users.ids.take(unconfirmed), source.id_file_types):
        look_up(unconfirmed, spellings)

    # Decimals with a scale were read as floats, which rounded long ids and so merged users.
    if not any(pa.types.is_decimal(dtype) and dtype.scale > 0 for dtype in source.id_file_types):
        # The ids may have been decimals then. But known neighbours must not move each other.
        unconfirmed = np.flatnonzero(earliest(splits, known.look_up(users.keys)) == UNASSIGNED)
    numbers = keep_matching(users.ids.take(unconfirmed), r"^-?([1-9]\d{15,}|\d+\.\d*[1-9])$")
    look_up(unconfirmed, as_labels(numbers.cast(pa.float64())))
    return splits


def _old_spellings(ids: pa.Array, file_types: list[pa.DataType]) -> Iterator[pa.Array]:
    """Yields arrays with another spelling of each id, or with null where there is none."""
    uuids = keep_matching(ids, UUID_PATTERN)
    yield from uuid_spellings(uuids)
    # Bytes were read as text whenever they happened to be valid UTF-8.
    hexadecimal = pc.replace_substring(uuids, "-", "")
    if any(map(is_bytes, file_types)):
        hexadecimal = pc.coalesce(hexadecimal, keep_matching(ids, "^([0-9a-f]{2})+$"))
    yield clean_text(pa.array(map(_decode, hexadecimal.to_pylist()), pa.string()))


def _decode(hexadecimal: str | None) -> str | None:
    try:
        return bytes.fromhex(hexadecimal).decode() if hexadecimal else None
    except UnicodeDecodeError:
        return None
