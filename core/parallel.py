"""Threads for work that releases the GIL: Arrow, NumPy and the network."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_WORKERS = 4  # each holds a batch in memory


class Share(NamedTuple):
    """One pod's part of the work."""

    number: int = 0
    total: int = 1  # the number of pods

    def among(self, count: int) -> range:
        return range(self.number, count, self.total)


def available_cores() -> int:
    """The cores that we may use. A pod sees all of its node's, whatever its limit."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(visible or 1, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):
        return visible or 1


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """Like `map`, in order, and never further ahead of the consumer than the workers."""
    workers = workers or min(available_cores(), _MOST_WORKERS)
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
