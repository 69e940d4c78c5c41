"""Cuts the examples into parts: buckets of users by blocks of time.

Both are powers of two, so a part keeps its users and its times while the data grows, and a later
run can reuse it. They change each time that the data has doubled.
"""

import math
from typing import NamedTuple

import numpy as np

from ..io import shuffle

#: A bucket is a range of the values that the first 16 bits of a hashed id can have.
PREFIXES = 1 << 16
_MEAN_USERS_IN_BUCKET = 60_000
_MAX_BLOCKS = 16
_MIN_BLOCKS_OF_CUTOFFS = 4
#: Below this, a file's fixed costs exceed what reusing it saves.
MIN_EXAMPLES_IN_PART = 8000


def prefixes_of(keys: np.ndarray) -> np.ndarray:
    return (keys >> np.uint64(48)).astype(np.int32)


class Grid(NamedTuple):
    buckets: int
    #: The times at which one block ends and the next begins. The outer blocks have no limit.
    edges: tuple[float, ...] = ()

    @classmethod
    def fitting(cls, users: int, cells: int) -> "Grid":
        """Returns one block, and enough buckets for each to fit in memory."""
        needed = max(cells / shuffle.CELLS_IN_BUCKET, users / _MEAN_USERS_IN_BUCKET, 1)
        return cls(min(1 << math.ceil(math.log2(needed)), PREFIXES))

    def with_blocks(self, examples: int, first: float, last: float, step: float = 0) -> "Grid":
        """Cuts the time of the examples. If they are `step` apart, no edge lies near one."""
        count = min(examples / self.buckets / MIN_EXAMPLES_IN_PART, _MAX_BLOCKS)
        if step and self.buckets > 1:  # Few examples fill a bucket if they hold events.
            count = max(count, _MIN_BLOCKS_OF_CUTOFFS)
        if count < 2 or not first < last:
            return self
        power = math.ceil(math.log2((last - first + step) / count / (step or 1)))
        width = step * 2.0 ** max(power, 0) if step else 2.0**power
        numbers = np.arange(math.floor(first / width), math.floor(last / width) + 2)
        edges = numbers * width - step / 2
        return self._replace(edges=tuple(edges[(edges > first) & (edges <= last)].tolist()))

    @property
    def blocks(self) -> int:
        return len(self.edges) + 1

    @property
    def prefixes_in_bucket(self) -> int:
        return PREFIXES // self.buckets

    def buckets_of(self, keys: np.ndarray) -> np.ndarray:
        return prefixes_of(keys) // self.prefixes_in_bucket

    def blocks_of(self, times: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.array(self.edges), times, side="right")

    def limits(self, block: int) -> tuple[float, float]:
        """A block has the times with `start <= time < stop`."""
        limits = [-math.inf, *self.edges, math.inf]
        return limits[block], limits[block + 1]

    def part_number(self, bucket: int, block: int) -> int:
        return bucket * self.blocks + block
