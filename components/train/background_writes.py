"""Checkpoints are written in a thread, so that an outage of the store does not idle the GPU."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from ...core.errors import StoreUnreachable
from ...core.progress import emit
from ...core.store.outages import without_waiting

_MAX_WAIT_SECONDS = 5


class _QueuedWrite(NamedTuple):
    """Pairs the function that performs a write with the name that it is queued under."""

    name: str
    write: Callable[[], None]


class BackgroundWrites:
    """Queues writes and performs them in order. A write replaces a pending one of the same name."""

    def __init__(self) -> None:
        self._pending: dict[str, Callable[[], None]] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._store_is_down = False
        self._error: Exception | None = None

    def add(self, name: str, write: Callable[[], None]) -> None:
        with self._lock:
            self._pending.pop(name, None)  # so that the new write goes to the end
            self._pending[name] = write

    def discard(self, is_outdated: Callable[[str], bool]) -> None:
        with self._lock:
            for name in list(filter(is_outdated, self._pending)):
                del self._pending[name]

    def start(self) -> None:
        """Starts the pending writes, and waits briefly for them unless the store is down."""
        if self._thread is None or not self._thread.is_alive():
            self._raise_error()
            self._thread = threading.Thread(target=self._write_in_background, daemon=True)
            self._thread.start()
            self._thread.join(0 if self._store_is_down else _MAX_WAIT_SECONDS)
        self._raise_error()

    def flush(self) -> None:
        """Finishes all pending writes. In an outage it waits for the store, as any step does."""
        if self._thread:
            self._thread.join()
        self._raise_error()
        self._write_pending()

    def _raise_error(self) -> None:
        if self._error:
            raise self._error

    def _write_in_background(self) -> None:
        try:
            with without_waiting():
                self._write_pending()
        except StoreUnreachable:
            if not self._store_is_down:
                emit(
                    "waiting",
                    "The store does not answer. Training goes on, and saves a checkpoint when the "
                    "store is back.",
                )
            self._store_is_down = True
        except Exception as error:  # such as a full disk; the training thread raises it
            self._error = error

    def _write_pending(self) -> None:
        while oldest := self._oldest():
            name, write = oldest
            write()
            with self._lock:
                if self._pending.get(name) is write:  # it was not replaced meanwhile
                    del self._pending[name]
        if self._store_is_down:
            self._store_is_down = False
            emit("waiting", "The store is back, and the checkpoint is saved.")

    def _oldest(self) -> _QueuedWrite | None:
        with self._lock:
            if not self._pending:
                return None
            name = next(iter(self._pending))
            return _QueuedWrite(name, self._pending[name])
