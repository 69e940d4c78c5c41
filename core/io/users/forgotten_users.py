"""Records the users whom `userfold forget` has erased, by hashed id, so that they stay out."""

from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...documents import ChecksummedDocument, Record, explaining_damage, fingerprint
from ...spec import Spec
from ...spec.loading import with_settings
from ...store import Store
from ..column_names import find_name
from ..column_types.cells import Cells, as_ids, by_label
from .ids import user_keys

#: In a stored count of rows by user, this id stands for all forgotten users.
FORGOTTEN_ID = "(forgotten)"


class Erasure(Record):
    at: str
    users: int
    versions: list[int]  # those that had learned from them


class ForgottenUsers(ChecksummedDocument):
    """The content of `forgotten.json`."""

    FORMAT = 1

    keys: list[int] = []
    erasures: list[Erasure] = []

    @staticmethod
    def path(name: str) -> str:
        return f"{name}/forgotten.json"

    @classmethod
    def load(cls, store: Store, name: str) -> Self:
        with explaining_damage(
            "Without it, erased users may be trained on. Put back your own copy, or delete it and "
            "run `userfold forget` with all of those users again."
        ):
            return store.find(cls.path(name), cls) or cls()

    @property
    def digest(self) -> str:
        """Returns a hash of the forgotten users, or "" if there are none."""
        return fingerprint(self.keys) if self.keys else ""

    @property
    def versions(self) -> set[int]:
        """Returns the versions that have learned from a forgotten user."""
        return {number for erasure in self.erasures for number in erasure.versions}

    @property
    def hashed_ids(self) -> np.ndarray:
        return np.array(self.keys, np.uint64)

    def includes(self, ids: Cells) -> np.ndarray:
        """Returns a mask of the ids that are forgotten users', or stand for them."""
        stand_in = user_keys(pa.array([FORGOTTEN_ID] if self.keys else [], pa.string()))
        return is_among(ids, np.concatenate([self.hashed_ids, stand_in]))

    def drop_rows(self, table: pa.Table, user: str) -> pa.Table:
        """Returns the other users' rows, or all rows if the table has no such column."""
        column = find_name(user, table.column_names) if self.keys else None
        return table.filter(~self.includes(table[column])) if column else table

    def hide_in(self, spec: Spec) -> Spec:
        """Replaces their ids in `split.users`, because a spec is stored with each run."""
        lists = {}
        for split, ids in spec.split.users.model_dump().items():
            is_forgotten = self.includes(pa.array(ids, pa.string()))
            if is_forgotten.any():
                hidden_ids = np.where(is_forgotten, f"(forgotten from {split})", ids)
                lists[f"split.users.{split}"] = hidden_ids.tolist()
        return with_settings(spec, lists) if lists else spec


class ForgottenKeys(ChecksummedDocument):
    """Holds the hashes of their other keys. Each `forget` that finds some writes one file."""

    FORMAT = 1

    by_column: dict[str, list[int]] = {}  # whose name is in lower case

    @classmethod
    def load(cls, store: Store, name: str) -> Self:
        keys = cls()
        paths = (entry.path for entry in store.list(f"{name}/forgotten-keys"))
        with explaining_damage(
            "Put back your own copy, or delete it and forget those users again."
        ):
            for path in (path for path in paths if path.endswith(".json")):
                for column, hashes in store.load(path, cls).by_column.items():
                    keys.add(column, hashes)
        return keys

    def save(self, store: Store, name: str) -> None:
        if self.by_column:
            path = f"{name}/forgotten-keys/{fingerprint(self.by_column)}.json"
            store.write(path, self.to_bytes())

    def add(self, column: str, hashes: list[int]) -> None:
        if hashes:
            self.by_column[column.casefold()] = sorted({*self.of(column), *hashes})

    def of(self, column: str) -> list[int]:
        return self.by_column.get(column.casefold(), [])


def is_among(ids: Cells, hashed_ids: np.ndarray) -> np.ndarray:
    """Returns a mask of the ids, in any type or spelling, whose hash is one of `hashed_ids`."""
    if not len(hashed_ids):
        return np.zeros(len(ids), bool)

    def look_up(labels: Cells) -> Cells:
        canonical = as_ids(labels)
        is_listed = pa.array(np.isin(user_keys(canonical.fill_null("")), hashed_ids))
        return pc.and_(is_listed, canonical.is_valid())

    return by_label(ids, look_up).to_numpy(zero_copy_only=False)
