"""Assigns each user to a split. For one model name, an assignment never changes."""

import hashlib
import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...core.errors import Failure, InputError
from ...core.outputs.splits import SPLITS
from ...core.spec.data import Split
from ...core.store import Store

_FORMAT = 1
UNASSIGNED = -1


class Assignments(NamedTuple):
    """Records the split of every user who has been assigned so far."""

    keys: np.ndarray  # hashed user ids, in ascending order
    splits: np.ndarray  # for each key, an index into SPLITS
    rules: list[list[float]]  # every [seed, train share, val share] that has assigned a user

    @classmethod
    def from_bytes(cls, content: bytes | None, source: str) -> "Assignments":
        """Parses the stored file. If there is none yet, no user is assigned."""
        if content is None:
            return cls(np.zeros(0, np.uint64), np.zeros(0, np.int8), [])
        try:
            table = pq.ParquetFile(pa.BufferReader(content)).read()
        except (pa.ArrowInvalid, OSError):
            raise Failure(
                f"{source} is damaged. Restore it, because without it known users may change split."
            ) from None
        header = json.loads(table.schema.metadata[b"userfold"])
        if header["format"] > _FORMAT:
            raise Failure(f"{source} was written by a newer userfold. Upgrade userfold.")
        return cls(table["key"].to_numpy(), table["split"].to_numpy(), header["rules"])

    def to_bytes(self) -> bytes:
        header = {"userfold": json.dumps({"format": _FORMAT, "rules": self.rules})}
        sink = pa.BufferOutputStream()
        pq.write_table(pa.table({"key": self.keys, "split": self.splits}, metadata=header), sink)
        return sink.getvalue().to_pybytes()

    def look_up(self, keys: np.ndarray) -> np.ndarray:
        """Returns the split of each key, or UNASSIGNED for a new user."""
        if not len(self.keys):
            return np.full(len(keys), UNASSIGNED, np.int8)
        indices = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[indices] == keys, self.splits[indices], UNASSIGNED)

    def extended(self, keys: np.ndarray, splits: np.ndarray, rule: list[float]) -> "Assignments":
        """Returns a copy that also has these users, who were assigned by `rule`."""
        all_keys, indices = np.unique(np.concatenate([self.keys, keys]), return_index=True)
        all_splits = np.concatenate([self.splits, splits])[indices]
        rules = self.rules if rule in self.rules else [*self.rules, rule]
        return Assignments(all_keys, all_splits, rules)


class _AssignmentUpdate(NamedTuple):
    """Holds the splits of this run's users, and the assignments that were stored before."""

    previous: Assignments
    splits: np.ndarray
    is_new: np.ndarray


def user_keys(ids: pa.Array) -> np.ndarray:
    """Hashes user ids to 64 bits. BLAKE2b is a standard, so no library upgrade can change them."""
    digests = (hashlib.blake2b(user.encode(), digest_size=8).digest() for user in ids.to_pylist())
    return np.frombuffer(b"".join(digests), ">u8").astype(np.uint64)


def positions(keys: np.ndarray, seed: int) -> np.ndarray:
    """Maps each key to a repeatable pseudo-random number in [0, 1), with SplitMix64's finaliser."""
    mixed = keys + np.uint64(seed * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


def require_assignments(store: Store, name: str) -> None:
    """Fails if the stored assignments are missing. A model with a live version must have them."""
    path = _assignments_path(name)
    if store.size(path) is None:
        raise Failure(
            f"{store.uri(path)} is missing, so the live model may have trained on today's test "
            "users. Restore it, or use another model name."
        )


def assign_splits(
    store: Store, name: str, keys: np.ndarray, split: Split, listed_in: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Stores the splits of new users, then returns every user's index into SPLITS and warnings.

    `listed_in` holds the split in which `split.users` lists each user, or UNASSIGNED.
    """
    if len(keys) < len(SPLITS):
        noun = "user" if len(keys) == 1 else "users"
        raise InputError(
            f"The data has {len(keys)} {noun}, and at least 3 are needed: one each to train, "
            "validate and test. Check data.user, or add users."
        )
    previous, splits, is_new = _record_new_users(store, name, keys, split, listed_in)
    warnings = []
    if is_new.all() and len(previous.keys):
        warnings.append(
            f"None of these users is known from earlier runs of {name}. If the ids have changed, "
            "the live model may have trained on today's test users, so use another model name."
        )
    elif any(rule != _assignment_rule(split) for rule in previous.rules):
        warnings.append(
            f"{(~is_new).sum():,} known users keep the split that they were first assigned. The "
            f"current seed and shares apply to new users only ({is_new.sum():,} in this run). To "
            "reassign all users, use another model name."
        )
    return splits, warnings


def _assignments_path(name: str) -> str:
    return f"{name}/assignments.parquet"


def _assignment_rule(split: Split) -> list[float]:
    return [split.seed, split.train, split.val]


def _record_new_users(
    store: Store, name: str, keys: np.ndarray, split: Split, listed_in: np.ndarray
) -> _AssignmentUpdate:
    """Assigns the users who have no split yet, and stores them with a compare-and-swap."""
    path = _assignments_path(name)
    is_listed = listed_in != UNASSIGNED
    hash_positions = positions(keys, split.seed)
    proposed_splits = np.where(is_listed, listed_in, _splits_by_hash(hash_positions, split))
    for _ in store.swap_attempts(path):
        stored = store.read(path)
        previous = Assignments.from_bytes(stored, store.uri(path))
        splits = previous.look_up(keys)
        is_new = splits == UNASSIGNED
        n_moved = np.count_nonzero(is_listed & ~is_new & (splits != listed_in))
        if n_moved:
            raise InputError(
                f"split.users would move {n_moved:,} known users of {name} to another split, so "
                "models would be tested on users that they have seen. Use another model name."
            )
        splits[is_new] = proposed_splits[is_new]
        _fill_empty_splits(splits, is_new & ~is_listed, hash_positions, split, name)
        if not is_new.any():
            return _AssignmentUpdate(previous, splits, is_new)
        # If another run writes first, its assignments stand and this loop starts again from them.
        extended = previous.extended(keys[is_new], splits[is_new], _assignment_rule(split))
        if store.swap(path, stored, extended.to_bytes()):
            return _AssignmentUpdate(previous, splits, is_new)
    raise AssertionError("swap_attempts raises when it runs out")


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
