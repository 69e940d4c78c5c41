"""Looks for a stored evaluation before importing torch."""

from collections.abc import Callable

from ...core.evaluation.results import EVALUATION, Evaluation
from ...core.outputs.splits import Splits
from ...core.outputs.step_output import PendingOutput, StepOutput
from ...core.runs.step_context import StepContext


def evaluate(step: StepContext, splits: StepOutput, model: StepOutput) -> Evaluation:
    def judge(pending: PendingOutput) -> Evaluation:
        from .evaluator import judge

        return judge(step, Splits(step.store, splits), model, pending)

    return step.store.load(produce_evaluation(step, model, judge).path(EVALUATION), Evaluation)


def produce_evaluation(
    step: StepContext, model: StepOutput, judge: Callable[[PendingOutput], Evaluation]
) -> StepOutput:
    output = step.produce(
        [model.digest, step.snapshot.live_version, step.spec.gate, step.spec.evaluate],
        lambda pending: pending.write(EVALUATION, judge(pending).to_bytes()),
    )
    # This copy outlives `gc`.
    step.store.write(step.run.path(EVALUATION), step.store.require(output.path(EVALUATION)))
    return output
