"""Looks for a stored evaluation before importing torch."""

from collections.abc import Callable

from ...core.evaluation.results import EVALUATION, Evaluation
from ...core.features.splits import Splits
from ...core.runs.outputs import Draft, Output
from ...core.runs.step import Step


def evaluate(step: Step, splits: Output, model: Output) -> Evaluation:
    def judge(draft: Draft) -> Evaluation:
        from .judging import judge

        return judge(step, Splits(step.store, splits), model, draft)

    return step.store.load(produce_evaluation(step, model, judge).path(EVALUATION), Evaluation)


def produce_evaluation(step: Step, model: Output, judge: Callable[[Draft], Evaluation]) -> Output:
    output = step.produce(
        [model.digest, step.snapshot.rival, step.spec.gate, step.spec.evaluate],
        lambda draft: draft.write(EVALUATION, judge(draft).to_bytes()),
    )
    # This copy outlives `gc`.
    step.store.write(step.run.path(EVALUATION), step.store.require(output.path(EVALUATION)))
    return output
