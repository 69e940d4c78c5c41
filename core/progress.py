"""Reports a step's progress, as plain lines in a pod's log or as events in a local run."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

#: With this variable set, events are printed as JSON, for another process to follow.
EVENTS_VARIABLE = "USERFOLD_EVENTS"
EVENT_PREFIX = "userfold-event "

#: Is called with each event that a step emits, from any of the step's threads.
Listener = Callable[[dict[str, Any]], None]

_listener: Listener | None = None


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Sends this process's events to `listener` instead of printing them."""
    global _listener
    previous, _listener = _listener, listener
    try:
        yield
    finally:
        _listener = previous


def is_local_run() -> bool:
    """Returns whether the step's events go to a terminal on this machine, not to a pod's log."""
    return _listener is not None or bool(os.environ.get(EVENTS_VARIABLE))


def emit(kind: str, text: str, **details: Any) -> None:
    """Reports one event. Only a local run receives the `details`."""
    event = {"kind": kind, "text": text, **details}
    if _listener:
        _listener(event)
        return
    line = EVENT_PREFIX + json.dumps(event) if is_local_run() else f"{kind}: {text}"
    print(line + "\n", end="", flush=True)


class ProgressBar:
    """Counts work towards a total, from any thread, without flooding the log."""

    def __init__(self, total: int, text: str) -> None:
        self.text = text
        self._total = max(total, 1)
        self._done = 0
        self._interval = 0.1 if is_local_run() else 10.0
        self._next_report_time = 0.0
        self._lock = threading.Lock()

    def advance(self, amount: int = 1) -> None:
        with self._lock:
            self._done += amount
            now = time.monotonic()
            if now >= self._next_report_time:
                self._next_report_time = now + self._interval
                share = min(self._done / self._total, 1.0)
                emit("progress", f"{share:4.0%} {self.text}", share=share, label=self.text)
