"""Follows the steps of a run on this machine, by what they print."""

import io
import json
import os
import signal
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from ...core.errors import Failure, InputError
from ...core.progress import EVENT_PREFIX
from ...core.runs.step_names import STEPS

Listener = Callable[[dict[str, Any]], None]


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}"


class StepLog(io.StringIO):
    """Passes the steps' events on, and keeps the rest of their output in case of a crash."""

    def __init__(self, listen: Listener) -> None:
        super().__init__()
        self._listen = listen
        self._unfinished = ""
        self._tail: deque[str] = deque(maxlen=60)
        self._step = STEPS[0]
        self._error: dict[str, Any] | None = None
        self.process: int | None = None
        self._stopping = self.has_ended = False

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    def stop(self) -> None:
        """The running step decides how to end, so that training can save a checkpoint first."""
        self._stopping = True
        if self.process:
            with suppress(ProcessLookupError):
                os.kill(self.process, signal.SIGTERM)

    def write(self, text: str) -> int:
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        for line in lines:
            _, marker, payload = line.partition(EVENT_PREFIX)
            if marker:
                self._note(json.loads(payload))
            elif line.strip() and "[KFP Executor" not in line:
                self._tail.append(line)
        return len(text)

    def _note(self, event: dict[str, Any]) -> None:
        if event["kind"] == "start":
            self._step = event["text"]
            self.process = event["process"]
            self._tail.clear()
            if self._stopping:
                self.stop()
        elif event["kind"] == "done":
            self.process = None
        elif event["kind"] == "error":
            self._error = event
        elif event["kind"] == "end":
            self.has_ended = True
        self._listen(event)

    def failure(self, runner_says: str = "") -> Failure:
        if self._error:
            kind = InputError if self._error["status"] == InputError.exit_status else Failure
            return kind(self._error["text"])
        if self._stopping:
            return Failure(f"Stopped during {self._step}. The steps before it are kept.")
        if runner_says:
            return Failure(runner_says)
        output = "\n".join(self._tail) or "It left no message: it may have run out of memory."
        return Failure(f"The step {self._step} crashed.\n{output}")
