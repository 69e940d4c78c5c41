"""Defines the folds of cross-validation by user.

A user's fold follows from the id and the rule alone. A stored version keeps its rule, so the gate
can always tell which of the version's models has not trained on a user.
"""

import numpy as np
import pyarrow as pa

from ..documents import Document, Record
from ..io.users.ids import positions, user_keys

FOLDS_FILE = "folds.json"


class FoldRule(Document):
    count: int
    seed: int

    @property
    def folds(self) -> list["Fold"]:
        return [Fold(rule=self, number=number) for number in range(1, self.count + 1)]

    def fold_numbers(self, ids: pa.Array) -> np.ndarray:
        """Returns the number of the fold in which each user is tested, counting from 1."""
        # The seed itself assigns the three splits, and the folds must not follow those.
        hash_positions = positions(user_keys(ids.cast(pa.string())), self.seed + 1)
        return 1 + (hash_positions * self.count).astype(np.int64)


class Fold(Record):
    rule: FoldRule
    number: int

    @property
    def folder(self) -> str:
        """Outputs and bundles keep the fold's own files in this subfolder."""
        return f"fold-{self.number}"
