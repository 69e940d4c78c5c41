"""Writes checkpoints beside training, so that an outage of the store does not idle the GPU."""

import threading
from collections.abc import Callable

from ...core.errors import StoreUnreachable
from ...core.progress import emit
from ...core.store.outages import without_waiting

_LONGEST_PAUSE_SECONDS = 5


class BackgroundWrites:
    """Pending writes, in order. A newer write of one name replaces the older one."""

    def __init__(self) -> None:
        self._pending: dict[str, Callable[[], None]] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._store_is_away = False
        self._error: Exception | None = None

    def add(self, name: str, write: Callable[[], None]) -> None:
        with self._lock:
            self._pending.pop(name, None)
            self._pending[name] = write

    def discard(self, is_outdated: Callable[[str], bool]) -> None:
        with self._lock:
            for name in list(filter(is_outdated, self._pending)):
                del self._pending[name]

    def send(self) -> None:
        """Starts on the pending writes, and waits briefly for them unless the store is away."""
        if self._thread is None or not self._thread.is_alive():
            self._raise_error()
            self._thread = threading.Thread(target=self._write_in_background, daemon=True)
            self._thread.start()
            self._thread.join(0 if self._store_is_away else _LONGEST_PAUSE_SECONDS)
        self._raise_error()

    def flush(self) -> None:
        """Writes all that is pending, and waits for the store as any step does."""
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
            if not self._store_is_away:
                emit(
                    "waiting",
                    "The store does not answer. Training goes on, and saves a checkpoint when the "
                    "store is back.",
                )
            self._store_is_away = True
        except Exception as error:  # such as a full disk, which training must hear of
            self._error = error

    def _write_pending(self) -> None:
        while oldest := self._oldest():
            name, write = oldest
            write()
            with self._lock:
                if self._pending.get(name) is write:
                    del self._pending[name]
        if self._store_is_away:
            self._store_is_away = False
            emit("waiting", "The store is back, and the checkpoint is saved.")

    def _oldest(self) -> tuple[str, Callable[[], None]] | None:
        with self._lock:
            return next(iter(self._pending.items()), None)
