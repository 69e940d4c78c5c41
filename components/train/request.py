"""What the train step asks of other processes, and how their result comes back."""

from ...core.documents import Document
from ...core.errors import Failure
from ...core.outputs.step_output import PendingOutput, StepOutput, find_output
from ...core.runs.step_context import StepContext

REQUEST_FILE = "train-order.json"


class TrainRequest(Document):
    splits: StepOutput
    stats: StepOutput
    key: str
    gpus: int  # on each node


def result_folder(step: StepContext, order: TrainRequest) -> str:
    """The same for every attempt of a run, so that a retry finds work that ended without it."""
    return f"{step.spec.name}/checkpoints/{order.key}/result-{step.snapshot.run}"


def collect_result(step: StepContext, order: TrainRequest, pending: PendingOutput) -> None:
    home = result_folder(step, order)
    if (result := find_output(step.store, home)) is None:
        raise Failure("Training ended, but left no weights. Run again: it resumes.")
    for name in result.files:
        pending.write(name, step.store.require(result.path(name)))
    pending.summary, pending.warnings = result.summary, result.warnings
    pending.content = result.summary["weights"]
    step.store.delete(home)
