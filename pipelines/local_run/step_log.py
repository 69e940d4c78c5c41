"""Follows the steps of a run on this machine, by what they print."""

import json
import os
import signal
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...core.errors import Failure, InputError
from ...core.progress import EVENT_PREFIX
from ...core.runs.step_names import STEPS

#: Is called with each event that a step emits.
Listener = Callable[[dict[str, Any]], None]

_LINES_KEPT = 60


class StepLog:
    """Passes the steps' events on, and keeps the rest of their output in case of a crash."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._partial_line = ""
        self._last_lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self._step = STEPS[0]
        self._error_event: dict[str, Any] | None = None
        self._is_stopping = False
        self.process: int | None = None  # the id of the running step's process
        self.has_ended = False  # only the federation's server announces its end

    @property
    def has_failed(self) -> bool:
        return self._error_event is not None

    def stop(self) -> None:
        """Asks the running step to end, so that training can save a checkpoint first."""
        self._is_stopping = True
        if self.process:
            with suppress(ProcessLookupError):
                os.kill(self.process, signal.SIGTERM)

    def write(self, text: str) -> None:
        *lines, self._partial_line = (self._partial_line + text).split("\n")
        for line in lines:
            _, marker, payload = line.partition(EVENT_PREFIX)
            if marker:
                self._handle(json.loads(payload))
            elif line.strip() and "[KFP Executor" not in line:
                self._last_lines.append(line)

    def _handle(self, event: dict[str, Any]) -> None:
        if event["kind"] == "start":
            self._step = event["text"]
            self.process = event["process"]
            self._last_lines.clear()
            if self._is_stopping:
                self.stop()
        elif event["kind"] == "done":
            self.process = None
        elif event["kind"] == "error":
            self._error_event = event
        elif event["kind"] == "end":
            self.has_ended = True
        self._listener(event)

    def failure(self) -> Failure:
        """Returns the best explanation that the output gives for a failed run."""
        if self._error_event:
            is_input_error = self._error_event["status"] == InputError.exit_status
            error_type = InputError if is_input_error else Failure
            return error_type(self._error_event["text"])
        if self._is_stopping:
            return Failure(f"Stopped during {self._step}. The steps before it are kept.")
        output = "\n".join(self._last_lines) or "It left no message: it may have run out of memory."
        return Failure(f"The step {self._step} crashed.\n{output}")
