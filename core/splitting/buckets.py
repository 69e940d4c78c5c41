"""Writes the examples that need a user's rows together, and reuses the parts that have not changed.

A part's key hashes all that its examples depend on, so a reused part is what this run would write.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..documents import checksum, fingerprint
from ..examples.period import Period
from ..examples.tables import InputTable, rows_per_user
from ..io.shuffle import Router
from ..parallel import map_parts
from ..progress import ProgressBar, emit
from ..runs.outputs.splits import RowCounts
from ..runs.outputs.step_output import PendingOutput
from ..runs.step_context import StepContext
from ..spec import Spec
from .assignment import is_placed_by_hash
from .earlier_grid import EarlierGrid
from .grid import Grid
from .plan import SplitPlan
from .reuse import EarlierSplits
from .stored_events import BucketEvents, StoredEvents
from .users import Users
from .writing import PartWriter


class Bucket(NamedTuple):
    """Holds all that is needed to write some blocks of one bucket."""

    number: int
    users: Users  # in the order of splits, and then of hashes
    splits: np.ndarray
    is_in_table: dict[str, np.ndarray]  # for each user
    events: dict[str, BucketEvents]
    blocks: list[int]  # those to make from the events
    moved: dict[int, dict[str, list[str]]]  # for other blocks, earlier files with their examples

    def router(self, name: str, table: InputTable) -> Router:
        """Returns a router to each row's position in `users`."""
        is_present = self.is_in_table[name]  # the others may not fit the table's type of ids
        id_type = table.source.schema.field(table.keys.user).type
        positions = np.flatnonzero(is_present).astype(np.int32)
        return Router(self.users.ids.filter(is_present), positions, id_type)

    def hash_of_users(self, mask: np.ndarray | slice = slice(None)) -> str:
        return checksum(self.users.keys[mask].tobytes() + self.splits[mask].tobytes())


class BucketWriter(ABC):
    """Makes one kind of examples from a bucket's events. It is sent to the workers."""

    tables: dict[str, InputTable]
    grid: Grid
    #: Whether a row without a time is an error.
    needs_times = False
    #: Whether a user's rows are stored side by side, in input order. Each run that sorts all of a
    #: bucket's events then merges them, several times faster than it could gather scattered rows.
    sorts_users = False
    #: The examples' times, if the writer can take a part's examples from those of another grid.
    movable_times: Sequence[float] = ()

    def __init__(self, spec: Spec, pending: PendingOutput, period: Period | None) -> None:
        self.spec = spec
        self.period = period
        self._pending = pending
        self.store = pending.store

    @abstractmethod
    def depends_on(self, bucket: Bucket, block: int) -> list[Any]:
        """Returns all that decides a part's examples, besides the bucket's users and the spec."""

    @abstractmethod
    def write(self, bucket: Bucket) -> dict[int, RowCounts]:
        """Writes the bucket's `blocks` and `moved`, and returns what was counted in each."""

    def write_part(
        self,
        bucket: Bucket,
        block: int,
        split: str,
        tables: Iterable[pa.Table],
        future: PartWriter.Future,
    ) -> None:
        number, user = self.grid.part_number(bucket.number, block), self.spec.data.user
        with PartWriter(self._pending, number, user, self.period, future) as writer:
            for table in tables:
                writer.write(split, table)


def write_buckets(
    step: StepContext,
    plan: SplitPlan,
    writer: BucketWriter,
    earlier: EarlierSplits,
    pending: PendingOutput,
) -> RowCounts:
    """Also fills the plan's part index."""
    spec, grid, index = step.spec, writer.grid, plan.part_index
    # With these, a new user may take the place of one whose rows are in the old files.
    is_a_selection = spec.data.limit or not spec.split.open_shares()
    only_chosen = checksum(np.sort(plan.users.keys).tobytes()) if is_a_selection else ""
    events = StoredEvents(earlier, pending, grid, plan.users, step.forgotten_users(), only_chosen)
    for name, table in writer.tables.items():
        events.add(name, table, writer.needs_times, writer.sorts_users)
    events.write_index()

    def part_keys(own_writer: BucketWriter, bucket: Bucket) -> list[str]:
        # New users leave the key as it is, unless their split is not the one that their hash gives.
        exceptions = ~is_placed_by_hash(bucket.users.keys, bucket.splits, spec.split)
        place = [own_writer.grid.buckets, bucket.number]
        settings = fingerprint(spec.split, only_chosen, place, bucket.hash_of_users(exceptions))
        blocks = range(own_writer.grid.blocks)
        return [fingerprint(settings, own_writer.depends_on(bucket, block)) for block in blocks]

    def keys_in(other_grid: Grid) -> list[str]:
        other = copy(writer)
        other.grid = other_grid
        return [key for bucket in _buckets(plan, other, events) for key in part_keys(other, bucket)]

    earlier_grid, times = None, np.array(writer.movable_times)
    if earlier.outputs and len(times):
        earlier_grid = EarlierGrid.of(earlier, grid, keys_in)
    index.buckets, index.edges = grid.buckets, list(grid.edges)
    new_buckets = []
    for bucket in _buckets(plan, writer, events):
        for block, key in enumerate(part_keys(writer, bucket)):
            index.part_keys.append(key)
            own_times = times[grid.blocks_of(times) == block]
            if earlier.copy_part(key, pending, grid.part_number(bucket.number, block)):
                index.part_counts[key] = earlier.part_counts(key)
            elif earlier_grid and (
                files := earlier_grid.files_with(grid, bucket.number, own_times)
            ):
                bucket.moved[block] = files
            else:
                bucket.blocks.append(block)
        if bucket.blocks or bucket.moved:
            new_buckets.append(bucket)

    bar = ProgressBar(sum(int(b.users.rows.sum()) for b in new_buckets), "writing examples")

    def write(bucket: Bucket) -> dict[int, RowCounts]:
        counts = writer.write(bucket)
        bar.advance(int(bucket.users.rows.sum()))
        return counts

    for bucket, counts in zip(new_buckets, map_parts(write, new_buckets), strict=True):
        for block in (*bucket.blocks, *bucket.moved):
            key = index.part_keys[grid.part_number(bucket.number, block)]
            index.part_counts[key] = counts.get(block, RowCounts())
    if events.files_reused:
        reused_parts = len(index.part_keys) - sum(len(bucket.blocks) for bucket in new_buckets)
        emit(
            "note",
            f"read {events.files_read:,} input file(s), and reused {reused_parts:,} of "
            f"{len(index.part_keys):,} parts of the examples",
        )
    return sum((index.part_counts[key] for key in index.part_keys), RowCounts())


def _buckets(plan: SplitPlan, writer: BucketWriter, events: StoredEvents) -> Iterable[Bucket]:
    grid, users = writer.grid, plan.users
    numbers = grid.buckets_of(users.keys)
    # Users are ordered by hash within a split, so that each row group is a fair sample of them.
    order = np.lexsort((users.keys, plan.splits, numbers))
    starts = np.searchsorted(numbers[order], np.arange(grid.buckets + 1))
    is_in_table = {
        name: rows_per_user(table, users.ids) > 0 for name, table in writer.tables.items()
    }
    for number in range(grid.buckets):
        own = order[starts[number] : starts[number + 1]]
        yield Bucket(
            number=number,
            users=Users(users.ids.take(own), *(values[own] for values in users[1:])),
            splits=plan.splits[own],
            is_in_table={name: mask[own] for name, mask in is_in_table.items()},
            events=events.of_bucket(grid, number),
            blocks=[],
            moved={},
        )
