"""What the train step asks of other processes, and how their result comes back."""

from ...core.documents import Document
from ...core.errors import Failure
from ...core.runs.outputs.model import ModelOutput, TrainingSummary
from ...core.runs.outputs.splits import SplitsOutput
from ...core.runs.outputs.stats import StatsOutput
from ...core.runs.outputs.step_output import PendingOutput, find_output
from ...core.runs.step_context import StepContext
from ...core.runs.steps import ArtifactRef


class TrainRequest(Document):
    inputs: ArtifactRef  # names the snapshot
    splits: SplitsOutput
    stats: StatsOutput
    key: str  # the train step's cache key
    gpus: int  # on each node


def result_folder(step: StepContext, request: TrainRequest) -> str:
    """This is the same for every attempt of a run, so that a retry finds finished training."""
    return f"{step.spec.name}/checkpoints/{request.key}/result-{step.run.id}"


def find_result(step: StepContext, request: TrainRequest) -> ModelOutput | None:
    return find_output(step.store, result_folder(step, request), ModelOutput)


def collect_result(
    step: StepContext, request: TrainRequest, pending: PendingOutput
) -> TrainingSummary:
    """Moves what other processes have trained into the step's own output."""
    result = find_result(step, request)
    if result is None:
        raise Failure("Training ended, but left no weights. Run again, and it will resume.")
    result.copy_files(step.store, pending.folder)
    pending.warnings = result.warnings
    pending.content_hash = result.summary.weights_hash
    step.store.delete(result.key_folder)
    return result.summary
