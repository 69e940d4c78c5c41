"""Does for a run on this machine what the exit handler does on a cluster."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ...components.conclude.conclusion import Conclusion, read_conclusion
from ...components.conclude.notifications import add_alerts, announce, compose_message
from ...core.errors import Failure
from ...core.progress import Listener
from ...core.spec import Spec, dump_spec, parse_spec
from ...core.store import open_store

#: A process that is killed cannot say so. This one reads from it until it is gone, and imports
#: nothing large before then.
_WATCHDOG = f"""
import signal, sys
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
run = sys.stdin.read()
from {__name__} import announce_killed_run
announce_killed_run(run)
"""


@contextmanager
def announcing(
    spec: Spec, store: str, run_id: str, pipeline: str, listener: Listener
) -> Iterator[None]:
    """Tells people and MLflow how the run inside the block ended, even if it was killed."""
    try:
        with _watched(json.dumps([dump_spec(spec), store, run_id, pipeline])):
            yield
    except Failure as error:
        _announce(spec, store, run_id, pipeline, listener, str(error))
        raise
    _announce(spec, store, run_id, pipeline, listener, "How the run ended is not known.")


def notification_title(spec: Spec, store: str, run_id: str) -> str | None:
    """Returns what people would be told of a retraining run, and tells nobody."""
    conclusion = read_conclusion(open_store(store), spec.name, run_id, "retrain")
    add_alerts(spec, conclusion)
    message = compose_message(conclusion, spec.notify)
    return message.title if message else None


@contextmanager
def _watched(run: str) -> Iterator[None]:
    # -P keeps a signal.py or a userfold/ in the working directory from shadowing the real one.
    command = [sys.executable, "-P", "-c", _WATCHDOG]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as watchdog:
        try:
            assert watchdog.stdin
            watchdog.stdin.write(run.encode())
            watchdog.stdin.flush()
            yield
        finally:
            watchdog.kill()


def announce_killed_run(run: str) -> None:
    spec_text, store, run_id, pipeline = json.loads(run)
    reason = "The run was killed, most likely because it ran out of memory."
    print(f"Error: {reason}", file=sys.stderr)

    def show(event: dict[str, str]) -> None:
        print(event["text"], file=sys.stderr)

    _announce(parse_spec(spec_text), store, run_id, pipeline, show, reason)


def _announce(
    spec: Spec, store: str, run_id: str, pipeline: str, listener: Listener, fallback_reason: str
) -> None:
    try:
        conclusion = read_conclusion(open_store(store), spec.name, run_id, pipeline)
    except (Failure, OSError):
        conclusion = None
    if conclusion is None or (conclusion.run and not conclusion.run.started):
        conclusion = Conclusion(spec.name, run_id, "failed", fallback_reason, pipeline=pipeline)
    for text in announce(spec, conclusion):
        listener({"kind": "alert", "text": text})
