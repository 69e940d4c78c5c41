"""An endless, shuffled and repeatable stream of batches.

Data that fits is loaded once and stays on the device. Larger data comes in loads of row groups
drawn from all files, the next being read while this one is trained on. The order follows from
the seed and the position alone, so training can resume anywhere.

Several ranks divide each batch of data that fits, and divide the row groups of data that does not.
"""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch

from ...core.features.schema import FeatureSchema
from ...core.models.examples import Batch, Examples
from ...core.outputs.split_reader import Shard, Splits
from ...core.spec import Spec
from ...core.spec.section import parse_size
from .distributed.ranks import SINGLE_PROCESS, Ranks
from .loader import ExampleLoader, no_labels_error

_CPU = torch.device("cpu")
_MOST_OUTPUTS = 20_000_000  # held during a validation, which matters with many classes
_CPU_EXAMPLES = 6_000_000  # what the default model gets through in a few minutes on two cores
_LONGEST_EPOCH = 2000  # steps, unless the spec says otherwise


@dataclass
class StreamPosition:
    sweep: int = 0  # passes over the data
    load: int = 0
    batch: int = 0


class BatchStream:
    def __init__(
        self,
        splits: Splits,
        schema: FeatureSchema,
        spec: Spec,
        device: torch.device,
        ranks: Ranks = SINGLE_PROCESS,
    ) -> None:
        self._splits, self._layout, self._device, self._ranks = splits, schema, device, ranks
        self._settings = settings = spec.train
        loader = ExampleLoader(splits, schema, spec)
        self._load, self._stride, row_size = loader.load, loader.stride, loader.bytes_per_row
        self._shards, rows = splits.shards("train"), splits.rows("train")
        budget = parse_size(settings.memory)
        room = torch.cuda.mem_get_info()[0] // 2 if device.type == "cuda" else budget
        room = ranks.from_leader(room, device)
        self._rows_in_load = min(budget, room) // (2 * row_size)  # one in use, and the next
        self._resident = self._load(self._shards, device) if rows * row_size <= room else None
        self._divides_shards = self.is_streamed and 1 < ranks.size <= len(self._shards)
        if self._divides_shards:
            self._shards = _share_of(self._shards, ranks)
        examples = self._resident.count if self._resident else rows // self._stride
        if not examples:
            raise no_labels_error("train")
        wanted = settings.batch_size or default_batch_size(examples)
        self.batch_size = max(min(wanted, examples), ranks.size)
        whole_pass = examples // self.batch_size
        self.steps_per_epoch = settings.steps_per_epoch or min(whole_pass, _LONGEST_EPOCH)
        affordable = (
            _CPU_EXAMPLES // (self.steps_per_epoch * self.batch_size) if device == _CPU else 100
        )
        self.epochs = settings.epochs or min(max(affordable, 20), 100)

    @property
    def is_streamed(self) -> bool:
        return self._resident is None

    def validation(self) -> Examples:
        """All validation examples, or a sample of `val_rows`."""
        random = np.random.default_rng(self._settings.val_seed)
        outputs = sum(target.width for target in self._layout.targets)
        most = min(self._settings.val_rows, _MOST_OUTPUTS // outputs)
        # More rows than are needed, so that the sample comes from several parts of the data.
        rows = min(4 * most * self._stride, self._rows_in_load)
        examples = self._load(_in_loads(self._splits.shards("val"), random, rows)[0], self._device)
        if not examples.count:
            raise no_labels_error("val")
        if examples.count > most:
            kept = torch.from_numpy(np.sort(random.choice(examples.count, most, replace=False)))
            examples.indices = examples.indices[kept.to(self._device)]
        return examples

    def batches(self, position: StreamPosition) -> Generator[Batch, None, None]:
        """From that position, which is kept pointing at the next batch."""
        if self._divides_shards:  # the position is the leader's, so all begin a new shuffle
            position.sweep, position.load, position.batch = position.sweep + 1, 0, 0
        skipped, fruitful = position.batch, position.sweep
        for sweep, load, examples in self._loads(position.sweep, position.load):
            position.sweep, position.load = sweep, load
            if (fruitful := sweep if examples.count else fruitful) < sweep - 1:
                raise no_labels_error("train")
            random = np.random.default_rng([self._settings.seed, sweep, load, 1])
            order = self._in_batches(random.permutation(examples.count))[skipped:]
            rows = torch.from_numpy(order.ravel()).to(self._device, non_blocking=True)
            batches = examples.batches(order.shape[1], examples.indices[rows])
            del examples, order, rows  # so that this load is gone before a third is read
            for position.batch, batch in enumerate(batches, skipped + 1):
                yield batch
            skipped = 0

    def _in_batches(self, order: np.ndarray) -> np.ndarray:
        """This rank's examples, a row a batch. The remainder waits for another shuffle."""
        own = range(self._ranks.rank, self.batch_size, self._ranks.size)
        size = len(own) if self._divides_shards else self.batch_size
        if 0 < len(order) < size:
            order = np.resize(order, size)
        batches = order[: len(order) - len(order) % size].reshape(-1, size)
        return batches if self._divides_shards else batches[:, own.start :: own.step]

    def _loads(self, first_sweep: int, first_load: int) -> Iterator[tuple[int, int, Examples]]:
        if self._resident:
            yield from ((sweep, 0, self._resident) for sweep in count(first_sweep))
        plan = (
            (sweep, number, shards)
            for sweep in count(first_sweep)
            for number, shards in enumerate(self._plan(sweep))
            if (sweep, number) >= (first_sweep, first_load)
        )
        gpu = torch.cuda.current_device() if self._device.type == "cuda" else None
        with ThreadPoolExecutor(1, initializer=_prepare_reader, initargs=(gpu,)) as reader:
            coming = reader.submit(self._fetch, *next(plan))
            while True:
                arrived = [coming.result()]
                coming = reader.submit(self._fetch, *next(plan))
                yield arrived.pop()

    def _plan(self, sweep: int) -> list[list[Shard]]:
        random = np.random.default_rng([self._settings.seed, sweep])
        return _in_loads(self._shards, random, self._rows_in_load)

    def _fetch(self, sweep: int, number: int, shards: list[Shard]) -> tuple[int, int, Examples]:
        examples = self._load(shards, _CPU)
        if self._device.type == "cuda":
            examples = examples.map_tensors(
                lambda t: t.pin_memory().to(self._device, non_blocking=True)
            )
            examples.indices = examples.indices.pin_memory().to(self._device, non_blocking=True)
        return sweep, number, examples


def _prepare_reader(gpu: int | None) -> None:
    """Both settings belong to the thread. A second team of threads would stall the training's."""
    torch.set_num_threads(1)
    if gpu is not None:
        torch.cuda.set_device(gpu)


def _in_loads(shards: list[Shard], random: np.random.Generator, rows: int) -> list[list[Shard]]:
    """Shuffled, in loads of equal size that hold at most about that many rows."""
    loads = min(-(-sum(shard.rows for shard in shards) // max(rows, 1)), len(shards))
    parts = np.array_split(random.permutation(len(shards)), loads)
    return [[shards[index] for index in np.sort(part)] for part in parts]


def _share_of(shards: list[Shard], ranks: Ranks) -> list[Shard]:
    """Each goes to the rank with the fewest rows so far, the largest first."""
    rows, own = np.zeros(ranks.size), []
    for shard in sorted(shards, key=lambda shard: -shard.rows):
        rows[rank := rows.argmin()] += shard.rows
        own += [shard] * int(rank == ranks.rank)
    return own


def default_batch_size(examples: int) -> int:
    return int(2 ** np.clip(np.round(np.log2(examples / 200)), 6, 10))
