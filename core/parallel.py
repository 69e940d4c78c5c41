"""Divides work among pods, and among threads where it releases the GIL (Arrow, NumPy, I/O)."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_WORKERS = 4  # each holds a batch in memory


class Worker(NamedTuple):
    """Identifies one of the pods that share a step's work."""

    number: int = 0
    total: int = 1  # the number of pods

    def among(self, count: int) -> range:
        """Returns the indices that this pod handles, out of `count` items."""
        return range(self.number, count, self.total)


def available_cores() -> int:
    """Returns how many cores we may use. A pod sees all of its node's, so its quota is checked."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(visible or 1, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):
        return visible or 1


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """Maps `work` over `items` in threads, in order, running at most `workers` items ahead."""
    if isinstance(items, Sized) and len(items) == 1:  # A thread would only add to the latency.
        yield from map(work, items)
        return
    workers = workers or min(available_cores(), _MAX_WORKERS)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
