"""Stopping in good order on SIGTERM and Ctrl-C."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: Set from a stop signal until its handler is removed, so that long waits can end early.
stop_requested = threading.Event()


@contextmanager
def on_stop_signals(react: Callable[[], None]) -> Iterator[None]:
    """Calls `react` on SIGTERM and Ctrl-C, instead of ending the process."""

    def handle(*_: object) -> None:
        stop_requested.set()
        react()

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if in_main_thread else ()
    usual = [signal.signal(number, handle) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, usual, strict=True):
            signal.signal(number, handler)
        stop_requested.clear()
