"""Runs one task: keeps its heartbeat, waits for the store, and records its failure."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ..errors import Failure
from ..progress import emit, is_local_run
from ..signals import stop_requested
from ..store.outages import waiting_for_store, without_waiting
from .records import FailureRecord, Heartbeat, now
from .run import Run
from .steps import memory_setting
from .time_limit import within_time_limit

_SECONDS_BETWEEN_BEATS = 60


class HeartbeatWriter:
    """Writes a regular sign of life, by which a killed run is told from a slow one."""

    def __init__(self, run: Run, step: str) -> None:
        self._run, self._step = run, step
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_beating, daemon=True)

    def start(self) -> None:
        self._write(is_working=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        self._write_if_possible(is_working=False)

    def _keep_beating(self) -> None:
        while not self._stopping.wait(_SECONDS_BETWEEN_BEATS):
            self._write_if_possible(is_working=True)

    def _write_if_possible(self, is_working: bool) -> None:
        with suppress(Failure, OSError), without_waiting():
            self._write(is_working)

    def _write(self, is_working: bool) -> None:
        self._run.write_heartbeat(Heartbeat(step=self._step, at=now(), is_working=is_working))


class RunningTask:
    """One execution of a step, or of a pod's share of one. This is KFP's sense of "task"."""

    def __init__(self, step: str) -> None:
        self.step = step
        self.started = time.perf_counter()
        #: Removes from a message the user ids that the paths of input files hold.
        self.hide_ids: Callable[[str], str] = lambda message: message
        self._run: Run | None = None
        self._heartbeat: HeartbeatWriter | None = None

    def join(self, run: Run) -> None:
        """Starts the run's heartbeat. From here on, a failure is recorded with the run."""
        heartbeat = HeartbeatWriter(run, self.step)
        heartbeat.start()
        self._run = run
        self._heartbeat = heartbeat
        if stop_requested.is_set():  # in a local run, the signal came too late for the step before
            raise KeyboardInterrupt

    def record_failure(self, message: str, status: int) -> None:
        if self._run:
            with suppress(Failure, OSError), without_waiting():
                self._run.write_failure(
                    FailureRecord(step=self.step, message=message, status=status)
                )

    def report_end(self, error: Failure) -> None:
        """Records and shows a failure, in a process that is about to end without unwinding."""
        self.record_failure(str(error), error.exit_status)
        self.stop_heartbeat()
        emit("error", str(error), status=error.exit_status)

    def stop_heartbeat(self) -> None:
        if self._heartbeat:
            self._heartbeat.stop()


@contextmanager
def running_task(step: str, is_first: bool = False) -> Iterator[RunningTask]:
    task = RunningTask(step)
    emit("start", step, process=os.getpid())
    if not is_local_run():  # a killed process cannot say so afterwards
        emit(
            "hint",
            "If this step stops without a message, its pod was deleted or ran out of memory. "
            f"For more memory, raise {memory_setting(step)}.",
        )
    # From a terminal, a mistyped address should fail at once. A pod has nobody to correct it.
    may_be_mistyped = is_first and is_local_run()
    try:
        with (
            exiting_on_failure(task),
            within_time_limit(step, task.report_end),
            waiting_for_store(address_is_trusted=not may_be_mistyped),
        ):
            yield task
    finally:
        task.stop_heartbeat()


@contextmanager
def exiting_on_failure(task: RunningTask) -> Iterator[None]:
    """Records any failure with the run, and turns a known one into a message and an exit status."""
    try:
        yield
    except (Failure, OSError, MemoryError) as error:
        status = error.exit_status if isinstance(error, Failure) else 1
        message = task.hide_ids(str(error))
        if isinstance(error, MemoryError):
            setting = memory_setting(task.step)
            message = f"{task.step} ran out of memory. On a cluster, raise {setting}."
        task.record_failure(message, status)  # first, because whoever reads the log may be gone
        emit("error", message, status=status)
        sys.exit(status)
    except KeyboardInterrupt:
        task.record_failure("It was stopped by a signal. The steps before it are kept.", 1)
        raise
    except Exception as error:
        task.record_failure(task.hide_ids(f"It crashed with {type(error).__name__}: {error}"), 1)
        raise
