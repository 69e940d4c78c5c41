"""What the train step asks of other processes, and how their result comes back."""

from ...core.documents import Document
from ...core.errors import Failure
from ...core.runs.outputs import Draft, Output, find_output
from ...core.runs.step import Step

ORDER = "train-order.json"


class Order(Document):
    splits: Output
    stats: Output
    key: str
    gpus: int  # on each node


def result_home(step: Step, order: Order) -> str:
    """The same for every attempt of a run, so that a retry finds work that ended without it."""
    return f"{step.spec.name}/checkpoints/{order.key}/result-{step.snapshot.run}"


def collect(step: Step, order: Order, draft: Draft) -> None:
    home = result_home(step, order)
    if (result := find_output(step.store, home)) is None:
        raise Failure("Training ended, but left no weights. Run again: it resumes.")
    for name in result.files:
        draft.write(name, step.store.require(result.path(name)))
    draft.summary, draft.warnings = result.summary, result.warnings
    draft.content = result.summary["weights"]
    step.store.delete(home)
