"""Has the models scored, applies the gate's rules, and stores the evaluation with its verdict."""

from collections.abc import Callable
from typing import NamedTuple

from ..evaluation.results import Evaluation, TargetEvaluation
from ..inference.bundle import Bundle
from ..registry.versions import Registry
from ..runs.outputs.model import EvaluationOutput, ModelOutput
from ..runs.outputs.splits import SplitsOutput
from ..runs.outputs.stats import NoSummary
from ..runs.outputs.step_output import PendingOutput
from ..runs.step_context import StepContext
from ..spec import Spec
from .comparison import FEW_USERS, describe_strongest_baselines, widen_intervals
from .earlier_versions import versions_to_compare
from .live_model import why_data_is_older
from .rules import apply_gate


class TestScores(NamedTuple):
    """The metrics on test users, whether they were computed here or at federated sites."""

    targets: dict[str, TargetEvaluation]
    why_incomparable: str  # is "" unless the live model could not be scored
    warnings: tuple[str, ...] = ()
    caveat: str = ""  # is added to the verdict


#: Scores the candidate beside the live model and earlier versions, which it gets by name.
TestScorer = Callable[[dict[str, Bundle]], TestScores]


def write_evaluation(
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
    warnings = [
        f"{metric} is left out: {reason}."
        for metric, reason in target.undefined.items()
        if metric not in target.hidden_metrics
    ]
    if target.unlabelled_rows:
        warnings.append(f"{target.unlabelled_rows:,} test rows have no label and are left out.")
    if target.users < FEW_USERS:
        warnings.append(
            f"with only {target.users} test user(s), the metrics' intervals are too narrow."
        )
    return warnings
