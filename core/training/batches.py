"""Training reads its batches from an endless, shuffled and reproducible stream.

Data that fits in memory is loaded once and stays on the device. Larger data is streamed through
shuffle buffers. Each buffer holds shards (row groups) drawn from all files, and the next one is
read while the current one is trained on. The order depends only on the seed and the position, so
training can resume at any batch.

With several ranks, each takes a part of every batch. If the data is streamed and there are enough
shards, each takes its own shards instead.
"""

import math
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..examples.kinds import example_kind
from ..features.split_rows import Shard
from ..nn.examples import Batch, Examples
from ..spec import Spec
from ..spec.section import parse_size
from .dataset import ExampleLoader, no_labels_error
from .devices import SINGLE_PROCESS, Ranks
from .history import StreamPosition
from .schedule import default_batch_size, default_epochs, is_short_and_wide

Item = TypeVar("Item")

_CPU = torch.device("cpu")
_MAX_VALIDATION_OUTPUTS = 20_000_000  # all are held in memory, which matters with many classes
_MAX_ITEM_SCORES = 200_000_000  # of one validation, in which each example ranks a whole catalogue
_MIN_RANKED_EXAMPLES = 2000
_MAX_DEFAULT_STEPS_PER_EPOCH = 2000
_CUTOFFS_PER_EPOCH = 4


class _Buffer(NamedTuple):
    """Holds the examples that are shuffled together."""

    data_pass: int
    number: int
    examples: Examples


class BatchStream:
    """Yields training batches, and settles the batch size and the number and length of epochs."""

    def __init__(
        self,
        loader: ExampleLoader,
        spec: Spec,
        device: torch.device,
        ranks: Ranks = SINGLE_PROCESS,
    ) -> None:
        settings, splits = spec.train, loader.splits
        self._settings = settings
        self._device = device
        self._ranks = ranks
        self._loader = loader
        self._shards = splits.shards("train")

        rows = splits.rows("train")
        bytes_per_row = self._loader.bytes_per_row
        host_bytes = parse_size(settings.memory)
        device_bytes = torch.cuda.mem_get_info()[0] // 2 if device.type == "cuda" else host_bytes
        device_bytes = ranks.broadcast(device_bytes, device)  # all ranks must decide alike
        # Two buffers are in memory at a time: the current one and the next.
        self._rows_per_buffer = min(host_bytes, device_bytes) // (2 * bytes_per_row)
        self.is_streamed: bool = rows * bytes_per_row > device_bytes
        self.resident_examples = (
            None if self.is_streamed else loader.load_and_keep(self._shards, device)
        )
        self._has_own_shards = self.is_streamed and 1 < ranks.size <= len(self._shards)
        if self._has_own_shards:
            self._shards = _shards_for_rank(self._shards, ranks)

        if self.resident_examples is None:
            example_count = rows // self._loader.stride
        else:
            example_count = self.resident_examples.count
        if not example_count:
            raise no_labels_error("train")
        schema, one_per_row = loader.schema, example_kind(spec).one_per_row
        is_small = schema.view.is_sequence or (one_per_row and is_short_and_wide(schema))
        batch_size = settings.batch_size or default_batch_size(example_count, is_small)
        self.batch_size = max(min(batch_size, example_count), ranks.size)
        default_steps = min(example_count // self.batch_size, _MAX_DEFAULT_STEPS_PER_EPOCH)
        if not one_per_row and not settings.epochs:
            # A user's examples are so alike that the best weights often come within one pass.
            examples_per_epoch = _CUTOFFS_PER_EPOCH * splits.users("train")
            default_steps = min(default_steps, math.ceil(examples_per_epoch / self.batch_size))
        self.steps_per_epoch = settings.steps_per_epoch or default_steps
        self.epochs = settings.epochs or default_epochs(self.steps_per_epoch, self.batch_size)

    def validation_examples(self) -> Examples:
        """Returns the judged validation examples, or a sample of `train.val_rows` of them."""
        rng = np.random.default_rng(self._settings.val_seed)
        outputs_per_example = sum(target.width for target in self._loader.schema.targets)
        max_examples = min(self._settings.val_rows, _MAX_VALIDATION_OUTPUTS // outputs_per_example)
        if items := self._loader.schema.ranked_items:
            max_examples = min(max_examples, max(_MAX_ITEM_SCORES // items, _MIN_RANKED_EXAMPLES))
        # Load more rows than are needed, so that the sample comes from several parts of the data.
        rows = min(4 * max_examples * self._loader.stride, self._rows_per_buffer)
        shards = _group_shards(self._loader.splits.shards("val"), rng, rows)[0]
        examples = self._loader.load_and_keep(shards, self._device)
        if not examples.count:
            raise no_labels_error("val")
        if examples.count > max_examples:
            sample = np.sort(rng.choice(examples.count, max_examples, replace=False))
            examples.indices = examples.indices[torch.from_numpy(sample).to(self._device)]
        return examples

    def batches(self, position: StreamPosition) -> Generator[Batch, None, None]:
        """Yields batches from `position` on, and keeps updating it to point at the next batch."""
        return self._walk(position, Examples.batches)

    def batch_rows(self, position: StreamPosition) -> Generator[Tensor, None, None]:
        """Yields the same batches as their rows in `resident_examples`, without gathering them."""
        return self._walk(position, lambda _, size, rows: iter(rows.view(-1, size)))

    def _walk(
        self, position: StreamPosition, split: Callable[[Examples, int, Tensor], Iterator[Item]]
    ) -> Generator[Item, None, None]:
        if self._has_own_shards:  # the position is the main process's, so all begin a new pass
            position.data_pass += 1
            position.buffer = 0
            position.batch = 0
        first_batch = position.batch
        last_pass_with_examples = position.data_pass
        for data_pass, buffer, examples in self._buffers(position.data_pass, position.buffer):
            position.data_pass = data_pass
            position.buffer = buffer
            if examples.count:
                last_pass_with_examples = data_pass
            elif last_pass_with_examples < data_pass - 1:  # a whole pass was empty
                raise no_labels_error("train")
            rng = np.random.default_rng([self._settings.seed, data_pass, buffer, 1])
            order = self._split_into_batches(rng.permutation(examples.count))[first_batch:]
            rows = torch.from_numpy(order.ravel()).to(self._device, non_blocking=True)
            batches = split(examples, order.shape[1], examples.indices[rows])
            del examples, order, rows  # so that this buffer is freed before a third is read
            for number, batch in enumerate(batches, first_batch):
                position.batch = number + 1
                yield batch
            first_batch = 0

    def _split_into_batches(self, order: np.ndarray) -> np.ndarray:
        """Returns this rank's examples with one batch in each row, dropping a partial batch."""
        ranks = self._ranks
        size = ranks.local_batch_size(self.batch_size) if self._has_own_shards else self.batch_size
        if 0 < len(order) < size:
            order = np.resize(order, size)  # repeats examples to fill one batch
        batches = order[: len(order) - len(order) % size].reshape(-1, size)
        return batches if self._has_own_shards else batches[:, ranks.rank :: ranks.size]

    def _buffers(self, first_pass: int, first_buffer: int) -> Iterator[_Buffer]:
        if self.resident_examples is None:
            return self._prefetched_buffers(first_pass, first_buffer)
        examples = self.resident_examples
        return (_Buffer(data_pass, 0, examples) for data_pass in count(first_pass))

    def _prefetched_buffers(self, first_pass: int, first_buffer: int) -> Iterator[_Buffer]:
        """Yields each buffer while another thread reads the next."""
        buffers = self._read_buffers(first_pass, first_buffer)
        stream = torch.cuda.current_stream() if self._device.type == "cuda" else None
        with ThreadPoolExecutor(1, initializer=_prepare_reader, initargs=(stream,)) as reader:
            future = reader.submit(next, buffers)
            while True:
                ready = [future.result()]  # popped below, so that this frame keeps no reference
                future = reader.submit(next, buffers)
                yield ready.pop()

    def _read_buffers(self, first_pass: int, first_buffer: int) -> Iterator[_Buffer]:
        for data_pass in count(first_pass):
            rng = np.random.default_rng([self._settings.seed, data_pass])
            groups = _group_shards(self._shards, rng, self._rows_per_buffer)
            for number, shards in enumerate(groups):
                if data_pass > first_pass or number >= first_buffer:
                    yield _Buffer(data_pass, number, self._read_shards(shards))

    def _read_shards(self, shards: list[Shard]) -> Examples:
        def to_gpu(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.pin_memory().to(self._device, non_blocking=True)

        examples = self._loader.load(shards, _CPU)
        if self._device.type == "cuda":
            examples = examples.map_tensors(to_gpu)
            examples.indices = to_gpu(examples.indices)
        return examples


def _prepare_reader(stream: "torch.cuda.Stream | None") -> None:
    """Sets up the reading thread, because torch keeps these settings for each thread."""
    torch.set_num_threads(1)  # a second pool of threads would stall that of training
    if stream is not None:  # on training's stream, a copy ends before the steps that read it
        torch.cuda.set_device(stream.device)
        torch.cuda.set_stream(stream)


def _group_shards(
    shards: list[Shard], rng: np.random.Generator, max_rows: int
) -> list[list[Shard]]:
    """Deals the shards at random into equal groups, each of at most about `max_rows` rows."""
    total_rows = sum(shard.rows for shard in shards)
    group_count = min(math.ceil(total_rows / max(max_rows, 1)), len(shards))
    groups = []
    for indices in np.array_split(rng.permutation(len(shards)), group_count):
        groups.append([shards[index] for index in np.sort(indices)])
    return groups


def _shards_for_rank(shards: list[Shard], ranks: Ranks) -> list[Shard]:
    """Returns this rank's shards. From the largest down, each goes to the least loaded rank."""
    rows_by_rank = np.zeros(ranks.size)
    assigned = []
    for shard in sorted(shards, key=lambda shard: -shard.rows):
        rank = rows_by_rank.argmin()
        rows_by_rank[rank] += shard.rows
        if rank == ranks.rank:
            assigned.append(shard)
    return assigned
