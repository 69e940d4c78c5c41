"""Lets a process start and end quickly, and shut down gracefully on SIGTERM and Ctrl-C."""

import atexit
import ctypes
import gc
import os
import platform
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: This is set from a stop signal until the outermost handler is removed, so that long waits can end
#: early, and a signal that came too late for training still ends the run.
stop_requested = threading.Event()
_handlers: list[Callable[..., None]] = []
# These are the numbers of two `mallopt` parameters, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def limit_garbage_collection() -> None:
    """Keeps Python from searching torch's objects for cycles, again and again and at exit.

    That takes two seconds of a run. Young objects, which may hold a batch, are still collected
    often. Call this only in a process of userfold's own.
    """
    gc.set_threshold(2000, 10, 100)
    atexit.register(gc.freeze)


def is_handling_stop_signals() -> bool:
    """Returns whether a stop signal would now end the work in order, rather than the process."""
    return bool(_handlers)


def keep_freed_memory(max_bytes: int = 64 << 20) -> None:
    """Has the allocators keep one batch's memory for the next. Call it before importing Arrow.

    By default it goes back to the kernel and is faulted in again, which in a virtual machine takes
    longer than the arithmetic.
    """
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "1000")  # in milliseconds
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, max_bytes)


@contextmanager
def on_stop_signals(callback: Callable[[], None]) -> Iterator[None]:
    """Calls `callback` on SIGTERM and Ctrl-C, instead of ending the process."""

    def handle(*_: object) -> None:
        stop_requested.set()
        callback()

    if threading.current_thread() is not threading.main_thread():  # no other may set handlers
        yield
        return
    previous = {number: signal.signal(number, handle) for number in (signal.SIGTERM, signal.SIGINT)}
    _handlers.append(handle)
    try:
        yield
    finally:
        _handlers.pop()
        for number, handler in previous.items():
            signal.signal(number, handler)
        if not _handlers:
            stop_requested.clear()
