"""Calls a pipeline's steps in this process, and turns whatever ends one early into a Failure."""

import json
import threading
import traceback
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NoReturn, ParamSpec, TypeVar

import pyarrow as pa

from ...core.errors import Failure, failure_with_status
from ...core.io.scratch import scratch_folder
from ...core.progress import EVENT_PREFIX, Listener, listening
from ...core.runs.steps import STEPS
from ...core.signals import on_stop_signals, stop_requested
from ...core.spec import Spec, dump_spec
from ...core.spec.loading import with_absolute_paths
from .isolation import default_torch_settings, isolated_from_caller

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

#: Steps use what a process has only one of, such as torch's random generator.
_one_run_at_a_time = threading.Lock()
_LINES_KEPT = 60


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}"


@dataclass
class FileArtifact:
    """Stands in for a KFP artifact."""

    path: str
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass
class LocalRun:
    id: str
    spec_text: str
    scratch: str

    def artifact(self, name: str) -> FileArtifact:
        return FileArtifact(str(Path(self.scratch, name)))

    def call(
        self,
        step: Callable[Arguments, Result],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Result:
        with default_torch_settings():
            result = step(*arguments, **options)
        pa.default_memory_pool().release_unused()  # the next step may need it for tensors
        return result


@contextmanager
def running_locally(spec: Spec, run_id: str, listener: Listener) -> Iterator[LocalRun]:
    """Yields the run through which to call the steps. Their events go to `listener`."""
    spec = with_absolute_paths(spec)
    log = StepLog(listener)
    with (
        _one_run_at_a_time,
        isolated_from_caller(spec),
        scratch_folder() as scratch,
    ):
        try:
            with listening(log.handle), on_stop_signals(_interrupt):
                yield LocalRun(run_id, dump_spec(spec), scratch)
                if stop_requested.is_set():  # or `tune` would go on to its next trial
                    _interrupt()
            return
        except KeyboardInterrupt:
            failure = Failure(f"Stopped during {log.step}. The steps before it are kept.")
        except (Exception, SystemExit):  # a step that has reported its failure exits
            log.write(traceback.format_exc())
            failure = log.failure()
    failure.run = run_id
    raise failure


def _interrupt() -> NoReturn:
    """Ends the running step. Training sets its own handler, to save a checkpoint first."""
    raise KeyboardInterrupt  # a step could catch a Failure, and carry on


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
            return failure_with_status(self._error_event["status"], self._error_event["text"])
        output = "\n".join(self._last_lines) or "It left no message: it may have run out of memory."
        return Failure(f"The step {self.step} crashed.\n{output}")
