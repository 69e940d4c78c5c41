"""Reports a step's progress, as plain lines in a pod's log or as JSON events in a local run."""

import json
import os
import threading
import time
from typing import Any

EVENTS_VARIABLE = "USERFOLD_EVENTS"
EVENT_PREFIX = "userfold-event "


_silent = False


def silence() -> None:
    """Turns off this process's events, for a worker that would only repeat the main one's."""
    global _silent
    _silent = True


def is_local_run() -> bool:
    """Returns whether the step's events go to a terminal on this machine, not to a pod's log."""
    return bool(os.environ.get(EVENTS_VARIABLE))


def emit(kind: str, text: str, **details: Any) -> None:
    """Prints one event. Only a local run receives the `details`."""
    if _silent:
        return
    if is_local_run():
        line = EVENT_PREFIX + json.dumps({"kind": kind, "text": text, **details})
    else:
        line = f"{kind}: {text}"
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
