"""Follows the steps of a run, by their events or by what another process prints."""

import json
from collections import deque
from typing import Any

from ...core.errors import Failure, InputError
from ...core.progress import EVENT_PREFIX, Listener
from ...core.runs.steps import STEPS

_LINES_KEPT = 60


class StepLog:
    """Passes the steps' events on, and keeps the rest of their output in case of a crash."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._partial_line = ""
        self._last_lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self.step = STEPS[0]
        self._error_event: dict[str, Any] | None = None
        self.process: int | None = None  # the id of the running step's process
        self.has_ended = False  # only the federation's server announces its end

    @property
    def has_failed(self) -> bool:
        return self._error_event is not None

    def write(self, text: str) -> None:
        *lines, self._partial_line = (self._partial_line + text).split("\n")
        for line in lines:
            _, marker, payload = line.partition(EVENT_PREFIX)
            if marker:
                self.handle(json.loads(payload))
            elif line.strip():
                self._last_lines.append(line)

    def handle(self, event: dict[str, Any]) -> None:
        if event["kind"] == "start":
            self.step = event["text"]
            self.process = event["process"]
            self._last_lines.clear()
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
        output = "\n".join(self._last_lines) or "It left no message: it may have run out of memory."
        return Failure(f"The step {self.step} crashed.\n{output}")
