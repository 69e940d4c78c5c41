"""A running step's regular sign of life, by which a killed run is told from a slow one."""

import threading
from contextlib import suppress

from ..errors import Failure
from ..store.outages import without_waiting
from .records import Heartbeat, now
from .run import Run

_SECONDS_BETWEEN_BEATS = 60


class HeartbeatWriter:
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
