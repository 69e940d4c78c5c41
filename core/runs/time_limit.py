"""Ends a step that outlasts `cluster.time_limit`.

Kubernetes kills the pod a little later. It tells nobody why, and leaves a step no time to save a
checkpoint or to delete its job.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..errors import Failure, InputError
from ..signals import is_handling_stop_signals
from ..spec.durations import parse_duration
from ..spec.pods import TIME_LIMIT_VARIABLE

_SECONDS_TO_STOP = 120


@contextmanager
def within_time_limit(step: str, report: Callable[[Failure], None]) -> Iterator[None]:
    """Applies the pod's limit, if any. `report` is called if the process must end at once."""
    limit = os.environ.get(TIME_LIMIT_VARIABLE)
    if not limit:
        yield
        return
    # With this error's exit status, Argo does not start the step again.
    error = InputError(
        f"{step} was stopped at its time limit of {limit}. Raise cluster.time_limit, or run again: "
        "finished steps and checkpoints are kept."
    )
    has_ended, has_expired = threading.Event(), threading.Event()

    def watch() -> None:
        if has_ended.wait(parse_duration(limit)):
            return
        has_expired.set()
        if is_handling_stop_signals():
            os.kill(os.getpid(), signal.SIGTERM)
            if has_ended.wait(_SECONDS_TO_STOP):
                return
        report(error)
        os._exit(error.exit_status)  # the main thread may be deep inside a library

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except (Failure, KeyboardInterrupt):
        if has_expired.is_set():
            raise error from None
        raise
    finally:
        has_ended.set()
