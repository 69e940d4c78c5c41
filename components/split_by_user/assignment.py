"""Which split each user belongs to. Once given, it never changes for that model's name."""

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
    """Everyone assigned so far, by hashed id in ascending order."""

    keys: np.ndarray
    splits: np.ndarray
    rules: list[list[float]]  # each seed and ratios that placed someone

    @classmethod
    def from_bytes(cls, content: bytes | None, source: str) -> "Assignments":
        if content is None:
            return cls(np.zeros(0, np.uint64), np.zeros(0, np.int8), [])
        try:
            table = pq.ParquetFile(pa.BufferReader(content)).read()
        except (pa.ArrowInvalid, OSError):
            raise Failure(
                f"{source} is damaged. Restore it: without it, known users may change split."
            ) from None
        header = json.loads(table.schema.metadata[b"userfold"])
        if header["format"] > _FORMAT:
            raise Failure(f"{source} was written by a newer userfold. Upgrade.")
        return cls(table["key"].to_numpy(), table["split"].to_numpy(), header["rules"])

    def to_bytes(self) -> bytes:
        header = {"userfold": json.dumps({"format": _FORMAT, "rules": self.rules})}
        sink = pa.BufferOutputStream()
        pq.write_table(pa.table({"key": self.keys, "split": self.splits}, metadata=header), sink)
        return sink.getvalue().to_pybytes()

    def look_up(self, keys: np.ndarray) -> np.ndarray:
        if not len(self.keys):
            return np.full(len(keys), UNASSIGNED, np.int8)
        found = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[found] == keys, self.splits[found], UNASSIGNED)

    def extended(self, keys: np.ndarray, splits: np.ndarray, rule: list[float]) -> "Assignments":
        merged, first = np.unique(np.concatenate([self.keys, keys]), return_index=True)
        rules = self.rules if rule in self.rules else [*self.rules, rule]
        return Assignments(merged, np.concatenate([self.splits, splits])[first], rules)


def user_keys(ids: pa.Array) -> np.ndarray:
    """BLAKE2b is a published standard, so no library upgrade can change these."""
    digests = (hashlib.blake2b(user.encode(), digest_size=8).digest() for user in ids.to_pylist())
    return np.frombuffer(b"".join(digests), ">u8").astype(np.uint64)


def positions(keys: np.ndarray, seed: int) -> np.ndarray:
    """A place in [0, 1) for each key, by SplitMix64's finaliser."""
    mixed = keys + np.uint64(seed * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


def _ledger_path(name: str) -> str:
    return f"{name}/assignments.parquet"


def require_assignments(store: Store, name: str) -> None:
    if store.size(_ledger_path(name)) is None:
        raise Failure(
            f"{store.uri(_ledger_path(name))} is gone, so the live model may have trained on "
            "today's test users. Restore it, or use another model name."
        )


def assign_splits(
    store: Store, name: str, keys: np.ndarray, split: Split, listed_in: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """An index into SPLITS for each user, and warnings. New users are recorded first."""
    if len(keys) < len(SPLITS):
        raise InputError(
            f"The data has {len(keys)} user{'s' * (len(keys) != 1)}, and at least 3 are needed: "
            "one each to train, validate and test. Check data.user, or add users."
        )
    ledger, splits, new = _record_new_users(store, name, keys, split, listed_in)
    if new.all() and len(ledger.keys):
        return splits, [
            f"None of these users is known from earlier runs of {name}. If the ids have changed, "
            "the live model may have trained on today's test users: use another model name."
        ]
    if all(earlier == _rule(split) for earlier in ledger.rules):
        return splits, []
    return splits, [
        f"{(~new).sum():,} known users keep the split that they were first given. The present "
        f"seed and ratios apply to new users only ({new.sum():,} in this run). To start afresh, "
        "use another model name."
    ]


def _rule(split: Split) -> list[float]:
    return [split.seed, split.train, split.val]


def _record_new_users(
    store: Store, name: str, keys: np.ndarray, split: Split, listed_in: np.ndarray
) -> tuple[Assignments, np.ndarray, np.ndarray]:
    """Returns the ledger as it was before, each user's split, and which users are new."""
    path = _ledger_path(name)
    listed, places = listed_in != UNASSIGNED, positions(keys, split.seed)
    for _ in store.swap_attempts(path):
        stored = store.read(path)
        ledger = Assignments.from_bytes(stored, store.uri(path))
        splits = ledger.look_up(keys)
        new = splits == UNASSIGNED
        if moved := np.count_nonzero(listed & ~new & (splits != listed_in)):
            raise InputError(
                f"split.users would move {moved:,} known users of {name} to another split, and "
                "models would be tested on users that they have seen. Use another model name."
            )
        splits[new] = np.where(listed, listed_in, _by_hash(places, split))[new]
        _fill_empty_splits(splits, new & ~listed, places, split, name)
        if not new.any():
            return ledger, splits, new
        # If another run got there first, its choices stand and ours are made again.
        extended = ledger.extended(keys[new], splits[new], _rule(split))
        if store.swap(path, stored, extended.to_bytes()):
            return ledger, splits, new
    raise AssertionError("swap_attempts raises when it runs out")


def _by_hash(places: np.ndarray, split: Split) -> np.ndarray:
    shares = split.open_shares() or {UNASSIGNED: 1.0}
    edges = np.cumsum(list(shares.values()))
    return np.array(list(shares))[np.searchsorted(edges[:-1], places * edges[-1], "right")]


def _fill_empty_splits(
    splits: np.ndarray, movable: np.ndarray, places: np.ndarray, split: Split, name: str
) -> None:
    for empty, label in enumerate(SPLITS):
        sizes = np.bincount(splits, minlength=len(SPLITS))
        if sizes[empty]:
            continue
        if empty not in split.open_shares():
            raise InputError(f"None of split.users.{label} is among the users. Check the ids.")
        spare = np.flatnonzero(movable & (sizes[splits] > 1))
        if not len(spare):
            raise InputError(
                f"None of the data's users is in the {label} split of {name}, and known users "
                "never move. Add users, or use another model name."
            )
        splits[spare[np.lexsort((places[spare], sizes[splits[spare]]))[-1]]] = empty
