import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def on_stop_signals(react: Callable[[], None]) -> Iterator[None]:
    """Calls `react` on SIGTERM and Ctrl-C, instead of ending the process."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if in_main_thread else ()
    usual = [signal.signal(number, lambda *_: react()) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, usual, strict=True):
            signal.signal(number, handler)
