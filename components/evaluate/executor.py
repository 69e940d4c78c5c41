"""Evaluates the candidate on test users and applies the gate, unless that is stored already."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...core.evaluation.results import Evaluation, TargetEvaluation
from ...core.examples.kinds import example_kind
from ...core.inference.bundle import Bundle
from ...core.registry.versions import Registry
from ...core.runs.outputs.evaluation import EvaluationOutput
from ...core.runs.outputs.model import ModelOutput
from ...core.runs.outputs.split_reader import Splits
from ...core.runs.outputs.splits import SplitsOutput
from ...core.runs.outputs.stats import NoSummary
from ...core.runs.outputs.step_output import PendingOutput
from ...core.runs.step_context import StepContext, running_step
from ...core.runs.steps import Artifact
from ...core.spec import Spec
from .comparison import FEW_USERS, describe_strongest_baselines, widen_intervals
from .earlier_versions import versions_to_compare
from .gate import apply_gate
from .live_model import why_data_is_older
from .ui_metrics import log_metrics


class TestScores(NamedTuple):
    """The metrics on test users, whether they were computed here or at federated sites."""

    targets: dict[str, TargetEvaluation]
    why_incomparable: str  # is "" unless the live model could not be scored
    warnings: tuple[str, ...] = ()
    caveat: str = ""  # is added to the verdict


#: Scores the candidate beside the live model and earlier versions, which it gets by name.
TestScorer = Callable[[dict[str, Bundle]], TestScores]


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
            from .evaluator import score_models, trained_models
            from .importance import permutation_importance

            models = trained_models(rows, candidate.load_predictor(step.store))
            scores = TestScores(*score_models(rows, step.spec, models, versions))
            importance = permutation_importance(models, candidate.summary, step.spec.data.user)
            for name, rises in importance.items():
                scores.targets[name].importance = rises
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
        EvaluationOutput, cache_key, lambda pending: _evaluate(step, model, score, pending)
    )
    step.run.write_evaluation(output.load(step.store))
    return output


def _evaluate(
    step: StepContext, model: ModelOutput, score: TestScorer, pending: PendingOutput
) -> NoSummary:
    spec, live_version = step.spec, step.snapshot.live_version
    versions = versions_to_compare(Registry(step.store, spec.name), step.snapshot)
    leaks = _find_leaks(step, versions)
    versions = {name: bundle for name, bundle in versions.items() if name not in leaks}
    live = versions.get("live")
    if live and model.summary.warm_started and spec.split.holdout and not live.spec().split.holdout:
        pending.warnings.append(
            "The model was warm-started from one without split.holdout, which may have seen the "
            "known users' later rows. Their scores may be too good."
        )
    scores = score(versions)
    pending.warnings += scores.warnings
    for column, target in scores.targets.items():
        widen_intervals(target)
        pending.warnings += [f"{column}: {warning}" for warning in _target_warnings(target)]
    test_share = 1 if spec.split.folds else spec.split.test
    incomparable = scores.why_incomparable
    if live and not incomparable:
        incomparable = why_data_is_older(live, spec, scores.targets)
        pending.warnings += [
            f"The live model predicts {target.name}, which the candidate does not."
            for target in live.schema.targets
            if target.name not in scores.targets
        ]
    verdict = apply_gate(scores.targets, spec.gate, incomparable, test_share)
    if verdict.kind == "too_few_users" and _could_use_folds(spec):
        verdict.reason += " Once a model with split.folds is live, every user is a test user."
    for sentence in (describe_strongest_baselines(scores.targets), scores.caveat):
        if sentence:
            verdict.reason += f" {sentence}"
    if "live" in leaks:
        verdict.reason += (
            f" It was not compared with version {live_version}, whose scores are too good because "
            f"it reads {leaks['live']!r}, which gives the future away."
        )
    evaluation = Evaluation(targets=scores.targets, verdict=verdict, live_version=live_version)
    return EvaluationOutput.write(pending, evaluation)


def _find_leaks(step: StepContext, versions: dict[str, Bundle]) -> dict[str, str]:
    """Returns a column for each version that reads one which is now known to tell of the future."""
    splits = step.run.last_output(SplitsOutput)
    if splits is None:
        return {}
    leaking_columns, own = splits.summary.leaking_columns, splits.load_derivation(step.store)
    if own and own.leaks_through(leaking_columns):
        return {}  # a person has waived the check, which must not waive the comparison too
    return {
        name: column
        for name, bundle in versions.items()
        if bundle.derivation and (column := bundle.derivation.leaks_through(leaking_columns))
    }


def _could_use_folds(spec: Spec) -> bool:
    split = spec.split
    lists_users = len(split.open_shares()) < 3
    return not (split.folds or split.holdout or lists_users or spec.train.federated)


def _target_warnings(target: TargetEvaluation) -> list[str]:
    warnings = [f"{metric} is left out: {reason}." for metric, reason in target.undefined.items()]
    if target.unlabelled_rows:
        warnings.append(f"{target.unlabelled_rows:,} test rows have no label and are left out.")
    if target.users < FEW_USERS:
        warnings.append(
            f"with only {target.users} test user(s), the metrics' intervals are too narrow."
        )
    return warnings
