"""Assigns each user to a split. For one model name, an assignment never changes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..io.column_types.cells import as_ids, as_labels, clean_text, keep_matching
from ..io.source import Source
from ..io.users.assignments import UNASSIGNED, Assignments, assignments_path, back_up, earliest
from ..io.users.id_forms import Flag, describe_ids
from ..io.users.ids import UUID_PATTERN, is_bytes, positions, user_keys, uuid_spellings
from ..runs.outputs.splits import SPLITS
from ..spec.data import Split
from ..store import Store
from .users import Users


class Proposal(NamedTuple):
    """Holds the splits that this run's users would have, given the assignments so far."""

    splits: np.ndarray  # for each user, an index into SPLITS
    is_new: np.ndarray


def assign_splits(
    store: Store, name: str, users: Users, split: Split, inherited: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Stores the splits of new users, then returns every user's index into SPLITS and warnings.

    `inherited` holds the split that each user had under another spelling, or UNASSIGNED.
    """
    path = assignments_path(name)
    for _ in store.swap_attempts(path):
        stored = store.read(path)
        known = Assignments.from_bytes(stored, store.uri(path))
        proposal = propose_splits(known, name, users, split, inherited)
        updated = _record(known, users, proposal, split)
        # If another run writes first, its assignments stand and this loop starts again from them.
        if updated is known or store.swap(path, stored, updated.to_bytes()):
            back_up(store, name)
            return proposal.splits, _warnings(known, name, users, proposal, split)
    raise AssertionError("swap_attempts raises when it runs out")


def propose_splits(
    known: Assignments, name: str, users: Users, split: Split, inherited: np.ndarray
) -> Proposal:
    """Gives known users their splits, and new users theirs by list or by hash."""
    if len(users.keys) < len(SPLITS):
        noun = "user" if len(users.keys) == 1 else "users"
        raise InputError(
            f"The data has {len(users.keys)} {noun}, and at least 3 are needed: one each to train, "
            "validate and test. Check data.user, or add users."
        )
    splits = earliest(known.look_up(users.keys), inherited).astype(np.int8)
    is_new = splits == UNASSIGNED
    is_listed = users.listed_in != UNASSIGNED
    n_moved = np.count_nonzero(is_listed & ~is_new & (splits != users.listed_in))
    if n_moved:
        raise InputError(
            f"split.users would move {n_moved:,} known users of {name} to another split, so "
            "models would be tested on users that they have seen. Use another model name."
        )
    hash_positions = positions(users.keys, split.seed)
    first_choices = np.where(is_listed, users.listed_in, _splits_by_hash(hash_positions, split))
    splits[is_new] = first_choices[is_new]
    _fill_empty_splits(splits, is_new & ~is_listed, hash_positions, split, name)
    return Proposal(splits, is_new)


def describe_merged_users(count: int) -> str:
    return (
        f"{count:,} ids had another split than a second spelling of the same id. Each such user "
        "now has one split, train before val and val before test, so that no model is tested on "
        "a user that it has seen."
    )


def _record(known: Assignments, users: Users, proposal: Proposal, split: Split) -> Assignments:
    """Returns the assignments with this run's users, or `known` itself if it has them already."""
    is_confirmed = (known.flags_of(users.keys) & Flag.CONFIRMED) > 0
    changed = ~is_confirmed | (known.look_up(users.keys) != proposal.splits)
    if not changed.any():
        return known
    keys = users.keys[changed]
    forms, flags = describe_ids(users.ids.filter(changed), keys)
    updated = known.updated(keys, proposal.splits[changed], forms, flags | Flag.CONFIRMED)
    if proposal.is_new.any() and _assignment_rule(split) not in known.rules:
        return updated._replace(rules=[*known.rules, _assignment_rule(split)])
    return updated


def _warnings(
    known: Assignments, name: str, users: Users, proposal: Proposal, split: Split
) -> list[str]:
    is_new = proposal.is_new
    warnings = []
    if is_new.all() and len(known.keys):
        warnings.append(
            f"None of these users is known from earlier runs of {name}. If the ids have changed, "
            "the live model may have trained on today's test users, so use another model name."
        )
    elif any(rule != _assignment_rule(split) for rule in known.rules):
        warnings.append(
            f"{(~is_new).sum():,} known users keep the split that they were first assigned. The "
            f"current seed and shares apply to new users only ({is_new.sum():,} in this run). To "
            "reassign all users, use another model name."
        )
    n_merged = np.count_nonzero(known.look_up(users.keys) > proposal.splits)
    if n_merged:
        warnings.append(describe_merged_users(int(n_merged)))
    return warnings


def _assignment_rule(split: Split) -> list[float]:
    return [split.seed, split.train, split.val]


def is_placed_by_hash(keys: np.ndarray, splits: np.ndarray, split: Split) -> np.ndarray:
    """Marks the users whose split is the one that a new user with their id would get."""
    return splits == _splits_by_hash(positions(keys, split.seed), split)


def _splits_by_hash(hash_positions: np.ndarray, split: Split) -> np.ndarray:
    """Divides [0, 1) among the splits that have no list, and returns each position's split."""
    shares = split.open_shares()
    if not shares:
        return np.full(len(hash_positions), UNASSIGNED)
    edges = np.cumsum(list(shares.values()))
    intervals = np.searchsorted(edges[:-1], hash_positions * edges[-1], "right")
    return np.array(list(shares))[intervals]


def _fill_empty_splits(
    splits: np.ndarray, is_movable: np.ndarray, hash_positions: np.ndarray, split: Split, name: str
) -> None:
    """Moves one movable user into each empty split, by changing `splits` in place."""
    for index, split_name in enumerate(SPLITS):
        sizes = np.bincount(splits, minlength=len(SPLITS))
        if sizes[index]:
            continue
        if index not in split.open_shares():
            raise InputError(
                f"None of the users in split.users.{split_name} is in the data. Check the ids."
            )
        spare_users = np.flatnonzero(is_movable & (sizes[splits] > 1))
        if not len(spare_users):
            raise InputError(
                f"None of the data's users is in the {split_name} split of {name}, and known "
                "users never move. Add users, or use another model name."
            )
        # The user comes from the largest split, and has the highest hash position in it.
        order = np.lexsort((hash_positions[spare_users], sizes[splits[spare_users]]))
        splits[spare_users[order[-1]]] = index


# Assignments of format 1 hold only hashes, so they cannot be rewritten by themselves. Instead, each
# id of the data is looked up under every spelling that format 1 may have given it.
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
