"""Divides work among threads where it releases the GIL (Arrow, NumPy, I/O), or among machines."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_WORKERS = 4  # each holds a batch in memory
_CGROUP = Path("/sys/fs/cgroup")
#: These hold the quota and its period, in cgroup v2 and in v1.
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


class Cluster(Protocol):
    def map(
        self, function: Callable[[Item], Result], parts: Iterable[Item]
    ) -> Iterator[Result]: ...


_cluster: Cluster | None = None
_has_one_core = False


def current_cluster() -> Cluster | None:
    return _cluster


@contextmanager
def on_cluster(cluster: Cluster) -> Iterator[None]:
    """Makes `map_parts` run on the cluster."""
    global _cluster
    previous, _cluster = _cluster, cluster
    try:
        yield
    finally:
        _cluster = previous


@contextmanager
def on_one_core() -> Iterator[None]:
    """A cluster runs a task on each of a node's cores, so a task must not count on the others."""
    global _has_one_core
    previous, _has_one_core = _has_one_core, True
    try:
        yield
    finally:
        _has_one_core = previous


def map_parts(function: Callable[[Item], Result], parts: Iterable[Item]) -> Iterator[Result]:
    """Maps `function` over `parts` in order, in threads or on the cluster that is in use.

    The function may run in another process, and more than once. It can write files to a store and
    advance a progress bar, and must return whatever else it has to tell.
    """
    return _cluster.map(function, parts) if _cluster else in_threads(function, parts)


def available_cores() -> int:
    """Returns how many cores we may use. A pod sees all of its node's, so its quota is checked."""
    if _has_one_core:
        return 1
    return min(_visible_cores(), _cpu_quota() or _visible_cores())


def limit_thread_pools() -> None:
    """Has torch, Arrow and NumPy size their pools by the quota. Call it before importing them."""
    if available_cores() < _visible_cores():
        os.environ.setdefault("OMP_NUM_THREADS", str(available_cores()))


def _visible_cores() -> int:
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return visible or 1


def _cpu_quota() -> int | None:
    """Returns the container's CPU limit in whole cores, if it has one."""
    for names in _QUOTA_FILES:
        try:
            text = " ".join((_CGROUP / name).read_text() for name in names)
            quota, period = map(int, text.split())
        except (OSError, ValueError):  # without a limit, cgroup v2 has the word "max"
            continue
        return math.ceil(quota / period) if quota > 0 else None
    return None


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
