"""Finds the examples that an earlier run has made, but has cut into other parts than this run does.

The grid changes as the data grows, and moving examples costs less than deriving them again.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..documents import DamagedFile
from ..io.writing import from_parquet
from ..runs.outputs.splits import FUTURE, SPLITS, SplitsOutput, part_name
from ..store import Store
from .grid import Grid
from .reuse import EarlierSplits


class EarlierGrid(NamedTuple):
    output: SplitsOutput
    grid: Grid
    unchanged_parts: set[int]

    @classmethod
    def of(
        cls, earlier: EarlierSplits, grid: Grid, keys_in: Callable[[Grid], list[str]]
    ) -> "EarlierGrid | None":
        """`keys_in` returns the keys that this run's parts would have in another grid."""
        output, index = earlier.outputs[0], earlier.indexes[0]
        earlier_grid = Grid(index.buckets, tuple(index.edges))
        if not earlier_grid.edges or earlier_grid == grid:
            return None
        unchanged = {
            number
            for number, key in enumerate(keys_in(earlier_grid))
            # A count of examples that were left out cannot be divided among new parts.
            if key == index.part_keys[number] and not any(index.part_counts[key].dropped.values())
        }
        return cls(output, earlier_grid, unchanged)

    def files_with(self, grid: Grid, bucket: int, times: np.ndarray) -> dict[str, list[str]]:
        """Returns the files that have a bucket's examples at some times, by split and oldest first.

        The result is empty if any of those examples may have changed.
        """
        first = bucket * self.grid.buckets // grid.buckets
        numbers = [
            self.grid.part_number(first + offset, block)
            for block in np.unique(self.grid.blocks_of(times)).tolist()
            for offset in range(max(self.grid.buckets // grid.buckets, 1))
        ]
        if not numbers or not self.unchanged_parts.issuperset(numbers):
            return {}
        names = {split: [part_name(split, n) for n in numbers] for split in (*SPLITS, FUTURE)}
        return {
            split: [self.output.path(name) for name in own_names if name in self.output.files]
            for split, own_names in names.items()
        }


def read_as_written(store: Store, path: str) -> pa.Table:
    """Returns a file of examples, with its ids as the input has them."""
    content = store.require(path)
    try:
        return from_parquet(content)
    except (pa.ArrowException, OSError):
        raise DamagedFile(f"{store.uri(path)} is damaged. Run again to make it anew.") from None
