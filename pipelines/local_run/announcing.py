"""Does for a run on this machine what the exit handler does on a cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...core.errors import Failure
from ...core.spec import Spec
from .step_log import Listener


@contextmanager
def announcing(
    spec: Spec, store: str, run_id: str, pipeline: str, listener: Listener
) -> Iterator[None]:
    """Tells people and MLflow how the run inside the block ended, even if it failed."""
    try:
        yield
    except Failure as error:
        _announce(spec, store, run_id, pipeline, listener, str(error))
        raise
    _announce(spec, store, run_id, pipeline, listener, "How the run ended is not known.")


def _announce(
    spec: Spec, store: str, run_id: str, pipeline: str, listener: Listener, fallback_reason: str
) -> None:
    # These import pyarrow, which is better done after the steps than before them.
    from ...components.conclude.announcing import announce
    from ...components.conclude.ending import Ending, read_ending
    from ...core.store import open_store

    try:
        ending = read_ending(open_store(store), spec.name, run_id, pipeline)
    except (Failure, OSError):
        ending = None
    if ending is None or (ending.run and not ending.run.started):
        ending = Ending(spec.name, run_id, "failed", fallback_reason, pipeline=pipeline)
    for text in announce(spec, ending):
        listener({"kind": "alert", "text": text})
