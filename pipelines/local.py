"""Runs the pipeline on this machine through `kfp.local`, a process a step."""

import io
import json
import logging
import os
import shlex
import signal
import tempfile
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from unittest import mock

from kfp import dsl, local
from kfp.local import subprocess_task_handler

from ..core.errors import Failure, InputError, nearest
from ..core.locations import DEFAULT_STORE, absolute
from ..core.progress import EVENT_PREFIX, EVENTS_VARIABLE
from ..core.signals import on_stop_signals
from ..core.spec import Spec, dump_spec
from .graph import STEPS, steps
from .result import RunResult, read_result

Listener = Callable[[dict[str, Any]], None]


def run_pipeline(
    spec: Spec,
    store: str | Path = DEFAULT_STORE,
    *,
    until: str | None = None,
    force: bool = False,
) -> RunResult:
    """Run every step, or those up to `until`. `force` redoes steps whose output is stored."""
    return run_with_listener(spec, store, until, force, lambda event: None)


def run_with_listener(
    spec: Spec, store: str | Path, until: str | None, force: bool, listen: Listener
) -> RunResult:
    if until is not None and until not in STEPS:
        raise InputError(f"There is no step {until!r}. {nearest(until, STEPS)}")
    chosen = STEPS[: STEPS.index(until or STEPS[-1]) + 1]
    store = absolute(store)
    run = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}"
    log = _StepLog(listen)

    with tempfile.TemporaryDirectory(prefix="userfold-") as scratch:
        # As a file, because a long spec would not fit a command line.
        spec_file = Path(scratch, "spec.yaml")
        spec_file.write_text(dump_spec(spec), encoding="utf-8")

        @dsl.pipeline(name="userfold")
        def pipeline() -> None:
            for name, task in steps("0", spec=str(spec_file), store=store, run_id=run, force=force):
                task.set_env_variable(EVENTS_VARIABLE, "1")
                if name == chosen[-1]:
                    break

        local.init(
            local.SubprocessRunner(use_venv=False),
            pipeline_root=f"{scratch}/artifacts",
            workspace_root=f"{scratch}/workspace",
        )
        try:
            with _kfp_tamed(log):
                pipeline()
        except RuntimeError as error:
            raise log.failure(error) from None
    return read_result(store, spec.name, run, chosen)


@contextmanager
def _kfp_tamed(log: "_StepLog") -> Iterator[None]:
    logging.disable(logging.CRITICAL)
    try:
        with (
            redirect_stdout(log),
            on_stop_signals(log.stop),
            warnings.catch_warnings(action="ignore"),
            mock.patch.object(subprocess_task_handler, "replace_python_executable", _use_python),
        ):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _use_python(command: list[str], python: str) -> list[str]:
    """KFP's own rewrites "python3" inside arguments too, and breaks on a path with a space."""
    # -P keeps a numpy.py or a userfold/ in the working directory from shadowing the real one.
    start = f"{shlex.quote(python)} -P -m kfp."
    return [part.replace("python3 -m kfp.", start) for part in command]


class _StepLog(io.StringIO):
    """Passes the steps' events on, and keeps the rest of their output in case of a crash."""

    def __init__(self, listen: Listener) -> None:
        super().__init__()
        self._listen = listen
        self._unfinished = ""
        self._tail: deque[str] = deque(maxlen=60)
        self._step = STEPS[0]
        self._error: dict[str, Any] | None = None
        self._process: int | None = None
        self._stopping = False

    def stop(self) -> None:
        """The running step decides how to end, so that training can save a checkpoint first."""
        self._stopping = True
        if self._process:
            with suppress(ProcessLookupError):
                os.kill(self._process, signal.SIGTERM)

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
            self._process = event["process"]
            self._tail.clear()
            if self._stopping:
                self.stop()
        elif event["kind"] == "done":
            self._process = None
        elif event["kind"] == "error":
            self._error = event
        self._listen(event)

    def failure(self, error: RuntimeError) -> Failure:
        if self._error:
            kind = InputError if self._error["status"] == InputError.exit_status else Failure
            return kind(self._error["text"])
        if self._stopping:
            return Failure(f"Stopped during {self._step}. The steps before it are kept.")
        if "finished with status" not in str(error):
            return Failure(str(error))
        output = "\n".join(self._tail) or "It left no message: it may have run out of memory."
        return Failure(f"The step {self._step} crashed.\n{output}")
