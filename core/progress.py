"""What a step tells its user: plain lines in a pod's log, JSON events to a local run."""

import json
import os
import threading
import time
from typing import Any

EVENTS_VARIABLE = "USERFOLD_EVENTS"
EVENT_PREFIX = "userfold-event "


_silent = False


def silence() -> None:
    """For a process that would only repeat what another says."""
    global _silent
    _silent = True


def is_local_run() -> bool:
    """Whether a terminal on this machine shows the step's events, rather than a pod's log."""
    return bool(os.environ.get(EVENTS_VARIABLE))


def emit(kind: str, text: str, **details: Any) -> None:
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
        self._due = 0.0
        self._lock = threading.Lock()

    def advance(self, amount: int = 1) -> None:
        with self._lock:
            self._done += amount
            if (now := time.monotonic()) >= self._due:
                self._due = now + self._interval
                share = min(self._done / self._total, 1.0)
                emit("progress", f"{share:4.0%} {self.text}", share=share, label=self.text)
