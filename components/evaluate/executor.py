"""Evaluates the candidate on test users and applies the gate, unless that is stored already."""

from typing import Any

from ...core.evaluation.results import Evaluation
from ...core.examples.kinds import example_kind
from ...core.gate.decision import TestScorer, TestScores, write_evaluation
from ...core.inference.bundle import Bundle
from ...core.report.kfp_metrics import log_metrics
from ...core.runs.outputs.model import EvaluationOutput, ModelOutput
from ...core.runs.outputs.split_reader import Splits
from ...core.runs.outputs.splits import SplitsOutput
from ...core.runs.step_context import StepContext, running_step
from ...core.runs.steps import Artifact
from ...core.spec import Spec


def spec_settings(spec: Spec) -> list[Any]:
    """Returns the parts of the spec that belong in the step's cache key."""
    gate = spec.gate.model_dump(exclude={"promote"})
    return [gate, spec.evaluate, example_kind(spec).judged_times]


def run(
    inputs: Artifact,
    splits: Artifact,
    model: Artifact,
    evaluation: Artifact,
    metrics: Any = None,
    curves: Any = None,
) -> Evaluation:
    with running_step(EvaluationOutput.STEP, inputs) as step:
        rows = Splits(step.store, step.receive(splits, SplitsOutput))
        candidate = step.receive(model, ModelOutput)

        def score(versions: dict[str, Bundle]) -> TestScores:
            # A reused step must not import torch.
            from ...core.gate.evaluator import (
                score_models,
                trained_models,
                use_gpu_if_trained_on_one,
            )
            from ...core.gate.importance import permutation_importance

            models = trained_models(rows, candidate.load_predictor(step.store))
            use_gpu_if_trained_on_one(models, candidate.summary)
            scores = TestScores(*score_models(rows, step.spec, models, versions))
            importance = permutation_importance(models, candidate.summary, step.spec.data.user)
            for name, (rises, effects) in importance.items():
                scores.targets[name].importance, scores.targets[name].effects = rises, effects
            return scores

        output = reuse_or_evaluate(step, candidate, score)
        result = output.load(step.store)
        if metrics is not None:
            log_metrics(result, metrics, curves)
        step.finish(output, evaluation)
    return result


def reuse_or_evaluate(step: StepContext, model: ModelOutput, score: TestScorer) -> EvaluationOutput:
    cache_key = [model.digest, step.snapshot.live_version, spec_settings(step.spec)]
    output = step.reuse_or_make(
        EvaluationOutput, cache_key, lambda pending: write_evaluation(step, model, score, pending)
    )
    step.run.write_evaluation(output.load(step.store))
    return output
