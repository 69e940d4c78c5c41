"""Lets a process shut down gracefully on SIGTERM and Ctrl-C."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: This is set from a stop signal until its handler is removed, so that long waits can end early.
stop_requested = threading.Event()


@contextmanager
def on_stop_signals(callback: Callable[[], None]) -> Iterator[None]:
    """Calls `callback` on SIGTERM and Ctrl-C, instead of ending the process."""

    def handle(*_: object) -> None:
        stop_requested.set()
        callback()

    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():  # no other may set handlers
        for number in (signal.SIGTERM, signal.SIGINT):
            previous_handlers[number] = signal.signal(number, handle)
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        stop_requested.clear()
