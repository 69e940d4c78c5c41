"""Reads and writes `assignments.parquet`, the record of each user's split, and its backup."""

import json
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...documents import DamagedFile, checksum
from ...errors import Failure
from ...store import Store
from ..writing import from_parquet, to_parquet
from .id_forms import FORMS, Flag

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST = range(len(SPLITS))
FORMAT = 2
UNASSIGNED = -1
# The checksum is that of the whole file, with zeros in its own place.
_CHECKSUM = re.compile(rb'"sha256": "([0-9a-f]{64})')
_BLANK_CHECKSUM = "0" * 64


class Assignments(NamedTuple):
    """Records the split of every user who has been assigned so far."""

    keys: np.ndarray  # hashed user ids, in ascending order
    splits: np.ndarray  # for each key, an index into SPLITS
    forms: np.ndarray  # for each key, a hash of each of FORMS, or zeros if the id is not known
    flags: np.ndarray  # for each key, a combination of `Flag`
    rules: list[list[float]]  # every [seed, train share, val share] that has assigned a user
    format: int = FORMAT

    @classmethod
    def empty(cls) -> "Assignments":
        forms = np.zeros((0, len(FORMS)), np.uint64)
        return cls(
            np.zeros(0, np.uint64), np.zeros(0, np.int8), forms, np.zeros(0, np.uint8), rules=[]
        )

    @classmethod
    def from_bytes(cls, content: bytes | None, source: str) -> "Assignments":
        """Parses the stored file. If there is none yet, no user is assigned."""
        if content is None:
            return cls.empty()
        stored = _CHECKSUM.search(content)
        if stored and stored[1] != checksum(_with_checksum(content, _BLANK_CHECKSUM)).encode():
            raise DamagedFile(f"{source} is damaged: its checksum does not match.")
        try:
            file = pq.ParquetFile(pa.BufferReader(content))
            header = json.loads(file.metadata.metadata[b"userfold"])
            if header["format"] == 1 and "sha256" not in header:
                return cls._from_format_1(file.read(), header["rules"])
            if not stored:
                raise ValueError("the checksum is gone")
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
            raise DamagedFile(f"{source} is damaged or cut short.") from None
        if header["format"] > FORMAT:
            raise Failure(f"{source} was written by a newer userfold. Upgrade userfold.")
        table = file.read()
        keys, splits, flags = (table[name].to_numpy() for name in ("key", "split", "flags"))
        forms = np.stack([table[name].to_numpy() for name in FORMS], axis=1)
        return cls(keys, splits, forms, flags, header["rules"])

    @classmethod
    def _from_format_1(cls, table: pa.Table, rules: list[list[float]]) -> "Assignments":
        """Format 1 has no checksum, so only damage that breaks its structure shows here."""
        keys, splits = table["key"].to_numpy(), table["split"].to_numpy()
        if (keys[1:] <= keys[:-1]).any() or not np.isin(splits, range(len(SPLITS))).all():
            raise ValueError("the keys are out of order, or a split does not exist")
        forms = np.zeros((len(keys), len(FORMS)), np.uint64)
        flags = np.full(len(keys), Flag.FROM_FORMAT_1, np.uint8)
        return cls(keys, splits.astype(np.int8), forms, flags, rules, format=1)

    def to_bytes(self) -> bytes:
        columns = {"key": self.keys, "split": self.splits, "flags": self.flags}
        table = pa.table(columns | dict(zip(FORMS, self.forms.T, strict=True)))
        header = {"format": FORMAT, "rules": self.rules, "sha256": _BLANK_CHECKSUM}
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(sink, table.schema, use_dictionary=False, store_schema=False) as file:
            file.write_table(table)
            file.add_key_value_metadata({"userfold": json.dumps(header)})
        content = sink.getvalue().to_pybytes()
        return _with_checksum(content, checksum(content))

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Returns the index of each key, or -1 for a new user."""
        if not len(self.keys):
            return np.full(len(keys), -1)
        order = np.argsort(keys)  # Searches in order are several times quicker.
        found = np.searchsorted(self.keys, keys[order]).clip(max=len(self.keys) - 1)
        indices = np.empty_like(found)
        indices[order] = np.where(self.keys[found] == keys[order], found, -1)
        return indices

    def look_up(self, keys: np.ndarray) -> np.ndarray:
        """Returns the split of each key, or UNASSIGNED for a new user."""
        return np.append(self.splits, np.int8(UNASSIGNED))[self.find(keys)]

    def flags_of(self, keys: np.ndarray) -> np.ndarray:
        return np.append(self.flags, np.uint8(0))[self.find(keys)]

    def updated(
        self, keys: np.ndarray, splits: np.ndarray, forms: np.ndarray, flags: np.ndarray
    ) -> "Assignments":
        """Returns a copy with these users added or replaced. Known users keep their flags."""
        all_keys, firsts = np.unique(np.concatenate([keys, self.keys]), return_index=True)
        return Assignments(
            all_keys,
            np.concatenate([splits.astype(np.int8), self.splits])[firsts],
            np.concatenate([forms, self.forms])[firsts],
            np.concatenate([flags | self.flags_of(keys), self.flags])[firsts],
            self.rules,
        )


def earliest(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Prefers train to val and val to test, so that no model is tested on a user it has seen."""
    either_is_unassigned = (first == UNASSIGNED) | (second == UNASSIGNED)
    return np.where(either_is_unassigned, np.maximum(first, second), np.minimum(first, second))


def assignments_path(name: str) -> str:
    return f"{name}/assignments.parquet"


def backup_path(name: str) -> str:
    return f"{name}/assignments.backup.parquet"


def load_assignments(store: Store, name: str) -> Assignments:
    path = assignments_path(name)
    return Assignments.from_bytes(store.read(path), store.uri(path))


def back_up(store: Store, name: str) -> None:
    """Brings the backup up to date, which must happen before any split is written."""
    path = assignments_path(name)
    for _ in store.swap_attempts(backup_path(name)):
        # The backup is read first, so a slow run cannot replace it with an older file.
        backup = store.read(backup_path(name))
        content = store.read(path)
        if content is None or content == backup:
            return
        Assignments.from_bytes(content, store.uri(path))  # Damage must not reach the backup.
        if store.swap(backup_path(name), backup, content):
            return


def keys_to_bytes(keys: np.ndarray) -> bytes:
    """Returns a Parquet file with the distinct keys."""
    distinct, _ = np.unique(keys, return_counts=True)  # which sorts, and is 20 times as fast
    table = pa.table({"key": distinct}, metadata={"userfold": '{"format": 1}'})
    return to_parquet(table, use_dictionary=False, write_page_checksum=True)


def keys_from_bytes(content: bytes | None) -> np.ndarray | None:
    """Returns None for a file that is missing or damaged."""
    try:
        return from_parquet(content or b"")["key"].to_numpy()
    except (pa.ArrowException, OSError, KeyError):
        return None


def _with_checksum(content: bytes, digest: str) -> bytes:
    return _CHECKSUM.sub(f'"sha256": "{digest}'.encode(), content)
